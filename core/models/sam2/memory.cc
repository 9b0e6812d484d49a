#include "core/models/sam2/memory.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>

#include "core/models/sam2/positional_encoding.h"

namespace epipole::models::sam2 {
namespace {

constexpr int kLayers = 4;
constexpr int64_t kMemoryMlpWidth = 2048;
constexpr int64_t kTimeSlots = 7;  // The first marks the previous frame, the last a prompted one.

at::Tensor ApplyRotaryEncoding(const at::Tensor& x, const at::Tensor& rotary) {
  const at::Tensor pairs = at::view_as_complex(x.to(at::kFloat).unflatten(2, {-1, 2}));
  return at::view_as_real(pairs.mul(rotary)).flatten(2).to(x.scalar_type());
}

}  // namespace

MemoryEncoder::Fuser::Fuser(const nn::Weights& weights)
    : mix(weights["depthwise_conv"], kWidth, 7),
      norm(weights["layer_norm"], kWidth, 1e-6),
      expand(weights["pointwise_conv1"], kWidth, 4 * kWidth),
      contract(weights["pointwise_conv2"], 4 * kWidth, kWidth),
      scale(weights.ReadToDevice("scale", {kWidth})) {}

MemoryEncoder::MemoryEncoder(const nn::Weights& root) {
  const nn::Weights weights = root["memory_encoder"];
  // These rows are a few values long, so 8 bits would lose much and save nothing.
  const nn::Weights layers = weights["mask_downsampler.layers"].WithoutInt8();
  for (int i = 0, width = 1; width < kWidth; ++i, width *= 4) {
    downsamplers_.push_back({nn::Convolution(layers[i]["conv"], width, 4 * width, 3, 2),
                             nn::LayerNorm(layers[i]["layer_norm"], 4 * width, 1e-6)});
  }
  mask_projection_ =
      nn::Linear::FromPointwiseConv(weights["mask_downsampler.final_conv"], kWidth, kWidth);
  token_projection_ = nn::Linear::FromPointwiseConv(weights["feature_projection"], kWidth, kWidth);
  output_ = nn::Linear::FromPointwiseConv(weights["projection"], kWidth, kMemoryWidth);
  for (int i = 0; i < 2; ++i) fusers_.emplace_back(weights["memory_fuser.layers"][i]);
}

at::Tensor MemoryEncoder::operator()(const at::Tensor& tokens, const at::Tensor& masks) const {
  at::Tensor x = masks.mul(20).sub_(10).unsqueeze(3);
  for (const auto& [convolution, norm] : downsamplers_) x = at::gelu(norm(convolution(x)));
  x = mask_projection_.ApplyWithResidual(token_projection_(tokens), x);
  for (const Fuser& fuser : fusers_) {
    x = fuser.contract(fuser.expand(fuser.norm(fuser.mix(x)), nn::Activation::kGelu))
            .mul_(fuser.scale)
            .add_(x);
  }
  return output_(x).flatten(1, 2);
}

MemoryAttention::Attention::Attention(const nn::Weights& weights, int64_t source_width)
    : query(weights["q_proj"], kWidth, kWidth),
      key(weights["k_proj"], source_width, kWidth),
      value(weights["v_proj"], source_width, kWidth),
      output(weights["o_proj"], kWidth, kWidth) {}

MemoryAttention::Layer::Layer(const nn::Weights& weights)
    : self_norm(weights["layer_norm1"], kWidth),
      cross_norm(weights["layer_norm2"], kWidth),
      mlp_norm(weights["layer_norm3"], kWidth),
      self(weights["self_attn"], kWidth),
      cross(weights["cross_attn_image"], kMemoryWidth),
      expand(weights["linear1"], kWidth, kMemoryMlpWidth),
      contract(weights["linear2"], kMemoryMlpWidth, kWidth) {}

MemoryAttention::MemoryAttention(const nn::Weights& root, std::span<const int> crop_sides)
    : norm_(root["memory_attention.layer_norm"], kWidth),
      no_memory_(root.ReadToDevice("no_memory_embedding", {1, 1, kWidth})) {
  for (int i = 0; i < kLayers; ++i) layers_.emplace_back(root["memory_attention.layers"][i]);
  for (const int side : crop_sides) {
    const at::Tensor sine = ComputeSineEncoding(side, kWidth).mul(0.1);
    crop_positions_[sine.size(0)] = {root.MoveToDevice(sine),
                                     ComputeRotaryEncoding(side).to(no_memory_.device())};
  }
  const at::Tensor times =
      root.Read("memory_temporal_positional_encoding", {kTimeSlots, 1, 1, kMemoryWidth});
  const at::Tensor sine = ComputeSineEncoding(crop_sides.front(), kMemoryWidth);
  memory_positions_ = {
      root.MoveToDevice(at::cat({sine.add(times[kTimeSlots - 1][0]), sine.add(times[0][0])})),
      ComputeRotaryEncoding(crop_sides.front()).repeat({2, 1}).to(no_memory_.device())};
}

at::Tensor MemoryAttention::operator()(const at::Tensor& tokens, const at::Tensor& memory) const {
  const auto& [sine, rotary] = crop_positions_.at(tokens.size(1));
  const at::Tensor positioned_memory = memory.add(memory_positions_.sine);
  at::Tensor x = tokens.add(sine);
  for (const Layer& layer : layers_) {
    const at::Tensor normed = layer.self_norm(x);
    x = layer.self.output.ApplyWithResidual(
        x, nn::ComputeAttention(ApplyRotaryEncoding(layer.self.query(normed), rotary),
                                ApplyRotaryEncoding(layer.self.key(normed), rotary),
                                layer.self.value(normed), 1));
    x = layer.cross.output.ApplyWithResidual(
        x, nn::ComputeAttention(
               ApplyRotaryEncoding(layer.cross.query(layer.cross_norm(x)), rotary),
               ApplyRotaryEncoding(layer.cross.key(positioned_memory), memory_positions_.rotary),
               layer.cross.value(memory), 1));
    x = layer.contract.ApplyWithResidual(x, layer.expand(layer.mlp_norm(x), nn::Activation::kRelu));
  }
  return norm_(x);
}

}  // namespace epipole::models::sam2
