#include "core/nn/layers/fused_stem.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>

#include "core/nn/layers/parallel_for.h"

namespace epipole::nn {
namespace {

constexpr int64_t kBlockChannels = kernels::SpaceToDepthOp<float>::kChannels;

// Maps outputs x 3 x 7 x 7 to outputs x kBlockChannels x 4 x 4. A leading row and column of zeros
// align the taps with the blocks.
at::Tensor ToBlockFilter(const at::Tensor& weight) {
  return at::constant_pad_nd(weight, {1, 0, 1, 0, 0, 1})
      .reshape({-1, 4, 4, 2, 4, 2})
      .permute({0, 3, 5, 1, 2, 4})
      .reshape({-1, kBlockChannels, 4, 4});
}

}  // namespace

FusedStem::FusedStem(const Filter& filter, const ExecutionOptions& execution)
    : convolution_(ToBlockFilter(filter.weight), filter.bias, /*stride=*/1, execution),
      bias_(ToAlignedDense(MoveToDevice(filter.bias, execution))) {}

at::Tensor FusedStem::operator()(const at::Tensor& images) const {
  TORCH_CHECK(images.dim() == 4 && images.size(3) == 3, "expected RGB images, got ",
              images.sizes());
  const auto allocate_half_size = [](const at::Tensor& maps, int64_t channels) {
    return at::empty({maps.size(0), (maps.size(1) + 1) / 2, (maps.size(2) + 1) / 2, channels},
                     maps.options());
  };
  const at::Tensor pixels = images.contiguous();
  const at::Tensor blocks = allocate_half_size(pixels, kBlockChannels);
  at::Tensor out = allocate_half_size(blocks, bias_.numel());
  DispatchByScalar(out, [&]<typename Scalar> {
    RunParallelFor(
        out, blocks.numel() / kernels::kChannelUnit,
        kernels::SpaceToDepthOp<Scalar>{GetMapShape(pixels), GetMapShape(blocks),
                                        GetElements<Scalar>(pixels), GetElements<Scalar>(blocks)});
    const at::Tensor maps = convolution_.ApplyWithoutBias(blocks);
    RunParallelFor(out, out.numel() / kernels::kChannelUnit,
                   kernels::BiasReluPoolOp<Scalar>{
                       GetMapShape(maps), GetMapShape(out), GetElements<Scalar>(maps),
                       GetElements<Scalar>(bias_), GetElements<Scalar>(out)});
  });
  return out;
}

}  // namespace epipole::nn
