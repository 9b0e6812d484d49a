#include "core/models/sam2/positional_encoding.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/polar.h>
#include <ATen/ops/pow.h>
#include <ATen/ops/stack.h>

#include <numbers>

namespace epipole::models::sam2 {
namespace {

at::Tensor ComputeFrequencies(int64_t count) {
  return at::pow(10000.0, at::arange(count, at::kFloat).div(-count));
}

}  // namespace

at::Tensor ComputeTokenCoordinates(int64_t crop_side) {
  const int64_t grid = crop_side / kTokenPixels;
  const at::Tensor steps =
      at::arange(grid, at::kFloat).add(GetCropOrigin(crop_side) / kTokenPixels);
  return at::stack({steps.repeat({grid}), steps.repeat_interleave(grid)}, 1);
}

at::Tensor ComputeSineEncoding(int64_t crop_side, int64_t channels) {
  const double radians_per_token = 2 * std::numbers::pi * kTokenPixels / kTrainedSide;
  const at::Tensor row_then_column =
      ComputeTokenCoordinates(crop_side).flip(1).add(1).mul(radians_per_token);
  const at::Tensor angles = row_then_column.unsqueeze(2).mul(ComputeFrequencies(channels / 4));
  return at::stack({angles.sin(), angles.cos()}, 3).flatten(1);
}

at::Tensor ComputeRotaryEncoding(int64_t crop_side) {
  const at::Tensor angles = ComputeTokenCoordinates(crop_side)
                                .unsqueeze(2)
                                .mul(ComputeFrequencies(kWidth / 4))
                                .flatten(1);
  return at::polar(at::ones_like(angles), angles);
}

}  // namespace epipole::models::sam2
