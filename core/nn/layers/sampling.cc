#include "core/nn/layers/sampling.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/custom_function.h>

#include "core/nn/cpu/sampling_loops.h"
#include "core/nn/layers/fused_ops.h"
#include "core/nn/layers/parallel_for.h"
#include "cuda/sampling_ops.h"

#ifdef EPIPOLE_WITH_CUDA
#include <c10/cuda/CUDAStream.h>

#include "cuda/launch.h"

#define DISPATCH_BY_DEVICE(tensor, Name, ...)                                                 \
  ((tensor).is_cuda() ? kernels::Launch##Name(__VA_ARGS__, c10::cuda::getCurrentCUDAStream()) \
                      : Run##Name(__VA_ARGS__))
#else
#define DISPATCH_BY_DEVICE(tensor, Name, ...) Run##Name(__VA_ARGS__)
#endif

namespace epipole::nn {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

Tensor ToDenseFloat(const Tensor& x) { return ToAlignedDense(x.to(at::kFloat)); }
float* GetFloatData(const Tensor& dense) { return dense.data_ptr<float>(); }

int64_t CountTokens(const kernels::Pyramid& pyramid) {
  int64_t count = 0;
  for (int level = 0; level < pyramid.levels; ++level)
    count += pyramid.rows[level] * pyramid.columns[level];
  return count;
}

// `inputs` are the values, references, offsets and weights, and `sides` each level's rows and
// columns.
kernels::DeformableArgs MakeKernelArgs(const variable_list& inputs,
                                       const std::vector<int64_t>& sides, int64_t out_channels) {
  const Tensor& weights = inputs[3];
  kernels::DeformableArgs args{{GetIntSize(weights, 2)},
                               GetIntSize(weights, 0),
                               GetIntSize(weights, 1),
                               GetIntSize(weights, 3),
                               static_cast<int>(out_channels / weights.size(1)),
                               GetIntSize(inputs[0], 1),
                               GetFloatData(inputs[0]),
                               GetFloatData(inputs[1]),
                               GetFloatData(inputs[2]),
                               GetFloatData(weights)};
  for (int level = 0; level < args.pyramid.levels; ++level) {
    args.pyramid.rows[level] = static_cast<int>(sides[2 * level]);
    args.pyramid.columns[level] = static_cast<int>(sides[2 * level + 1]);
  }
  return args;
}

struct DeformableFunction : torch::autograd::Function<DeformableFunction> {
  static Tensor forward(AutogradContext* context, const Tensor& values, const Tensor& references,
                        const Tensor& offsets, const Tensor& weights,
                        const std::vector<int64_t>& sides, int64_t out_channels) {
    const variable_list inputs = {values, references, offsets, weights};
    context->save_for_backward(inputs);
    context->saved_data["sides"] = sides;
    Tensor out = at::empty({weights.size(0), out_channels}, values.options());
    DISPATCH_BY_DEVICE(out, Deformable, MakeKernelArgs(inputs, sides, out_channels),
                       GetFloatData(out));
    return out;
  }

  static variable_list backward(AutogradContext* context, const variable_list& grad_outputs) {
    const variable_list inputs = context->get_saved_variables();
    const Tensor grad_output = ToDenseFloat(grad_outputs[0]);
    variable_list input_gradients = {at::zeros_like(inputs[0]), {}, at::empty_like(inputs[2]),
                                     at::empty_like(inputs[3]), {}, {}};
    const kernels::DeformableGradients gradients{
        GetFloatData(grad_output), GetFloatData(input_gradients[0]),
        GetFloatData(input_gradients[2]), GetFloatData(input_gradients[3])};
    DISPATCH_BY_DEVICE(
        grad_output, DeformableBackward,
        MakeKernelArgs(inputs, context->saved_data["sides"].toIntVector(), grad_output.size(1)),
        gradients);
    return input_gradients;
  }
};

kernels::ViewPoolingArgs MakeKernelArgs(const Tensor& features, const Tensor& coordinates) {
  return {GetIntSize(features, 0),  GetIntSize(coordinates, 0), GetIntSize(features, 1),
          GetIntSize(features, 2),  GetIntSize(features, 3),    GetFloatData(features),
          GetFloatData(coordinates)};
}

struct PoolingFunction : torch::autograd::Function<PoolingFunction> {
  static Tensor forward(AutogradContext* context, const Tensor& features,
                        const Tensor& coordinates) {
    Tensor out = at::empty({coordinates.size(0), 2 * features.size(3)}, features.options());
    DISPATCH_BY_DEVICE(out, ViewPooling, MakeKernelArgs(features, coordinates), GetFloatData(out));
    context->save_for_backward({features, coordinates, out});
    return out;
  }

  static variable_list backward(AutogradContext* context, const variable_list& grad_outputs) {
    const variable_list saved = context->get_saved_variables();
    const Tensor grad_output = ToDenseFloat(grad_outputs[0]);
    const Tensor grad_features = at::zeros_like(saved[0]);
    DISPATCH_BY_DEVICE(grad_output, ViewPoolingBackward, MakeKernelArgs(saved[0], saved[1]),
                       GetFloatData(saved[2]), GetFloatData(grad_output),
                       GetFloatData(grad_features));
    return {grad_features, {}};
  }
};

}  // namespace

Tensor SampleDeformable(const Tensor& values, const kernels::Pyramid& pyramid,
                        const Tensor& references, const Tensor& offsets, const Tensor& weights,
                        bool shared) {
  std::vector<int64_t> sides;
  for (int level = 0; level < pyramid.levels; ++level) {
    sides.insert(sides.end(), {pyramid.rows[level], pyramid.columns[level]});
  }
  const int64_t heads = weights.size(1);
  const int64_t out_channels = values.size(1) * (shared ? heads : 1);
  TORCH_CHECK(values.dim() == 2 && values.size(0) == CountTokens(pyramid) && weights.dim() == 4 &&
              weights.size(2) == pyramid.levels && offsets.numel() == 2 * weights.numel() &&
              references.numel() == 2 * weights.size(0) &&
              out_channels % (heads * kernels::kChannelUnit) == 0);
  return DeformableFunction::apply(ToDenseFloat(values), ToDenseFloat(references),
                                   ToDenseFloat(offsets), ToDenseFloat(weights), sides,
                                   out_channels);
}

Tensor SampleWithSoftmax(const Tensor& values, const kernels::Pyramid& pyramid,
                         const Tensor& references, const Tensor& offsets, const Tensor& logits) {
  constexpr int64_t kPointsPerHead =
      int64_t{kernels::kMaxLevels} * kernels::DeformableAttentionOp<float>::kPoints;
  const int64_t queries = references.size(0);
  const int heads = GetIntSize(values, 1) / kernels::kChannelUnit;
  TORCH_CHECK(
      pyramid.levels == kernels::kMaxLevels &&
      values.sizes().equals({CountTokens(pyramid), int64_t{heads} * kernels::kChannelUnit}) &&
      references.numel() == 2 * queries && logits.numel() == queries * heads * kPointsPerHead &&
      offsets.numel() == 2 * logits.numel());
  const Tensor dense_values = ToAlignedDense(values);
  const Tensor dense_references = references.contiguous();
  const Tensor dense_offsets = ToAlignedDense(offsets);
  const Tensor dense_logits = ToAlignedDense(logits);
  Tensor out = at::empty({queries, values.size(1)}, values.options());
  DispatchByScalar(out, [&]<typename Scalar> {
    RunParallelFor(out, queries * heads,
                   kernels::DeformableAttentionOp<Scalar>{
                       pyramid, heads, GetElements<Scalar>(dense_values),
                       GetElements<float>(dense_references), GetElements<Scalar>(dense_offsets),
                       GetElements<Scalar>(dense_logits), GetElements<Scalar>(out)});
  });
  return out;
}

Tensor SampleModulatedTaps(const Tensor& map, int64_t first_cell, const Tensor& parameters) {
  constexpr int64_t kTapCount = kernels::DeformableTapsOp<float>::kTaps;
  TORCH_CHECK(map.dim() == 4 && map.size(0) == 1 && map.size(3) % kernels::kChannelUnit == 0 &&
              parameters.dim() == 2 && parameters.size(1) >= 3 * kTapCount);
  const Tensor dense_map = ToAlignedDense(map);
  const Tensor dense_parameters = parameters.contiguous();
  Tensor out = at::empty({parameters.size(0), kTapCount * map.size(3)}, map.options());
  DispatchByScalar(out, [&]<typename Scalar> {
    RunParallelFor(out, out.numel() / kernels::kChannelUnit,
                   kernels::DeformableTapsOp<Scalar>{
                       GetMapShape(map), static_cast<int>(first_cell), GetIntSize(parameters, 1),
                       GetElements<Scalar>(dense_map), GetElements<Scalar>(dense_parameters),
                       GetElements<Scalar>(out)});
  });
  return out;
}

Tensor VoxelCoordinates::ListAddresses(std::span<const Tensor> coordinates_by_view) {
  Tensor addresses = at::empty({std::ssize(coordinates_by_view)}, at::kLong);
  std::ranges::transform(coordinates_by_view, GetElements<const float*>(addresses),
                         GetElements<float>);
  return addresses;
}

VoxelCoordinates VoxelCoordinates::Narrow(int64_t first_voxel, int64_t voxel_count) const {
  TORCH_CHECK(first_voxel >= 0 && first_voxel + voxel_count <= voxel_count_);
  VoxelCoordinates range = *this;
  range.first_voxel_ += first_voxel;
  range.voxel_count_ = voxel_count;
  return range;
}

Tensor PoolViews(const Tensor& features, const VoxelCoordinates& coordinates) {
  const auto& [stacked, addresses, first_voxel, voxel_count] = coordinates;
  TORCH_CHECK(features.dim() == 4 && features.size(3) % kernels::kChannelUnit == 0);
  if (stacked.defined()) {
    TORCH_CHECK(stacked.sizes().slice(1).equals({features.size(0), 2}));
    return PoolingFunction::apply(ToDenseFloat(features),
                                  ToDenseFloat(stacked.narrow(0, first_voxel, voxel_count)))
        .to(features.scalar_type());
  }
  TORCH_CHECK(addresses.numel() == features.size(0));
  const Tensor dense = ToAlignedDense(features);
  const auto [rows, columns, channels] = GetMapShape(dense);
  kernels::ViewPoolingArgs args{.views = GetIntSize(dense, 0),
                                .voxels = static_cast<int>(voxel_count),
                                .rows = rows,
                                .columns = columns,
                                .channels = channels,
                                .coordinates_by_view = GetElements<const float*>(addresses),
                                .first_voxel = first_voxel};
  Tensor out = at::empty({voxel_count, 2L * channels}, dense.options());
  if (dense.is_cpu() && !PrefersFusedOps(dense)) {
    args.features = GetFloatData(dense);
    RunViewPooling(args, GetFloatData(out));
    return out;
  }
  DispatchByScalar(out, [&]<typename Scalar> {
    RunParallelFor(
        out, voxel_count * channels / kernels::kChannelUnit,
        kernels::ViewPoolingOp<Scalar>{args, GetElements<Scalar>(dense), GetElements<Scalar>(out)});
  });
  return out;
}

}  // namespace epipole::nn
