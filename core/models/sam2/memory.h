#pragma once

#include <map>
#include <span>
#include <vector>

#include "core/nn/layers/layers.h"

namespace epipole::models::sam2 {

// Fuses a crop's tokens with the target's mask into a memory.
class MemoryEncoder {
 public:
  explicit MemoryEncoder(const nn::Weights& root);

  // `masks` is batch x side x side probabilities. Returns batch x tokens x 64.
  at::Tensor operator()(const at::Tensor& tokens, const at::Tensor& masks) const;

 private:
  struct Downsampler {
    nn::Convolution convolution;
    nn::LayerNorm norm;
  };
  struct Fuser {
    explicit Fuser(const nn::Weights& weights);
    nn::DepthwiseConvolution mix;
    nn::LayerNorm norm;
    nn::Linear expand, contract;
    at::Tensor scale;
  };

  std::vector<Downsampler> downsamplers_;
  nn::Linear mask_projection_, token_projection_, output_;
  std::vector<Fuser> fusers_;
};

// Conditions a crop's tokens on the target's memory.
class MemoryAttention {
 public:
  // Memories come from crops of the first side.
  MemoryAttention(const nn::Weights& root, std::span<const int> crop_sides);

  // `memory` is batch x memory tokens x 64: the reference's tokens, then the temporal ones.
  at::Tensor operator()(const at::Tensor& tokens, const at::Tensor& memory) const;

  // For a crop that comes with a prompt in place of a memory.
  at::Tensor AddNoMemoryEmbedding(const at::Tensor& tokens) const { return tokens.add(no_memory_); }

 private:
  struct Attention {
    Attention(const nn::Weights& weights, int64_t source_width);
    nn::Linear query, key, value, output;
  };
  struct Layer {
    explicit Layer(const nn::Weights& weights);
    nn::LayerNorm self_norm, cross_norm, mlp_norm;
    Attention self, cross;
    nn::Linear expand, contract;
  };
  struct Positions {
    at::Tensor sine, rotary;
  };

  std::vector<Layer> layers_;
  nn::LayerNorm norm_;
  at::Tensor no_memory_;
  std::map<int64_t, Positions> crop_positions_;  // By number of tokens.
  Positions memory_positions_;
};

}  // namespace epipole::models::sam2
