#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "core/nn/layers/layers.h"

namespace epipole::models::sam2 {

struct ImageFeatures {
  at::Tensor tokens;    // batch x (side / 16)^2 x 256
  at::Tensor stride_8;  // batch x side / 8 x side / 8 x 64
  at::Tensor stride_4;  // batch x side / 4 x side / 4 x 32
};

// The Hiera-T backbone and its feature pyramid.
class ImageEncoder {
 public:
  // `root` is the full checkpoint. Crop sides are multiples of 32.
  ImageEncoder(const nn::Weights& root, std::span<const int> crop_sides);

  // `crops` is batch x side x side x RGB, normalised.
  ImageFeatures operator()(const at::Tensor& crops) const;

 private:
  class Block {
   public:
    // A block that widens also halves the image. A window of 0 is the full crop.
    Block(const nn::Weights& weights, int64_t inputs, int64_t outputs, int64_t window);
    at::Tensor operator()(const at::Tensor& image) const;

   private:
    int64_t window_;
    int64_t heads_;
    nn::LayerNorm attention_norm_, mlp_norm_;
    nn::Linear qkv_, projection_, expand_, contract_;
    std::optional<nn::Linear> shortcut_;
  };

  nn::Convolution patches_;
  std::map<int64_t, at::Tensor> positions_;  // By crop side.
  std::array<std::vector<Block>, 4> stages_;
  std::array<nn::Linear, 4> laterals_;
};

}  // namespace epipole::models::sam2
