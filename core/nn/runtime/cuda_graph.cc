#include "core/nn/runtime/cuda_graph.h"

#include <c10/cuda/CUDACachingAllocator.h>

#include "cuda/launch.h"

namespace epipole::nn {
namespace {

// cuDNN and cuBLAS select algorithms and allocate workspaces on their first calls.
constexpr int kWarmUpCount = 2;

// If the capture was invalidated, CUDAGraph::capture_end throws before it detaches the allocator
// from `pool`, which would then never be freed (pytorch issue 180395).
void EndCapture(at::cuda::CUDAGraph& graph, const at::cuda::MempoolId_t& pool) try {
  graph.capture_end();
} catch (const c10::Error&) {
  try {
    c10::cuda::CUDACachingAllocator::endAllocateToPool(c10::cuda::current_device(), pool);
    c10::cuda::CUDACachingAllocator::releasePool(c10::cuda::current_device(), pool);
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): capture_end had detached it.
  }
  throw;
}

}  // namespace

CapturedGraph::CapturedGraph(const Tensors& inputs, const TensorFunction& function,
                             const at::cuda::MempoolId_t& pool)
    : input_layout_(inputs),
      input_buffer_(at::empty({input_layout_.bytes()}, at::device(at::kCUDA).dtype(at::kByte))),
      input_views_(input_layout_.MakeViews(input_buffer_)) {
  UploadInputs(inputs);
  for (int i = 0; i < kWarmUpCount; ++i) output_layout_.emplace(function(input_views_));
  output_buffer_ = AllocatePinned({output_layout_->bytes()}, at::kByte);
  at::cuda::getCurrentCUDAStream().synchronize();
  // Cached blocks cannot be freed during a capture, and freeing them stalls every stream.
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  C10_CUDA_CHECK(cudaMemGetInfo(&free_bytes, &total_bytes));
  if (free_bytes < total_bytes / 2) c10::cuda::CUDACachingAllocator::emptyCache();

  graph_.capture_begin(pool, cudaStreamCaptureModeThreadLocal);
  try {
    EnqueueDownloads(function(input_views_));
  } catch (...) {
    try {
      EndCapture(graph_, pool);
    } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): it only hides the first error.
    }
    throw;
  }
  EndCapture(graph_, pool);
}

void CapturedGraph::Launch(const Tensors& inputs) {
  UploadInputs(inputs);
  // CUDAGraph::replay also updates the random generator, which a concurrent capture is using.
  C10_CUDA_CHECK(cudaGraphLaunch(graph_.raw_cuda_graph_exec(), at::cuda::getCurrentCUDAStream()));
}

Tensors CapturedGraph::ReadOutputs() const {
  return output_layout_->MakeViews(
      at::empty({output_layout_->bytes()}, at::kByte).copy_(output_buffer_));
}

void CapturedGraph::UploadInputs(const Tensors& inputs) {
  int64_t staged_bytes = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].is_cuda()) staged_bytes = input_layout_.GetEndOffset(i);
  }
  // LibTorch does not reuse this buffer before the copy has finished.
  const at::Tensor staging = AllocatePinned({input_layout_.bytes()}, at::kByte);
  const Tensors staging_views = input_layout_.MakeViews(staging);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].is_cuda()) staging_views[i].copy_(inputs[i]);
  }
  input_buffer_.narrow(0, 0, staged_bytes)
      .copy_(staging.narrow(0, 0, staged_bytes), /*non_blocking=*/true);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].is_cuda()) input_views_[i].copy_(inputs[i]);
  }
}

void CapturedGraph::EnqueueDownloads(const Tensors& outputs) {
  const cudaStream_t stream = at::cuda::getCurrentCUDAStream();
  const Tensors destinations = output_layout_->MakeViews(output_buffer_);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].numel() == 0) continue;
    const at::Tensor source = outputs[i].contiguous();
    if (source.scalar_type() == at::kInt) {
      kernels::LaunchCopyRaggedRows(
          source.const_data_ptr<int32_t>(), static_cast<int>(source.numel() / source.size(-1)),
          static_cast<int>(source.size(-1)), destinations[i].data_ptr<int32_t>(), stream);
    } else {
      C10_CUDA_CHECK(cudaMemcpyAsync(destinations[i].data_ptr(), source.const_data_ptr(),
                                     source.nbytes(), cudaMemcpyDeviceToHost, stream));
    }
  }
}

}  // namespace epipole::nn
