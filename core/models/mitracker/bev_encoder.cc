#include "core/models/mitracker/bev_encoder.h"

#include "core/nn/runtime/allocator.h"
#include "cuda/lift.h"

namespace epipole::models::mitracker {
namespace {

using kernels::kFeatureChannels;

constexpr int64_t kCoarsePixels = 7;  // Along a token's side.
constexpr int64_t kTokensPerTask = 170;
constexpr int64_t kMapRowsPerTask = 4;

at::Tensor MaxPoolMap(const at::Tensor& map, nn::Device& device) {
  const int64_t side = map.size(1) / 2;
  return device.MapSlices(
      {map.size(0), side, side, map.size(3)}, kMapRowsPerTask, [&](const nn::Slice& slice) {
        return nn::MaxPool(
            slice.SelectSamples(map).narrow(1, 2 * slice.first_row, 2 * slice.row_count));
      });
}

}  // namespace

// The maps that have negative values stay in float32; they are also the narrow ones.
BevEncoder::BevEncoder(const nn::Weights& root, const Config& config, nn::Device& device)
    : sizes_(config.hyperparameters),
      execution_(root.execution()),
      to_coarse_pixels_(nn::MakeBlockUpscale(root["upsample_enc.0"], config.width,
                                             sizes_.pixel_width, kCoarsePixels)),
      to_pixels_(
          nn::MakeBlockUpscale(root["upsample_enc.3"], sizes_.pixel_width, kFeatureChannels, 2)),
      pixel_norm_(root["upsample_enc.1"], sizes_.pixel_width, 1e-6),
      compress_({root.Read("bev_compressor.0.weight",
                           {kFeatureChannels, kFeatureChannels * kernels::kGridLayers, 3, 3}),
                 root.Read("bev_compressor.0.bias", {kFeatureChannels})},
                sizes_.bev_side, root.WithoutInt8().execution()),
      pointwise_(nn::Linear::FromPointwiseConv(root["bev_compressor.3"].WithoutInt8(),
                                               kFeatureChannels, kFeatureChannels)),
      heatmap_head_(root["bevhead"].WithoutInt8(), "ctr", kFeatureChannels, 1, sizes_.bev_side,
                    sizes_.tower_width),
      input_conv_(nn::ParallelConv2d::CreateWithBatchNorm(root["resblock.conv.0"].WithoutInt8(),
                                                          root["resblock.conv.1"], kFeatureChannels,
                                                          config.BevWidth(), sizes_.bev_side)),
      empty_features_(root.ReadToDevice("bev_compressor.3.bias", {kFeatureChannels})) {
  const int64_t width = config.BevWidth();
  device.workers().Run(residual_.size(), [&](size_t index) {
    const int i = static_cast<int>(index);
    const nn::Weights block = root["resblock.blocks"][i / 2];
    residual_[i] = nn::ParallelConv2d::CreateWithBatchNorm(
        block[i % 2 * 3], block[i % 2 * 3 + 1], width, width, sizes_.bev_side >> (i / 2));
  });
  if (config.IsPaper()) projection_.emplace(root["bev_projection"], width, config.width);
}

at::Tensor BevEncoder::ComputePixelFeatures(const at::Tensor& tokens, nn::Device& device) const {
  const nn::Shape shape = {tokens.size(0), tokens.size(1),
                           kPatchSide * kPatchSide * kFeatureChannels};
  return device.MapSlices(shape, kTokensPerTask, [&](const nn::Slice& slice) {
    const at::Tensor coarse =
        to_coarse_pixels_(slice.SelectRows(tokens)).unflatten(2, {-1, sizes_.pixel_width});
    return to_pixels_(nn::ApplyActivation(pixel_norm_(coarse), nn::Activation::kGelu),
                      nn::Activation::kRelu)
        .flatten(2);
  });
}

at::Tensor BevEncoder::CompressVolume(const at::Tensor& volume, nn::Device& device) const {
  const at::Tensor x =
      compress_(nn::MoveToDevice(volume, execution_), device, /*relu=*/false).to(at::kFloat);
  const at::Tensor centred = x.sub(x.mean({1, 2}, true));
  const at::Tensor normed = centred.mul(centred.square().mean({1, 2}, true).add(1e-5).rsqrt());
  return pointwise_(nn::MoveToDevice(normed.relu(), execution_));
}

at::Tensor BevEncoder::ComputeHeatmap(const at::Tensor& features, nn::Device& device) const {
  return ClampedSigmoid(heatmap_head_(features, device)).squeeze(3);
}

at::Tensor BevEncoder::RunResidualBlocks(const at::Tensor& features, nn::Device& device) const {
  at::Tensor x = input_conv_(features, device);
  for (size_t i = 0; i < residual_.size(); i += 2) {
    x = residual_[i + 1]->ApplyWithResidual(x, (*residual_[i])(x, device), device);
    x = MaxPoolMap(x, device);
  }
  return x;
}

at::Tensor BevEncoder::ProjectToken(const at::Tensor& mean) const {
  const at::Tensor token = nn::MoveToDevice(mean, execution_);
  return projection_ ? (*projection_)(token) : token;
}

at::Tensor BevEncoder::ComputeToken(const at::Tensor& features, nn::Device& device,
                                    const ActivationHook& hook) const {
  if (device.DividesWork()) nn::TrimHeap();
  const at::Tensor encoded = RunResidualBlocks(features, device);
  if (hook) hook("resblock", encoded);
  return ProjectToken(encoded.mean({1, 2}, false, at::kFloat));
}

// For a constant input only the two outer rings of the output differ from its interior, so a small
// map suffices, with its interior weighted by the number of cells that it represents.
at::Tensor BevEncoder::ComputeEmptyToken(nn::Device& device) const {
  const int64_t cells = sizes_.bev_side / 4;
  const at::Tensor encoded =
      RunResidualBlocks(empty_features_.expand({1, 24, 24, kFeatureChannels}).contiguous(), device)
          .to(at::kFloat);
  const auto average_rows = [&](const at::Tensor& x) {
    return x.sum(1).add(x.select(1, 2), cells - x.size(1)).div(cells);
  };
  return ProjectToken(average_rows(average_rows(encoded)));
}

}  // namespace epipole::models::mitracker
