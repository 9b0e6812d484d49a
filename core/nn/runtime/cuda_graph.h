#pragma once

#include <ATen/cuda/CUDAGraph.h>
#include <ATen/ops/empty.h>

#include "core/nn/runtime/executor.h"
#include "core/nn/runtime/tensor_pack.h"

namespace epipole::nn {

// A CUDA graph of one function at one set of input shapes, with its buffers. It uses the current
// stream, which must be the same in every call.
class CapturedGraph {
 public:
  // Runs `function` to warm it up, and captures it. Only one thread at a time may construct or
  // destroy a graph, but the others may use CUDA meanwhile.
  CapturedGraph(const Tensors& inputs, const TensorFunction& function,
                const at::cuda::MempoolId_t& pool);

  // Enqueues the upload of `inputs`, the function, and the download of its outputs.
  void Launch(const Tensors& inputs);
  // Returns a copy of the outputs. The launch must have finished.
  Tensors ReadOutputs() const;

 private:
  void UploadInputs(const Tensors& inputs);
  void EnqueueDownloads(const Tensors& outputs);

  TensorPack input_layout_;
  at::Tensor input_buffer_;  // On the device.
  Tensors input_views_;
  std::optional<TensorPack> output_layout_;
  at::Tensor output_buffer_;  // In pinned host memory, which kernels can write.
  at::cuda::CUDAGraph graph_;
};

inline at::Tensor AllocatePinned(at::IntArrayRef shape, at::ScalarType type) {
  return at::empty(shape, at::TensorOptions(type).pinned_memory(true));
}

}  // namespace epipole::nn
