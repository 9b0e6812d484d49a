// Inference operations that replace several of LibTorch's operators with fewer passes over memory.
// None is differentiable. Tensors are float32 or bf16 and channels-last, and their channel count is
// a multiple of kernels::kChannelUnit.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

namespace epipole::nn {

// Whether a network should apply these operations to `x`: in inference on the GPU, and in bf16 on
// the CPU. For float32, the CPU has faster operators.
bool PrefersFusedOps(const at::Tensor& x);

// Returns `fine` plus `coarse` upsampled bilinearly to twice its size.
at::Tensor AddUpsampled(const at::Tensor& fine, const at::Tensor& coarse, bool align_corners);

struct GroupNormOptions {
  int group_size = 1;       // In channels. 1 gives an instance norm.
  at::Tensor weight, bias;  // May be undefined.
  bool relu = false;
};
// `samples` may have any rank above 1.
at::Tensor ApplyGroupNorm(const at::Tensor& samples, const GroupNormOptions& options);

// The following have only a GPU kernel. They return nullopt for arguments that it does not support,
// which includes every tensor on the CPU.

std::optional<at::Tensor> TryFusedLayerNorm(const at::Tensor& x, const at::Tensor& weight,
                                            const at::Tensor& bias, double epsilon);

// Returns x weight^T + bias + residual, after ReLU if `relu`. `residual` may be undefined.
std::optional<at::Tensor> TryFusedLinear(const at::Tensor& x, const at::Tensor& weight,
                                         const at::Tensor& bias, const at::Tensor& residual,
                                         bool relu);

}  // namespace epipole::nn
