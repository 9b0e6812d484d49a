// MITracker's transformer and convolutional heads.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/models/mitracker/config.h"
#include "core/nn/layers/layers.h"
#include "core/nn/layers/parallel_conv2d.h"
#include "core/nn/runtime/device.h"

namespace epipole::models::mitracker {

// Receives intermediate activations by name.
using ActivationHook = std::function<void(std::string_view name, const at::Tensor&)>;

// A pre-norm transformer block, on batch x tokens x width.
class Block {
 public:
  // `depth`, from 0 to 1, scales the stochastic depth rate in training.
  static Block ForEncoder(const nn::Weights& weights, int64_t width, double depth = 0) {
    return {weights, width, true, depth};
  }
  static Block ForRefinement(const nn::Weights& weights, int64_t width) {
    return {weights, width, false, 0};
  }

  at::Tensor operator()(const at::Tensor& tokens, nn::Device& device) const;

 private:
  Block(const nn::Weights& weights, int64_t width, bool is_encoder, double depth);

  int64_t heads_;
  nn::DropoutSpec drop_path_;
  nn::LayerNorm attention_norm_, mlp_norm_;
  nn::Linear qkv_, projection_, expand_, contract_;
};

// DINOv2's ViT over the temporal tokens, a template and a search crop, in that order.
class Encoder {
 public:
  Encoder(const nn::Weights& backbone, const Config& config, nn::Device& device);

  // Crops are batch x side x side x RGB, normalised. `previous_tokens` are the temporal tokens.
  at::Tensor Embed(const at::Tensor& previous_tokens, const at::Tensor& templates,
                   const at::Tensor& searches, nn::Device& device) const;
  at::Tensor Transform(at::Tensor tokens, nn::Device& device,
                       const ActivationHook& hook = {}) const;

 private:
  at::Tensor EmbedPatches(const at::Tensor& crops, const at::Tensor& positions) const;

  nn::Linear patches_;
  at::Tensor temporal_tokens_, template_positions_, search_positions_;
  std::vector<std::optional<Block>> blocks_;
  nn::LayerNorm norm_;
};

// Four 3 x 3 convolutions and a pointwise one, on batch x side x side x channels. Returns float32.
class Tower {
 public:
  Tower(const nn::Weights& head, const std::string& name, int64_t inputs, int64_t outputs,
        int64_t side, int64_t first_width);
  at::Tensor operator()(at::Tensor maps, nn::Device& device) const;

 private:
  std::vector<nn::ParallelConv2d> layers_;
  nn::Linear output_;
};

at::Tensor ClampedSigmoid(const at::Tensor& logits);

// CenterNet's head: from a search crop's tokens to batch x side x side x kernels::MapCell.
class BoxHead {
 public:
  BoxHead(const nn::Weights& head, const Config& config);
  at::Tensor operator()(const at::Tensor& tokens, nn::Device& device) const;

 private:
  int64_t side_;
  Tower centre_, size_, offset_;
};

}  // namespace epipole::models::mitracker
