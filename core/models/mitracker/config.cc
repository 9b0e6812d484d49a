#include "core/models/mitracker/config.h"

#include <ATen/ops/tensor.h>

#include <algorithm>

#include "core/models/config_validation.h"
#include "cuda/lift.h"
#include "cuda/peaks.h"

namespace epipole::models::mitracker {
namespace {

Hyperparameters ReadHyperparameters(const nn::TensorStore& store) {
  if (!store.FindShape(Hyperparameters::kTensorName)) return {};
  const at::Tensor tensor = store.Read(Hyperparameters::kTensorName, {10});
  const float* values = tensor.const_data_ptr<float>();
  const Hyperparameters sizes{DecodeCount(values[0]),  DecodeCount(values[1]),
                              DecodeLength(values[2]), DecodeCount(values[3]),
                              DecodeCount(values[4]),  DecodeCount(values[5]),
                              DecodeCount(values[6]),  DecodeCount(values[7]),
                              DecodeCount(values[8]),  values[9] != 0};
  sizes.Validate();
  return sizes;
}

}  // namespace

void Hyperparameters::Validate() const {
  CheckHyperparameter("template-grid", template_grid, 2, 13);
  CheckHyperparameter("search-grid", search_grid, 4, kernels::kMaxMapSide);
  CheckHyperparameter("search-factor", search_factor, 2, 8);
  CheckHyperparameter("encoder-blocks", encoder_blocks, 1, 12);
  CheckHyperparameter("refinement-blocks", refinement_blocks, 0, 12);
  CheckHyperparameter("tower-width", tower_width, 32, 512, 32);
  CheckHyperparameter("pixel-width", pixel_width, 16, 512, 16);
  CheckHyperparameter("ground-side", bev_side, 16, kernels::kGridSide, 4);
  CheckHyperparameter("ground-width", bev_width, 16, 768, 16);
}

at::Tensor Hyperparameters::ToTensor() const {
  return at::tensor({1.0 * template_grid, 1.0 * search_grid, search_factor, 1.0 * encoder_blocks,
                     1.0 * refinement_blocks, 1.0 * tower_width, 1.0 * pixel_width, 1.0 * bev_side,
                     1.0 * bev_width, temporal_tokens ? 1.0 : 0.0})
      .to(at::kFloat);
}

Config Config::FromWeights(const nn::TensorStore& store) {
  // One tensor identifies the variant, so that loading can name any other that is missing.
  const auto has_any = [&](std::initializer_list<const char*> names) {
    return std::ranges::any_of(names, [&](const char* name) { return !!store.FindShape(name); });
  };
  if (has_any({"visibility.weight", "bev_projection.weight"})) {
    return {Kind::kPaper, store.FindShape("backbone.norm.weight") == nn::Shape{384} ? 384 : 768,
            ReadHyperparameters(store)};
  }
  return {has_any({"resblock.conv.0.weight", "upsample_enc.0.weight"}) ? Kind::kRelease
                                                                       : Kind::kStage1};
}

std::string Config::GetName() const {
  if (!IsPaper()) return HasBevEncoder() ? "MITracker, release" : "MITracker, release, stage 1";
  return width == 384 ? "MITracker, paper, ViT-S" : "MITracker, paper, ViT-B";
}

}  // namespace epipole::models::mitracker
