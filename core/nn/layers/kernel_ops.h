// Tensor wrappers for the operations in cuda/: kernels on the GPU, and loops on the CPU.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>

#include <span>

#include "core/nn/runtime/device.h"
#include "cuda/mask_reduction.h"

namespace epipole::nn {

// Returns a non-owning uint8 tensor of shape count x sizeof(T) over trivially copyable `items`.
template <typename T>
at::Tensor AsBytes(std::span<const T> items) {
  return at::from_blob(const_cast<T*>(items.data()), {std::ssize(items), int64_t{sizeof(T)}},
                       at::kByte);
}

// Crops and resizes the images that are in host memory. Returns count x height x width x RGB bytes.
at::Tensor CropOnHost(std::span<const kernels::Crop> crops, kernels::Resampling resampling,
                      int width, int height, Device& device);

// The inputs of CropAndNormalise. For a GPU, an image in host memory is uploaded or, if that is
// slower, cropped on the host and then uploaded.
struct StagedCrops {
  StagedCrops(std::vector<kernels::Crop> crop_specs, kernels::Resampling resampling, int width,
              int height, Device& device);

  at::Tensor crops;       // The kernels::Crop structs, from AsBytes.
  at::Tensor host_crops;  // From CropOnHost. For a GPU it has no samples, and only gives the size.
  Tensors images;         // Owns the uploaded pixels that `crops` points to.
};

// Normalises `host_crops` or, if that has no samples, the pixels that it crops by `crops`.
at::Tensor CropAndNormalise(const at::Tensor& crops, const at::Tensor& host_crops,
                            kernels::Resampling resampling);

// Returns count x `size` floats, from the addresses that ArrayBindings::BindInputs returned.
at::Tensor GatherRows(const at::Tensor& addresses, int64_t size);
// Writes each sample of `rows`, as floats, to its address from ArrayBindings::BindOutputs.
void ScatterRows(const at::Tensor& rows, const at::Tensor& addresses);

// Returns crops x masks ragged rows of kernels::CandidateLayout. The tensors are those of
// kernels::MaskReductionArgs; `tokens` may be undefined.
at::Tensor ReduceMasks(const at::Tensor& logits, const at::Tensor& crops, const at::Tensor& tokens,
                       const at::Tensor& crop_count);

// Adds `bias`, and `residual` if it is defined, to dense channels-last `maps` in place, then
// applies ReLU if `relu`. On the GPU this is one kernel.
at::Tensor ApplyBiasResidualRelu(const at::Tensor& maps, const at::Tensor& bias,
                                 const at::Tensor& residual, bool relu);

// Maps count x side x side x MapCell to count x kPeaks x Peak, in float32.
at::Tensor FindPeaks(const at::Tensor& maps);

}  // namespace epipole::nn
