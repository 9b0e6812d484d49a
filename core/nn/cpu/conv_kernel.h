// Convolutions of one feature map, parallelised over a worker pool.
#pragma once

#include <cstdint>
#include <memory>

#include "core/nn/runtime/worker_pool.h"

namespace epipole::nn {

// `in` and `out` are dense and channels-last.
struct ConvArgs {
  const float* in;
  float* out;
  int64_t height;  // Height of `in`.
  int64_t width;
  bool add_to_out;  // Adds the existing `out` before the activation.
  bool relu;
};

class ConvKernel {
 public:
  virtual ~ConvKernel() = default;
  virtual void Run(const ConvArgs& args, WorkerPool& workers) const = 0;
};

// The input is padded by half the kernel size.
struct ConvShape {
  int64_t outputs;
  int64_t inputs;
  int64_t kernel;
  int64_t stride;

  int64_t GetPatchSize() const { return kernel * kernel * inputs; }
  int64_t GetOutputLength(int64_t length) const { return (length - 1) / stride + 1; }
};

struct ConvWeights {
  const float* weights;  // Outputs x kernel x kernel x inputs.
  const float* bias;
  ConvShape shape;
};

// Winograd's F(4x4, 3x3) in float32, which takes a quarter of the multiplications. The stride is 1,
// and the channels are multiples of 16.
std::unique_ptr<ConvKernel> MakeWinogradKernel(const ConvWeights& weights);

// Matrix products over blocks of patches. In int8, each patch has its own scale.
std::unique_ptr<ConvKernel> MakeIm2ColKernel(const ConvWeights& weights, bool int8);

// The same in int8, with the input quantised once with one scale.
std::unique_ptr<ConvKernel> MakeInt8Kernel(const ConvWeights& weights);

}  // namespace epipole::nn
