// A matrix product that adds a bias and a residual and applies ReLU in one cuBLASLt kernel.
// LibTorch's operators fuse either the bias and the ReLU or the residual, but not both.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace epipole::kernels {

// The matrices are dense and row-major, in GPU memory, and aligned to kVectorAlignment.
struct FusedMatmulArgs {
  int64_t rows, inputs, outputs;
  bool is_bfloat16;  // Otherwise float32.
  bool relu;
  const void* x;       // Rows x inputs.
  const void* weight;  // Outputs x inputs.
  const void* bias;
  const void* residual;  // Rows x outputs, or null.
  void* out;
  void* workspace;  // Aligned to 256 bytes.
  size_t workspace_bytes;
};

// Enqueues the product. Returns false if cuBLASLt has no kernel for it on this GPU, and throws for
// any other failure. The first call must not be within a graph capture.
bool LaunchFusedMatmul(const FusedMatmulArgs& args, cudaStream_t stream);

}  // namespace epipole::kernels
