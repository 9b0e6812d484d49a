#include "core/models/mvtracktrans/bev_encoder.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/group_norm.h>
#include <ATen/ops/tensor.h>

#include "core/models/tensors.h"
#include "core/nn/layers/fused_ops.h"

namespace epipole::models::mvtracktrans {
namespace {

constexpr int64_t kGroups = 32;
constexpr int64_t kTaps = 9;
constexpr int64_t kNominalBevSide = 200;

// The bias includes the taps' regular positions. Winograd needs a multiple of 16 outputs.
nn::Filter LoadOffsetFilter(const nn::Weights& weights) {
  constexpr int64_t kOutputs = 3 * kTaps;
  constexpr int64_t kPadding = 32 - kOutputs;
  std::vector<float> base_offsets(kOutputs);
  for (int tap = 0; tap < kTaps; ++tap) {
    const int column = tap % 3 - 1;
    const int row = tap / 3 - 1;
    base_offsets[2 * tap] = static_cast<float>(column);
    base_offsets[2 * tap + 1] = static_cast<float>(row);
  }
  const at::Tensor bias = weights.Read("bias", {kOutputs});
  return {at::constant_pad_nd(weights.Read("weight", {kOutputs, kWidth, 3, 3}),
                              {0, 0, 0, 0, 0, 0, 0, kPadding}),
          at::constant_pad_nd(bias.add(at::tensor(base_offsets).to(bias.device())), {0, kPadding})};
}

nn::Linear LoadTapProjection(const nn::Weights& weights) {
  const auto [weight, bias] = nn::BatchNorm::PrepareFilter(
      {weights.Read("mix.weight", {kWidth, kWidth, 3, 3})}, weights["norm"]);
  return {weight.permute({0, 2, 3, 1}).flatten(1), bias, weights.execution()};
}

// Returns a function that samples the taps of `map` for a slice of its cells. `parameters` has each
// cell's offsets and modulation logits.
std::function<at::Tensor(const nn::Slice&)> MakeTapSampler(const at::Tensor& map,
                                                           const at::Tensor& parameters) {
  if (nn::PrefersFusedOps(map)) {
    return [=](const nn::Slice& slice) {
      return nn::SampleModulatedTaps(map, slice.first_row,
                                     parameters.narrow(0, slice.first_row, slice.row_count));
    };
  }
  const kernels::Pyramid one_level{
      1, {static_cast<int>(map.size(1))}, {static_cast<int>(map.size(2))}};
  const at::Tensor values = map.flatten(0, 2).to(at::kFloat).contiguous();
  const at::Tensor centres = ComputeCellCentres(map.size(1), map.size(2), map.device());
  return [=](const nn::Slice& slice) {
    const at::Tensor rows = parameters.narrow(0, slice.first_row, slice.row_count);
    const at::Tensor modulations = rows.narrow(1, 2 * kTaps, kTaps).contiguous().sigmoid();
    return nn::SampleDeformable(
               values, one_level, centres.narrow(0, slice.first_row, slice.row_count),
               rows.narrow(1, 0, 2 * kTaps), modulations.view({-1, kTaps, 1, 1}), /*shared=*/true)
        .to(map.scalar_type());
  };
}

}  // namespace

kernels::Pyramid MakePyramid(int rows, int columns) {
  return {kLevels, {rows, rows / 2, rows / 4}, {columns, columns / 2, columns / 4}};
}

// A bias before an instance norm would have no effect.
BevEncoder::Lift::Lift(const nn::Weights& weights, int64_t channels)
    : fuse(LoadLinearWithoutBias(weights["fuse"], 2 * channels, channels)),
      fuse_out(LoadLinearWithoutBias(weights["fuse_out"], channels, channels)),
      collapse(LoadLinearWithoutBias(weights["collapse"], kSlices * channels, channels)),
      collapse_out(weights["collapse_out"], channels, channels),
      project(weights["project"], channels, kWidth),
      norm_weight(weights.ReadToDevice("norm.weight", {kWidth})),
      norm_bias(weights.ReadToDevice("norm.bias", {kWidth})) {}

at::Tensor BevEncoder::Lift::operator()(const at::Tensor& maps, const nn::VoxelCoordinates& grid,
                                        nn::Device& device) const {
  const int64_t channels = maps.size(3);
  at::Tensor x = device.MapSlices(
      {1, grid.voxel_count(), channels}, kRowsPerTask, [&](const nn::Slice& slice) {
        const at::Tensor pooled =
            nn::PoolViews(maps, grid.Narrow(slice.first_row, slice.row_count));
        return fuse(pooled.unsqueeze(0));
      });
  x = ApplyInstanceNormRelu(x).view({1, -1, kSlices, channels});
  x = MapTokens(x, channels, device,
                [&](const at::Tensor& cells) { return collapse(fuse_out(cells).flatten(2)); });
  x = MapTokens(ApplyInstanceNormRelu(x), kWidth, device,
                [&](const at::Tensor& cells) { return project(collapse_out(cells)); });
  if (nn::PrefersFusedOps(x))
    return nn::ApplyGroupNorm(x, {kWidth / kGroups, norm_weight, norm_bias});
  return at::group_norm(x.mT().unsqueeze(3), kGroups, norm_weight, norm_bias).squeeze(3).mT();
}

BevEncoder::BevEncoder(const nn::Weights& root, const Config& config)
    : level_embeddings_(root.ReadToDevice("encoder.level_codes", {kLevels, kWidth})) {
  for (int level = 0; level < kLevels; ++level) {
    lifts_.emplace_back(root["lift"][level], kWidth << level);
  }
  for (int i = 0; i < config.encoder_layers; ++i) {
    const nn::Weights layer = root["encoder.layers"][i];
    layers_.push_back({DeformableAttention(layer.WithoutInt8()["attention"]),
                       FeedForward(layer["feed_forward"])});
  }
}

Memory BevEncoder::operator()(const nn::Tensors& levels, const nn::VoxelCoordinates& grid,
                              const kernels::Pyramid& pyramid, nn::Device& device) const {
  nn::Tensors tokens, embeddings, centres;
  int64_t first_voxel = 0;
  for (int level = 0; level < kLevels; ++level) {
    const int64_t rows = pyramid.rows[level];
    const int64_t columns = pyramid.columns[level];
    const int64_t voxels = rows * columns * kSlices;
    tokens.push_back(lifts_[level](levels[level], grid.Narrow(first_voxel, voxels), device));
    embeddings.push_back(
        ComputeSinePositions(rows, columns, kWidth, 0.5, level_embeddings_.options())
            .add(level_embeddings_[level]));
    centres.push_back(ComputeCellCentres(rows, columns, grid.device()));
    first_voxel += voxels;
  }
  const at::Tensor positions = at::cat(embeddings);
  const at::Tensor references = at::cat(centres);
  Memory memory{at::cat(tokens, 1), pyramid};
  for (const Layer& layer : layers_) {
    const Memory values = layer.attention.ProjectValues(memory, device);
    memory.tokens =
        device.MapSlices(memory.tokens.sizes().vec(), kRowsPerTask, [&](const nn::Slice& slice) {
          const auto slice_rows = [&](const at::Tensor& all) {
            return all.narrow(0, slice.first_row, slice.row_count);
          };
          const at::Tensor x = slice.SelectRows(memory.tokens);
          return layer.feed_forward(
              layer.attention(x, x.add(slice_rows(positions)), slice_rows(references), values));
        });
  }
  return memory;
}

HeatmapDecoder::Block::Block(const nn::Weights& weights)
    : offset_conv(LoadOffsetFilter(weights["steering"]), kNominalBevSide,
                  weights.WithoutInt8().execution()),
      tap_projection(LoadTapProjection(weights)),
      norm(weights["norm"], kWidth) {}

at::Tensor HeatmapDecoder::Block::operator()(const at::Tensor& map, nn::Device& device) const {
  const auto sample_taps =
      MakeTapSampler(map, offset_conv(map, device, /*relu=*/false).flatten(0, 2));
  const auto block = [&](const nn::Slice& slice) {
    const at::Tensor x = sample_taps(slice).unsqueeze(0);
    return norm.IsFolded() ? tap_projection(x, nn::Activation::kRelu)
                           : norm(tap_projection(x)).relu();
  };
  return device.MapSlices({1, map.size(1) * map.size(2), kWidth}, kRowsPerTask / 2, block)
      .view(map.sizes());
}

HeatmapDecoder::HeatmapDecoder(const nn::Weights& root) : head_(root["heatmap.head"]) {
  for (int i = 0; i < 3; ++i) blocks_.emplace_back(root["heatmap.blocks"][i]);
}

at::Tensor HeatmapDecoder::operator()(const Memory& memory, nn::Device& device) const {
  nn::Tensors maps;
  int64_t first = 0;
  for (int level = 0; level < kLevels; ++level) {
    const int64_t rows = memory.pyramid.rows[level];
    const int64_t columns = memory.pyramid.columns[level];
    maps.push_back(memory.tokens.narrow(1, first, rows * columns).unflatten(1, {rows, columns}));
    first += rows * columns;
  }
  at::Tensor x = blocks_[0](MergeLevels(maps[1], maps[2], /*align_corners=*/true), device);
  x = blocks_[1](MergeLevels(maps[0], x, /*align_corners=*/true), device);
  return head_(blocks_[2](x, device), device);
}

}  // namespace epipole::models::mvtracktrans
