#include "core/nn/layers/fused_ops.h"

#include <ATen/ops/empty.h>

#include "core/nn/layers/parallel_for.h"
#include "core/nn/layers/training.h"

#ifdef EPIPOLE_WITH_CUDA
#include "cuda/fused_matmul.h"
#include "cuda/layer_norm.h"
#endif

namespace epipole::nn {

bool PrefersFusedOps(const at::Tensor& x) {
  return (x.is_cuda() || x.scalar_type() == at::kBFloat16) && !x.requires_grad() &&
         !TrainingModeGuard::IsActive();
}

at::Tensor AddUpsampled(const at::Tensor& fine, const at::Tensor& coarse, bool align_corners) {
  const auto [rows, columns, channels] = GetMapShape(coarse);
  TORCH_CHECK(channels % kernels::kChannelUnit == 0 &&
                  fine.sizes().equals({coarse.size(0), 2L * rows, 2L * columns, channels}),
              "cannot add the upsampling of ", coarse.sizes(), " to ", fine.sizes());
  const at::Tensor dense_fine = ToAlignedDense(fine);
  const at::Tensor dense_coarse = ToAlignedDense(coarse);
  at::Tensor out = at::empty(fine.sizes(), fine.options());
  DispatchByScalar(out, [&]<typename Scalar> {
    RunParallelFor(out, out.numel() / kernels::kChannelUnit,
                   kernels::AddUpsampledOp<Scalar>{
                       GetMapShape(coarse), align_corners, GetElements<Scalar>(dense_coarse),
                       GetElements<Scalar>(dense_fine), GetElements<Scalar>(out)});
  });
  return out;
}

at::Tensor ApplyGroupNorm(const at::Tensor& samples, const GroupNormOptions& options) {
  constexpr int kCellsPerPart = 32;
  const int64_t sample_count = samples.size(0);
  const int channels = GetIntSize(samples, -1);
  TORCH_CHECK(channels % kernels::kChannelUnit == 0 && channels % options.group_size == 0,
              "cannot normalise ", channels, " channels in groups of ", options.group_size);
  const auto cells = static_cast<int>(samples.numel() / sample_count / channels);
  const int parts = (cells + kCellsPerPart - 1) / kCellsPerPart;
  const at::Tensor maps = ToAlignedDense(samples);
  const at::TensorOptions float_options = maps.options().dtype(at::kFloat);
  const at::Tensor part_sums = at::empty({sample_count, parts, 2, channels}, float_options);
  const at::Tensor coefficients = at::empty({sample_count, 2, channels}, float_options);
  at::Tensor out = at::empty(maps.sizes(), maps.options());
  DispatchByScalar(out, [&]<typename Scalar> {
    RunParallelFor(out, sample_count * parts * channels / kernels::kChannelUnit,
                   kernels::ChannelSumsOp<Scalar>{cells, channels, parts, GetElements<Scalar>(maps),
                                                  GetElements<float>(part_sums)});
    const at::Tensor sums = part_sums.sum(1);
    RunParallelFor(out, sample_count * channels,
                   kernels::NormCoefficientsOp<Scalar>{
                       cells, channels, options.group_size, GetElements<float>(sums),
                       GetElements<Scalar>(options.weight), GetElements<Scalar>(options.bias),
                       GetElements<float>(coefficients)});
    RunParallelFor(out, out.numel() / kernels::kChannelUnit,
                   kernels::ScaleAndShiftOp<Scalar>{
                       cells, channels, options.relu, GetElements<Scalar>(maps),
                       GetElements<float>(coefficients), GetElements<Scalar>(out)});
  });
  return out;
}

#ifdef EPIPOLE_WITH_CUDA

std::optional<at::Tensor> TryFusedLayerNorm(const at::Tensor& x, const at::Tensor& weight,
                                            const at::Tensor& bias, double epsilon) {
  const int width = GetIntSize(x, -1);
  if (!x.is_cuda() || !PrefersFusedOps(x) || x.dtype() != weight.dtype() ||
      width != weight.numel() || width % kernels::kChannelUnit != 0 ||
      width > kernels::kMaxLayerNormWidth) {
    return std::nullopt;
  }
  const at::Tensor dense_x = ToAlignedDense(x);
  const at::Tensor dense_weight = ToAlignedDense(weight);
  const at::Tensor dense_bias = ToAlignedDense(bias);
  at::Tensor out = at::empty(x.sizes(), x.options());
  DispatchByScalar(out, [&]<typename Scalar> {
    kernels::LaunchLayerNorm<Scalar>(
        {x.numel() / width, width, static_cast<float>(epsilon), GetElements<Scalar>(dense_x),
         GetElements<Scalar>(dense_weight), GetElements<Scalar>(dense_bias),
         GetElements<Scalar>(out)},
        c10::cuda::getCurrentCUDAStream());
  });
  return out;
}

std::optional<at::Tensor> TryFusedLinear(const at::Tensor& x, const at::Tensor& weight,
                                         const at::Tensor& bias, const at::Tensor& residual,
                                         bool relu) {
  constexpr int64_t kWorkspaceBytes = 4 << 20;
  const int64_t outputs = weight.size(0);
  const int64_t inputs = weight.size(1);
  if (!x.is_cuda() || x.numel() == 0 || x.size(-1) != inputs || x.dtype() != weight.dtype() ||
      (residual.defined() && residual.dtype() != x.dtype()) ||
      inputs % kernels::kChannelUnit != 0 || outputs % kernels::kChannelUnit != 0) {
    return std::nullopt;
  }
  at::DimVector shape(x.sizes());
  shape.back() = outputs;
  at::Tensor out = at::empty(shape, x.options());
  const at::Tensor dense_x = ToAlignedDense(x);
  const at::Tensor dense_weight = ToAlignedDense(weight);
  const at::Tensor dense_bias = ToAlignedDense(bias);
  const at::Tensor dense_residual =
      residual.defined() ? ToAlignedDense(residual).view(shape) : residual;
  const at::Tensor workspace = at::empty({kWorkspaceBytes}, x.options().dtype(at::kByte));
  const bool is_launched = kernels::LaunchFusedMatmul(
      {x.numel() / inputs, inputs, outputs, x.scalar_type() == at::kBFloat16, relu,
       dense_x.data_ptr(), dense_weight.data_ptr(), dense_bias.data_ptr(),
       residual.defined() ? dense_residual.data_ptr() : nullptr, out.data_ptr(),
       workspace.data_ptr(), kWorkspaceBytes},
      c10::cuda::getCurrentCUDAStream());
  return is_launched ? std::optional(out) : std::nullopt;
}

#else

std::optional<at::Tensor> TryFusedLayerNorm(const at::Tensor&, const at::Tensor&, const at::Tensor&,
                                            double) {
  return std::nullopt;
}

std::optional<at::Tensor> TryFusedLinear(const at::Tensor&, const at::Tensor&, const at::Tensor&,
                                         const at::Tensor&, bool) {
  return std::nullopt;
}

#endif

}  // namespace epipole::nn
