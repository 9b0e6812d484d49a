#include "core/models/mvtracktrans/network.h"

#include <ATen/ops/full.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/zeros.h>

#include "core/nn/layers/sampling.h"

namespace epipole::models::mvtracktrans {
namespace {

constexpr int64_t kMergedWidth = 256;
constexpr int64_t kKeysPerView = 200;
constexpr double kMinKeyScore = 0.4;

}  // namespace

ViewEncoder::ViewEncoder(const nn::Weights& root)
    : backbone_(root["backbone"], {{2, 2, 2}, /*bottlenecks=*/false}), head_(root["view.head"]) {
  // The view branch's projections are linear and commute with upsampling, so they are multiplied in
  // advance, which takes a twentieth of the work.
  at::Tensor composed = root.Read("view.out.weight", {kWidth, kMergedWidth});
  const auto project = [&](const at::Tensor& matrix) {
    projections_.emplace_back(nn::Filter{matrix.unsqueeze(2).unsqueeze(3)}, 0, root.execution());
  };
  for (int level = 0; level + 1 < kLevels; ++level) {
    const int64_t level_width = kWidth << level;
    const at::Tensor merged = composed.mm(
        root["view.merge"][level].Read("weight", {kMergedWidth, level_width + kMergedWidth}));
    project(merged.slice(1, 0, level_width));
    composed = merged.slice(1, level_width);
  }
  project(composed);
}

ViewEncoder::Outputs ViewEncoder::operator()(const at::Tensor& images, nn::Device& device) const {
  Outputs out{backbone_(images, device, 0)};
  at::Tensor features;
  for (int level = kLevels - 1; level >= 0; --level) {
    at::Tensor projected = projections_[level](out.levels[level], device, /*relu=*/false);
    features =
        features.defined() ? MergeLevels(projected, features, /*align_corners=*/false) : projected;
  }
  out.logits = head_(features, device);
  const Peaks peaks(out.logits, kKeysPerView);
  out.keys = features.flatten(1, 2).gather(1, peaks.cells.unsqueeze(2).expand({-1, -1, kWidth}));
  out.key_mask = peaks.scores.gt(kMinKeyScore).to(at::kFloat);
  out.features = features;
  return out;
}

at::Tensor SampleTrackFeatures(const Memory& memory, const at::Tensor& points) {
  return nn::SampleDeformable(
      memory.tokens[0], memory.pyramid, points,
      at::zeros({points.size(0), 1, kLevels, 1, 2}, points.options()),
      at::full({points.size(0), 1, kLevels, 1}, 1.0 / kLevels, points.options()));
}

OffsetDecoder::OffsetDecoder(const nn::Weights& root, const Config& config)
    : to_query_(root["tracks.query"]),
      hidden_(root["tracks.hidden"], kWidth, kWidth),
      offset_(root["tracks.offset"], kWidth, 2) {
  for (int i = 0; i < config.interaction_layers; ++i) {
    const nn::Weights layer = root["tracks.interactions"][i];
    interactions_.push_back({Attention(layer["attention"]), FeedForward(layer["feed_forward"])});
  }
  for (int i = 0; i < config.decoder_layers; ++i) {
    const nn::Weights layer = root["tracks.layers"][i];
    layers_.push_back({Attention(layer["self_attention"]), DeformableAttention(layer["attention"]),
                       FeedForward(layer["feed_forward"])});
  }
}

at::Tensor OffsetDecoder::operator()(const TrackTensors& tracks, const at::Tensor& keys,
                                     const at::Tensor& key_mask, const Memory& memory,
                                     nn::Device& device) const {
  at::Tensor x = to_query_(tracks.features.unsqueeze(0).to(keys.scalar_type()));
  const TokenMask view_mask(key_mask, x.scalar_type());
  const TokenMask track_mask(tracks.valid_mask, x.scalar_type());
  for (const auto& [view_attention, feed_forward] : interactions_) {
    x = feed_forward(view_attention(x, keys.view({1, -1, kWidth}), view_mask));
  }
  for (const auto& [self_attention, attention, feed_forward] : layers_) {
    x = self_attention(x, x, track_mask);
    x = feed_forward(attention(x, x, tracks.points, attention.ProjectValues(memory, device)));
  }
  return offset_(at::silu(hidden_(x)))[0].to(at::kFloat);
}

}  // namespace epipole::models::mvtracktrans
