#include "core/models/mvtracktrans/blocks.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/max_pool2d.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/upsample_bilinear2d.h>
#include <ATen/ops/zeros.h>

#include "core/nn/layers/fused_ops.h"
#include "core/nn/layers/sampling.h"

namespace epipole::models::mvtracktrans {
namespace {

constexpr int64_t kFeedForwardWidth = 512;
constexpr nn::DropoutSpec kDropout{1};
constexpr int64_t kSamples = kHeads * kLevels * kPoints;
constexpr int64_t kNominalMapSide = 240;

}  // namespace

nn::Linear LoadLinearWithoutBias(const nn::Weights& weights, int64_t inputs, int64_t outputs) {
  return {weights.Read("weight", {outputs, inputs}), at::zeros({outputs}), weights.execution()};
}

at::Tensor MapTokens(const at::Tensor& tokens, int64_t outputs, nn::Device& device,
                     const std::function<at::Tensor(const at::Tensor&)>& function) {
  return device.MapSlices(
      {tokens.size(0), tokens.size(1), outputs}, 2 * kRowsPerTask,
      [&](const nn::Slice& slice) { return function(slice.SelectRows(tokens)); });
}

at::Tensor ApplyInstanceNormRelu(const at::Tensor& samples) {
  if (nn::PrefersFusedOps(samples)) return nn::ApplyGroupNorm(samples, {.relu = true});
  nn::Tensors parts;
  for (const at::Tensor& sample : samples.unbind()) {
    // Unlike LibTorch's instance norm, its batch norm takes channels-last values as they are.
    parts.push_back(at::batch_norm(sample.reshape({-1, sample.size(-1)}), {}, {}, {}, {},
                                   /*training=*/true, 0, 1e-5, /*cudnn_enabled=*/false)
                        .relu_());
  }
  return (parts.size() == 1 ? parts[0] : at::stack(parts)).view(samples.sizes());
}

at::Tensor MergeLevels(const at::Tensor& fine, const at::Tensor& coarse, bool align_corners) {
  if (nn::PrefersFusedOps(fine)) return nn::AddUpsampled(fine, coarse, align_corners);
  return fine.add(at::upsample_bilinear2d(coarse.permute({0, 3, 1, 2}),
                                          {fine.size(1), fine.size(2)}, align_corners)
                      .permute({0, 2, 3, 1}));
}

at::Tensor ComputeCellCentres(int64_t rows, int64_t columns, at::Device device) {
  const auto compute_axis = [&](int64_t cells) {
    return at::arange(cells, at::TensorOptions(at::kFloat).device(device)).add(0.5).div(cells);
  };
  return at::stack({compute_axis(columns).expand({rows, -1}),
                    compute_axis(rows).unsqueeze(1).expand({-1, columns})},
                   2)
      .flatten(0, 1);
}

Peaks::Peaks(const at::Tensor& logits, int64_t max_count) {
  const at::Tensor maxima = logits.sigmoid().mul(logits.eq(at::max_pool2d(logits, 3, 1, 1)));
  std::tie(scores, cells) = maxima.flatten(1).topk(std::min(max_count, maxima[0].numel()));
}

HeatmapHead::HeatmapHead(const nn::Weights& weights)
    : conv_({weights.Read("mix.weight", {kWidth, kWidth, 3, 3})}, kNominalMapSide,
            weights.execution()),
      // In bf16, neighbours would tie for a peak.
      logit_(weights.WithFloat32()["logit"], kWidth, 1) {}

at::Tensor HeatmapHead::operator()(const at::Tensor& maps, nn::Device& device) const {
  const at::Tensor mixed = ApplyInstanceNormRelu(conv_(maps, device, /*relu=*/false));
  return MapTokens(mixed.flatten(1, 2), 1, device,
                   [&](const at::Tensor& x) { return logit_(x.to(at::kFloat)); })
      .view(maps.sizes().slice(0, 3));
}

FeedForward::FeedForward(const nn::Weights& weights)
    : expand_(weights["widen"], kWidth, kFeedForwardWidth),
      contract_(weights["narrow"], kFeedForwardWidth, kWidth),
      norm_(weights["norm"], kWidth) {}

at::Tensor FeedForward::operator()(const at::Tensor& x) const {
  return norm_(contract_.ApplyWithResidual(x, expand_(x, nn::Activation::kRelu), kDropout));
}

// The bias is finite and the padding is zeroed, so the output is finite even with no valid token.
TokenMask::TokenMask(const at::Tensor& valid_mask, at::ScalarType type)
    : token_factors(valid_mask.to(type).view({1, -1, 1})),
      attention_bias(token_factors.sub(1).mul(1e4).view({1, 1, 1, -1})) {}

// A bias on the keys would not change the attention weights.
Attention::Attention(const nn::Weights& weights)
    : query_(weights["query"], kWidth, kWidth),
      key_(LoadLinearWithoutBias(weights["key"], kWidth, kWidth)),
      value_(weights["value"], kWidth, kWidth),
      out_(weights["out"], kWidth, kWidth),
      norm_(weights["norm"], kWidth) {}

at::Tensor Attention::operator()(const at::Tensor& x, const at::Tensor& source,
                                 const TokenMask& source_mask) const {
  const auto split = [](const at::Tensor& y) {
    return y.unflatten(2, {kHeads, -1}).transpose(1, 2);
  };
  const at::Tensor masked_source = source.mul(source_mask.token_factors);
  const at::Tensor mixed =
      at::scaled_dot_product_attention(split(query_(x)), split(key_(masked_source)),
                                       split(value_(masked_source)), source_mask.attention_bias);
  return norm_(out_.ApplyWithResidual(x, mixed.transpose(1, 2).flatten(2), kDropout));
}

DeformableAttention::DeformableAttention(const nn::Weights& weights)
    : offsets_(weights["offsets"], kWidth, 2 * kSamples),
      weights_(weights["weights"], kWidth, kSamples),
      value_(weights["value"], kWidth, kWidth),
      out_(weights["out"], kWidth, kWidth),
      norm_(weights["norm"], kWidth) {}

Memory DeformableAttention::ProjectValues(const Memory& memory, nn::Device& device) const {
  const auto map = [&](const at::Tensor& x) { return value_(x); };
  return {MapTokens(memory.tokens, kWidth, device, map), memory.pyramid};
}

at::Tensor DeformableAttention::operator()(const at::Tensor& x, const at::Tensor& queries,
                                           const at::Tensor& references,
                                           const Memory& values) const {
  const at::Tensor offsets = offsets_(queries);
  const at::Tensor logits = weights_(queries);
  at::Tensor samples;
  if (nn::PrefersFusedOps(x)) {
    samples = nn::SampleWithSoftmax(values.tokens[0], values.pyramid, references, offsets, logits);
  } else {
    // Along so short a last axis, LibTorch's softmax is not vectorised.
    const at::Tensor weights = logits.view({-1, kLevels * kPoints}).t().softmax(0).t();
    samples = nn::SampleDeformable(values.tokens[0], values.pyramid, references, offsets,
                                   weights.reshape({-1, kHeads, kLevels, kPoints}));
  }
  return norm_(out_.ApplyWithResidual(x, samples.unsqueeze(0).to(x.scalar_type()), kDropout));
}

}  // namespace epipole::models::mvtracktrans
