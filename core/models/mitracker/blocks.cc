#include "core/models/mitracker/blocks.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

namespace epipole::models::mitracker {
namespace {

constexpr int64_t kEncoderHeadWidth = 64;
constexpr int64_t kRefinementHeads = 8;
constexpr double kEncoderEpsilon = 1e-6;
constexpr double kRefinementEpsilon = 1e-5;
constexpr int64_t kRowsPerTask = 430;

// Returns the linear layer with the following layer scale folded in.
nn::Linear FoldLayerScale(const nn::Weights& linear, const nn::Weights& scale, int64_t inputs,
                          int64_t outputs) {
  const at::Tensor gamma = scale.Read("gamma", {outputs});
  return {linear.Read("weight", {outputs, inputs}).mul(gamma.unsqueeze(1)),
          linear.Read("bias", {outputs}).mul(gamma), linear.execution()};
}

nn::Linear LoadPatchProjection(const nn::Weights& weights, int64_t width) {
  return {
      weights.Read("weight", {width, 3, kPatchSide, kPatchSide}).permute({0, 2, 3, 1}).flatten(1),
      weights.Read("bias", {width}), weights.execution()};
}

}  // namespace

Block::Block(const nn::Weights& weights, int64_t width, bool is_encoder, double depth)
    : heads_(is_encoder ? width / kEncoderHeadWidth : kRefinementHeads),
      drop_path_{depth, true},
      attention_norm_(weights["norm1"], width, is_encoder ? kEncoderEpsilon : kRefinementEpsilon),
      mlp_norm_(weights["norm2"], width, is_encoder ? kEncoderEpsilon : kRefinementEpsilon),
      qkv_(weights.Read("attn.qkv.weight", {3 * width, width}),
           is_encoder ? weights.Read("attn.qkv.bias", {3 * width}) : at::zeros({3 * width}),
           weights.execution()),
      projection_(is_encoder ? FoldLayerScale(weights["attn.proj"], weights["ls1"], width, width)
                             : nn::Linear(weights["attn.proj"], width, width)),
      expand_(weights["mlp.fc1"], width, 4 * width),
      contract_(is_encoder ? FoldLayerScale(weights["mlp.fc2"], weights["ls2"], 4 * width, width)
                           : nn::Linear(weights["mlp.fc2"], 4 * width, width)) {}

at::Tensor Block::operator()(const at::Tensor& tokens, nn::Device& device) const {
  const auto project = [&](const nn::Slice& slice) {
    return qkv_(attention_norm_(slice.SelectRows(tokens)));
  };
  const auto qkv =
      device.MapSlices({tokens.size(0), tokens.size(1), 3 * tokens.size(2)}, kRowsPerTask, project)
          .chunk(3, 2);
  return device.MapSlices(tokens.sizes().vec(), kRowsPerTask, [&](const nn::Slice& slice) {
    const at::Tensor x = projection_.ApplyWithResidual(
        slice.SelectRows(tokens),
        nn::ComputeAttention(slice.SelectRows(qkv[0]), slice.SelectSamples(qkv[1]),
                             slice.SelectSamples(qkv[2]), heads_),
        drop_path_);
    return contract_.ApplyWithResidual(x, expand_(mlp_norm_(x), nn::Activation::kGelu), drop_path_);
  });
}

Encoder::Encoder(const nn::Weights& backbone, const Config& config, nn::Device& device)
    : patches_(LoadPatchProjection(backbone["patch_embed.proj"].WithoutInt8(), config.width)),
      template_positions_(backbone.ReadToDevice(
          "pos_embed_z",
          {1, config.hyperparameters.template_grid * config.hyperparameters.template_grid,
           config.width})),
      search_positions_(backbone.ReadToDevice(
          "pos_embed_x", {1, config.hyperparameters.SearchTokenCount(), config.width})),
      blocks_(config.hyperparameters.encoder_blocks),
      norm_(backbone["norm"], config.width, kEncoderEpsilon) {
  const nn::Shape temporal = {1, config.TemporalTokenCount(), config.width};
  const at::Tensor tokens = backbone.Read("cls_token", temporal);
  temporal_tokens_ = backbone.MoveToDevice(tokens.add(backbone.Read("cls_pos_embed", temporal)));
  device.workers().Run(blocks_.size(), [&](size_t i) {
    const int index = static_cast<int>(i);
    blocks_[i] =
        Block::ForEncoder(backbone["blocks"][index], config.width,
                          index / std::max(1.0, config.hyperparameters.encoder_blocks - 1.0));
  });
}

at::Tensor Encoder::EmbedPatches(const at::Tensor& crops, const at::Tensor& positions) const {
  const int64_t grid = crops.size(1) / kPatchSide;
  return patches_(crops.view({-1, grid, kPatchSide, grid, kPatchSide * 3})
                      .transpose(2, 3)
                      .reshape({crops.size(0), grid * grid, -1}))
      .add(positions);
}

at::Tensor Encoder::Embed(const at::Tensor& previous_tokens, const at::Tensor& templates,
                          const at::Tensor& searches, nn::Device& device) const {
  const int64_t count =
      temporal_tokens_.size(1) + template_positions_.size(1) + search_positions_.size(1);
  return device.MapSlices(
      {searches.size(0), count, previous_tokens.size(2)}, count, [&](const nn::Slice& slice) {
        return at::cat({slice.SelectSamples(previous_tokens).add(temporal_tokens_),
                        EmbedPatches(slice.SelectSamples(templates), template_positions_),
                        EmbedPatches(slice.SelectSamples(searches), search_positions_)},
                       1);
      });
}

at::Tensor Encoder::Transform(at::Tensor tokens, nn::Device& device,
                              const ActivationHook& hook) const {
  for (size_t i = 0; i < blocks_.size(); ++i) {
    tokens = (*blocks_[i])(tokens, device);
    if (hook) hook("block" + std::to_string(i), tokens);
  }
  return norm_(tokens);
}

Tower::Tower(const nn::Weights& head, const std::string& name, int64_t inputs, int64_t outputs,
             int64_t side, int64_t first_width) {
  for (int i = 0; i < 4; ++i) {
    const int64_t width = std::max<int64_t>(32, first_width >> i) / 16 * 16;
    const nn::Weights layer = head[c10::str("conv", layers_.size() + 1, "_", name)];
    // The first layer dominates the run time; the others limit the box's precision.
    const nn::Weights convolution = layers_.empty() ? layer[0] : layer[0].WithoutInt8();
    layers_.push_back(
        nn::ParallelConv2d::CreateWithBatchNorm(convolution, layer[1], inputs, width, side));
    inputs = width;
  }
  output_ = nn::Linear::FromPointwiseConv(head["conv5_" + name].WithoutInt8(), inputs, outputs);
}

at::Tensor Tower::operator()(at::Tensor maps, nn::Device& device) const {
  for (const nn::ParallelConv2d& layer : layers_) maps = layer(maps, device);
  return output_(maps).to(at::kFloat);
}

at::Tensor ClampedSigmoid(const at::Tensor& logits) {
  return logits.sigmoid().clamp(1e-4, 1 - 1e-4);
}

BoxHead::BoxHead(const nn::Weights& head, const Config& config)
    : side_(config.hyperparameters.search_grid),
      centre_(head, "ctr", config.width, 1, side_, config.hyperparameters.tower_width),
      size_(head, "size", config.width, 2, side_, config.hyperparameters.tower_width),
      offset_(head, "offset", config.width, 2, side_, config.hyperparameters.tower_width) {}

at::Tensor BoxHead::operator()(const at::Tensor& tokens, nn::Device& device) const {
  const at::Tensor maps = tokens.unflatten(1, {side_, side_}).contiguous();
  return at::cat({ClampedSigmoid(centre_(maps, device)), ClampedSigmoid(size_(maps, device)),
                  offset_(maps, device)},
                 3);
}

}  // namespace epipole::models::mitracker
