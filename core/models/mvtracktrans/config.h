#pragma once

#include <optional>

#include "core/nn/weights/tensor_store.h"

namespace epipole::models::mvtracktrans {

inline constexpr int64_t kWidth = 64;  // Of tokens and view features.
inline constexpr int kLevels = 3;
inline constexpr int64_t kSlices = 4;

// Hyperparameters. A weight file stores them as the tensor kTensorName.
struct Config {
  static constexpr const char* kTensorName = "mvtracktrans.config";

  int64_t image_width = 1280;  // Both are multiples of 16.
  int64_t image_height = 720;
  double cell_m = 0.1;
  double top_m = 2;                    // Height of the top slice.
  int64_t max_default_cells = 60'000;  // Maximum cell count of the default area.
  int64_t encoder_layers = 6;
  int64_t interaction_layers = 4;
  int64_t decoder_layers = 6;

  // Returns nullopt if these are not MVTrackTrans's weights. Throws as Validate does.
  static std::optional<Config> FromWeights(const nn::TensorStore& store);
  // Throws std::invalid_argument, naming a number that is out of range.
  void Validate() const;
  at::Tensor ToTensor() const;
};

}  // namespace epipole::models::mvtracktrans
