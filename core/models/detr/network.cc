#include "core/models/detr/network.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include "core/models/tensors.h"

namespace epipole::models::detr {
namespace {

constexpr int64_t kBackboneWidth = 2048;
constexpr int64_t kWidth = 256;
constexpr int64_t kHiddenWidth = 2048;
constexpr int64_t kHeads = 8;
constexpr int kLayers = 6;
constexpr int64_t kQueries = 100;
constexpr int64_t kClasses = 92;
constexpr int64_t kRowsPerTask = 144;

// Returns one layer that computes all of `projections`, which share an input.
nn::Linear ConcatenateProjections(const std::vector<nn::Weights>& projections) {
  nn::Tensors weights, biases;
  for (const nn::Weights& projection : projections) {
    weights.push_back(projection.Read("weight", {kWidth, kWidth}));
    biases.push_back(projection.Read("bias", {kWidth}));
  }
  return {at::cat(weights), at::cat(biases), projections.front().execution()};
}

}  // namespace

Network::Attention::Attention(const nn::Weights& layer, const std::string& name)
    : out(layer[name]["out_proj"], kWidth, kWidth), norm(layer[name + "_layer_norm"], kWidth) {}

at::Tensor Network::Attention::operator()(const at::Tensor& x, const at::Tensor& queries,
                                          const at::Tensor& keys, const at::Tensor& values,
                                          nn::Device& device) const {
  return device.MapSlices(x.sizes().vec(), 2 * kRowsPerTask, [&](const nn::Slice& slice) {
    return norm(out.ApplyWithResidual(
        slice.SelectRows(x),
        nn::ComputeAttention(slice.SelectRows(queries), slice.SelectSamples(keys),
                             slice.SelectSamples(values), kHeads)));
  });
}

Network::SelfAttention::SelfAttention(const nn::Weights& layer)
    : query_and_key(ConcatenateProjections({layer["self_attn.q_proj"], layer["self_attn.k_proj"]})),
      value(layer["self_attn.v_proj"], kWidth, kWidth),
      attention(layer, "self_attn") {}

at::Tensor Network::SelfAttention::operator()(const at::Tensor& x, const at::Tensor& positions,
                                              nn::Device& device) const {
  const nn::Tensors projected = query_and_key(x.add(positions)).chunk(2, 2);
  return attention(x, projected[0], projected[1], value(x), device);
}

Network::FeedForward::FeedForward(const nn::Weights& layer)
    : expand(layer["fc1"], kWidth, kHiddenWidth),
      contract(layer["fc2"], kHiddenWidth, kWidth),
      norm(layer["final_layer_norm"], kWidth) {}

at::Tensor Network::FeedForward::operator()(const at::Tensor& x, nn::Device& device) const {
  return device.MapSlices(x.sizes().vec(), kRowsPerTask, [&](const nn::Slice& slice) {
    const at::Tensor rows = slice.SelectRows(x);
    return norm(contract.ApplyWithResidual(rows, expand(rows, nn::Activation::kRelu)));
  });
}

Network::Network(const nn::Weights& root)
    : backbone_(root["model.backbone.conv_encoder.model"], {{3, 4, 6, 3}, /*bottlenecks=*/true}),
      projection_({root.Read("model.input_projection.weight", {kWidth, kBackboneWidth, 1, 1}),
                   root.Read("model.input_projection.bias", {kWidth})},
                  0, root.execution()),
      queries_(root.ReadToDevice("model.query_position_embeddings.weight", {kQueries, kWidth})),
      norm_(root["model.decoder.layernorm"], kWidth),
      classes_(root.WithoutInt8()["class_labels_classifier"], kWidth, kClasses) {
  std::vector<nn::Weights> cross_keys, cross_values;
  for (int i = 0; i < kLayers; ++i) {
    const nn::Weights encoder = root["model.encoder.layers"][i];
    encoder_.push_back({SelfAttention(encoder.WithoutInt8()), FeedForward(encoder)});
    const nn::Weights decoder = root.WithoutInt8()["model.decoder.layers"][i];
    decoder_.push_back({SelfAttention(decoder),
                        {decoder["encoder_attn.q_proj"], kWidth, kWidth},
                        {decoder, "encoder_attn"},
                        FeedForward(decoder)});
    cross_keys.push_back(decoder["encoder_attn.k_proj"]);
    cross_values.push_back(decoder["encoder_attn.v_proj"]);
  }
  cross_keys_ = ConcatenateProjections(cross_keys);
  cross_values_ = ConcatenateProjections(cross_values);
  for (int i = 0; i < 3; ++i) {
    boxes_[i] = {root.WithoutInt8()["bbox_predictor.layers"][i], kWidth, i < 2 ? kWidth : 4};
  }
}

Network::Outputs Network::operator()(const at::Tensor& images, nn::Device& device) const {
  const at::Tensor map = projection_(backbone_(images, device, 3)[0], device, /*relu=*/false);
  const at::Tensor positions =
      ComputeSinePositions(map.size(1), map.size(2), kWidth, 1, map.options());
  at::Tensor cells = map.flatten(1, 2);
  for (const auto& [self_attention, feed_forward] : encoder_) {
    cells = feed_forward(self_attention(cells, positions, device), device);
  }
  const nn::Tensors keys = cross_keys_(cells.add(positions)).chunk(kLayers, 2);
  const nn::Tensors values = cross_values_(cells).chunk(kLayers, 2);
  at::Tensor x = at::zeros({images.size(0), kQueries, kWidth}, queries_.options());
  for (int i = 0; i < kLayers; ++i) {
    const auto& [query_attention, cross_query, cross_attention, feed_forward] = decoder_[i];
    x = query_attention(x, queries_, device);
    x = feed_forward(cross_attention(x, cross_query(x.add(queries_)), keys[i], values[i], device),
                     device);
  }
  x = norm_(x);
  const at::Tensor hidden = boxes_[1](boxes_[0](x, nn::Activation::kRelu), nn::Activation::kRelu);
  return {classes_(x).to(at::kFloat), boxes_[2](hidden).to(at::kFloat).sigmoid()};
}

}  // namespace epipole::models::detr
