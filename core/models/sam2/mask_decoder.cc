#include "core/models/sam2/mask_decoder.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/stack.h>

#include <numbers>

#include "core/models/sam2/positional_encoding.h"

namespace epipole::models::sam2 {
namespace {

constexpr int64_t kHeads = 8;
constexpr int64_t kMlpWidth = 2048;
constexpr int64_t kMaskWidth = 32;
constexpr int64_t kPresenceToken = 0;
constexpr int64_t kIouToken = 1;
constexpr int64_t kFirstMaskToken = 2;

}  // namespace

MaskDecoder::Attention::Attention(const nn::Weights& weights, int64_t inner_width)
    : query(weights["q_proj"], kWidth, inner_width),
      key(weights["k_proj"], kWidth, inner_width),
      value(weights["v_proj"], kWidth, inner_width),
      output(weights["o_proj"], inner_width, kWidth) {}

at::Tensor MaskDecoder::Attention::operator()(const at::Tensor& q, const at::Tensor& k,
                                              const at::Tensor& v) const {
  return output(nn::ComputeAttention(query(q), key(k), value(v), kHeads));
}

MaskDecoder::Layer::Layer(const nn::Weights& weights)
    : self(weights["self_attn"], kWidth),
      token_to_image(weights["cross_attn_token_to_image"], kWidth / 2),
      image_to_token(weights["cross_attn_image_to_token"], kWidth / 2),
      expand(weights["mlp.proj_in"], kWidth, kMlpWidth),
      contract(weights["mlp.proj_out"], kMlpWidth, kWidth),
      self_norm(weights["layer_norm1"], kWidth),
      token_norm(weights["layer_norm2"], kWidth),
      mlp_norm(weights["layer_norm3"], kWidth),
      image_norm(weights["layer_norm4"], kWidth) {}

MaskDecoder::Head::Head(const nn::Weights& weights, int64_t outputs)
    : first(weights["proj_in"], kWidth, kWidth),
      second(weights["layers.0"], kWidth, kWidth),
      last(weights["proj_out"], kWidth, outputs) {}

at::Tensor MaskDecoder::Head::operator()(const at::Tensor& token) const {
  return last(second(first(token, nn::Activation::kRelu), nn::Activation::kRelu));
}

MaskDecoder::MaskDecoder(const nn::Weights& root, std::span<const int> crop_sides)
    : fourier_basis_(nn::MoveToDevice(
          root.Read("shared_image_embedding.positional_embedding", {2, kWidth / 2}),
          {.on_gpu = root.execution().on_gpu})),
      output_tokens_(
          at::cat({root.ReadToDevice("mask_decoder.obj_score_token.weight", {1, kWidth}),
                   root.ReadToDevice("mask_decoder.iou_token.weight", {1, kWidth}),
                   root.ReadToDevice("mask_decoder.mask_tokens.weight", {kMasks, kWidth})})),
      corner_tokens_(
          root.ReadToDevice("prompt_encoder.point_embed.weight", {4, kWidth}).slice(0, 2)),
      padding_token_(root.ReadToDevice("prompt_encoder.not_a_point_embed.weight", {1, kWidth})),
      no_mask_(root.ReadToDevice("prompt_encoder.no_mask_embed.weight", {1, kWidth})),
      final_attention_(root["mask_decoder.transformer.final_attn_token_to_image"], kWidth / 2),
      final_norm_(root["mask_decoder.transformer.layer_norm_final_attn"], kWidth),
      upscale_norm_(root["mask_decoder.upscale_layer_norm"], 2 * kMaskWidth, 1e-6),
      to_stride_8_(root["mask_decoder.upscale_conv1"], kWidth, 2 * kMaskWidth),
      to_stride_4_(root["mask_decoder.upscale_conv2"], 2 * kMaskWidth, kMaskWidth),
      iou_head_(root["mask_decoder.iou_prediction_head"], kMasks),
      presence_head_(root["mask_decoder.pred_obj_score_head"], 1) {
  for (int i = 0; i < 2; ++i) layers_.emplace_back(root["mask_decoder.transformer.layers"][i]);
  for (int i = 0; i < kMasks; ++i) {
    mask_heads_.emplace_back(root["mask_decoder.output_hypernetworks_mlps"][i], kMaskWidth);
  }
  for (const int side : crop_sides) {
    positions_[side] = EncodePoints(
        ComputeTokenCoordinates(side).add(0.5).mul(kTokenPixels).to(no_mask_.device()));
  }
}

at::Tensor MaskDecoder::EncodePoints(const at::Tensor& pixels_in_trained_image) const {
  const at::Tensor centred = pixels_in_trained_image.mul(2.0 / kTrainedSide).sub(1);
  const at::Tensor angles =
      centred.unsqueeze(-1).mul(fourier_basis_).sum(-2).mul(2 * std::numbers::pi);
  return at::cat({angles.sin(), angles.cos()}, -1).to(no_mask_.scalar_type());
}

at::Tensor MaskDecoder::MakeQueries(int64_t batch, int64_t crop_side,
                                    const at::Tensor& boxes) const {
  const at::Tensor padding = padding_token_.expand({batch, 1, kWidth});
  const at::Tensor prompt =
      boxes.defined() ? EncodePoints(boxes.view({batch, 2, 2}).add(GetCropOrigin(crop_side) + 0.5))
                            .add(corner_tokens_)
                      : padding;
  return at::cat({output_tokens_.expand({batch, -1, -1}), prompt, padding}, 1);
}

Segmentation MaskDecoder::operator()(const ImageFeatures& image, const at::Tensor& boxes) const {
  const int64_t batch = image.tokens.size(0);
  const int64_t mask_side = image.stride_4.size(1);
  const at::Tensor& positions = positions_.at(4 * mask_side);
  const at::Tensor queries = MakeQueries(batch, 4 * mask_side, boxes);

  at::Tensor tokens = queries;
  at::Tensor pixels = image.tokens.add(no_mask_);
  for (const Layer& layer : layers_) {
    if (&layer == &layers_.front()) {
      tokens = layer.self_norm(layer.self(tokens, tokens, tokens));
    } else {
      const at::Tensor positioned = tokens.add(queries);
      tokens = layer.self_norm(layer.self(positioned, positioned, tokens).add_(tokens));
    }
    const at::Tensor positioned_pixels = pixels.add(positions);
    tokens = layer.token_norm(
        layer.token_to_image(tokens.add(queries), positioned_pixels, pixels).add_(tokens));
    tokens = layer.mlp_norm(
        layer.contract.ApplyWithResidual(tokens, layer.expand(tokens, nn::Activation::kRelu)));
    pixels = layer.image_norm(
        layer.image_to_token(positioned_pixels, tokens.add(queries), tokens).add_(pixels));
  }
  tokens = final_norm_(
      final_attention_(tokens.add(queries), pixels.add(positions), pixels).add_(tokens));

  pixels = pixels.view({batch, mask_side / 4, mask_side / 4, kWidth});
  pixels = at::gelu(upscale_norm_(to_stride_8_(pixels).add_(image.stride_8)));
  pixels = at::gelu(to_stride_4_(pixels).add_(image.stride_4));

  std::vector<at::Tensor> filters;
  filters.reserve(kMasks);
  for (int i = 0; i < kMasks; ++i) {
    filters.push_back(mask_heads_[i](tokens.select(1, kFirstMaskToken + i)));
  }
  const at::Tensor by_sample = at::stack(filters, 1);
  const at::Tensor flat = pixels.flatten(1, 2).mT();
  // On the CPU sample by sample, because a batched product rounds differently from a single one.
  const int64_t step = flat.is_cpu() ? 1 : batch;
  std::vector<at::Tensor> masks;
  for (int64_t i = 0; i < batch; i += step) {
    masks.push_back(by_sample.narrow(0, i, step).bmm(flat.narrow(0, i, step)));
  }
  return {at::cat(masks).view({batch, kMasks, mask_side, mask_side}),
          iou_head_(tokens.select(1, kIouToken)), presence_head_(tokens.select(1, kPresenceToken))};
}

}  // namespace epipole::models::sam2
