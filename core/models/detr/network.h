#pragma once

#include <array>
#include <vector>

#include "core/models/resnet.h"

namespace epipole::models::detr {

// DETR on ResNet-50, with Hugging Face's tensor names.
class Network {
 public:
  explicit Network(const nn::Weights& root);

  struct Outputs {
    at::Tensor logits;  // Batch x 100 x 92: COCO's classes, then "no object".
    at::Tensor boxes;   // Batch x 100 x 4: centre and size, as fractions of the image.
  };
  // `images` are normalised and channels-last.
  Outputs operator()(const at::Tensor& images, nn::Device& device) const;

 private:
  // Both sublayers apply a residual connection, then a layer norm.
  struct Attention {
    Attention(const nn::Weights& layer, const std::string& name);
    // `queries`, `keys` and `values` are already projected.
    at::Tensor operator()(const at::Tensor& x, const at::Tensor& queries, const at::Tensor& keys,
                          const at::Tensor& values, nn::Device& device) const;

    nn::Linear out;
    nn::LayerNorm norm;
  };
  struct SelfAttention {
    explicit SelfAttention(const nn::Weights& layer);
    at::Tensor operator()(const at::Tensor& x, const at::Tensor& positions,
                          nn::Device& device) const;

    nn::Linear query_and_key, value;
    Attention attention;
  };
  struct FeedForward {
    explicit FeedForward(const nn::Weights& layer);
    at::Tensor operator()(const at::Tensor& x, nn::Device& device) const;

    nn::Linear expand, contract;
    nn::LayerNorm norm;
  };
  struct EncoderLayer {
    SelfAttention self_attention;
    FeedForward feed_forward;
  };
  struct DecoderLayer {
    SelfAttention query_attention;
    nn::Linear cross_query;
    Attention cross_attention;
    FeedForward feed_forward;
  };

  ResNet backbone_;
  nn::ParallelConv2d projection_;
  std::vector<EncoderLayer> encoder_;
  std::vector<DecoderLayer> decoder_;
  nn::Linear cross_keys_, cross_values_;  // Those of every decoder layer, concatenated.
  at::Tensor queries_;
  nn::LayerNorm norm_;
  nn::Linear classes_;
  std::array<nn::Linear, 3> boxes_;
};

}  // namespace epipole::models::detr
