#pragma once

#include <cstdint>

#include "core/nn/weights/tensor_store.h"

namespace epipole::models::mitracker {

inline constexpr int64_t kPatchSide = 14;

// The hyperparameters of the paper's configuration. A weight file stores them as the tensor
// kTensorName; without it, the release's values apply.
struct Hyperparameters {
  static constexpr const char* kTensorName = "mitracker.sizes";

  int64_t template_grid = 13;  // In patches.
  int64_t search_grid = 26;
  double search_factor = 5;  // Search region side divided by box side.
  int64_t encoder_blocks = 12;
  int64_t refinement_blocks = 3;  // With 0, the views are not fused.
  int64_t tower_width = 256;
  int64_t pixel_width = 256;  // Hidden width between tokens and pixel features.
  int64_t bev_side = 200;
  int64_t bev_width = 128;  // The release uses its encoder's width.
  bool temporal_tokens = true;

  int TemplateSide() const { return static_cast<int>(template_grid * kPatchSide); }
  int SearchSide() const { return static_cast<int>(search_grid * kPatchSide); }
  int64_t SearchTokenCount() const { return search_grid * search_grid; }

  // Throws std::invalid_argument, naming a size that is out of range.
  void Validate() const;
  at::Tensor ToTensor() const;
};

// See docs/mitracker.md.
struct Config {
  enum class Kind { kStage1, kRelease, kPaper };
  static constexpr double kTemplateFactor = 2;

  Kind kind = Kind::kRelease;
  int64_t width = 768;  // Of ViT-B; ViT-S has 384.
  Hyperparameters hyperparameters;

  // Infers the variant from tensor names. Missing tensors are reported only on loading.
  static Config FromWeights(const nn::TensorStore& store);

  std::string GetName() const;
  bool IsPaper() const { return kind == Kind::kPaper; }
  bool HasBevEncoder() const { return kind != Kind::kStage1; }
  bool FusesViews() const { return HasBevEncoder() && hyperparameters.refinement_blocks > 0; }
  int64_t TemporalTokenCount() const { return IsPaper() ? 2 : 1; }
  // The release's second stage saves its token, and never reads it.
  bool PropagatesTokens() const {
    return kind != Kind::kRelease && hyperparameters.temporal_tokens;
  }
  int64_t BevWidth() const { return IsPaper() ? hyperparameters.bev_width : width; }
};

}  // namespace epipole::models::mitracker
