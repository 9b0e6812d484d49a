#pragma once

#include <map>
#include <span>
#include <vector>

#include "core/models/sam2/image_encoder.h"
#include "core/nn/layers/layers.h"

namespace epipole::models::sam2 {

// Mask 0 is the output for an unambiguous prompt; 1 to 3 are alternatives.
inline constexpr int kMasks = 4;

struct Segmentation {
  at::Tensor masks;       // batch x kMasks x side / 4 x side / 4 logits
  at::Tensor iou_logits;  // batch x kMasks logits of the predicted IoU
  at::Tensor presence;    // batch x 1 logits
};

// The prompt encoder, the two-way transformer and the output heads.
class MaskDecoder {
 public:
  MaskDecoder(const nn::Weights& root, std::span<const int> crop_sides);

  // `boxes` is batch x 4 edges in crop pixels, or undefined.
  Segmentation operator()(const ImageFeatures& image, const at::Tensor& boxes) const;

 private:
  struct Attention {
    Attention(const nn::Weights& weights, int64_t inner_width);
    at::Tensor operator()(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) const;
    nn::Linear query, key, value, output;
  };
  struct Layer {
    explicit Layer(const nn::Weights& weights);
    Attention self, token_to_image, image_to_token;
    nn::Linear expand, contract;
    nn::LayerNorm self_norm, token_norm, mlp_norm, image_norm;
  };
  struct Head {
    Head(const nn::Weights& weights, int64_t outputs);
    at::Tensor operator()(const at::Tensor& token) const;
    nn::Linear first, second, last;
  };

  at::Tensor EncodePoints(const at::Tensor& pixels_in_trained_image) const;
  at::Tensor MakeQueries(int64_t batch, int64_t crop_side, const at::Tensor& boxes) const;

  at::Tensor fourier_basis_, output_tokens_, corner_tokens_, padding_token_, no_mask_;
  std::map<int64_t, at::Tensor> positions_;  // By crop side.
  std::vector<Layer> layers_;
  Attention final_attention_;
  nn::LayerNorm final_norm_, upscale_norm_;
  nn::Upscale to_stride_8_, to_stride_4_;
  std::vector<Head> mask_heads_;
  Head iou_head_, presence_head_;
};

}  // namespace epipole::models::sam2
