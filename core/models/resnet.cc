#include "core/models/resnet.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/max_pool2d.h>

#include <string>

namespace epipole::models {
namespace {

constexpr int64_t kStemChannels = 64;
constexpr int64_t kNominalStemSide = 320;
constexpr int64_t kBandRows = 24;

nn::Filter LoadFoldedFilter(const nn::Weights& convolution, const nn::Weights& norm,
                            const nn::ConvShape& shape) {
  const nn::Filter filter{
      convolution.Read("weight", {shape.outputs, shape.inputs, shape.kernel, shape.kernel})};
  return filter.FoldBatchNorm(norm);
}

nn::ParallelConv2d LoadConvNorm(const nn::Weights& convolution, const nn::Weights& norm,
                                const nn::ConvShape& shape, int64_t side) {
  return {LoadFoldedFilter(convolution, norm, shape), side, convolution.execution(), shape.stride};
}

}  // namespace

ResNet::ResNet(const nn::Weights& weights, const Config& config) {
  constexpr nn::ConvShape kStemShape{kStemChannels, 3, 7, 2};
  const nn::Filter stem_filter = LoadFoldedFilter(weights["conv1"], weights["bn1"], kStemShape);
  if (weights.execution().UsesPackedWeights() || nn::TrainingModeGuard::IsActive()) {
    stem_.emplace(stem_filter, kNominalStemSide, weights.execution(), kStemShape.stride);
  } else {
    fused_stem_.emplace(stem_filter, weights.execution());
  }
  int64_t inputs = kStemChannels;
  for (int stage = 0; stage < std::ssize(config.blocks); ++stage) {
    const int64_t width = kStemChannels << stage;
    const int64_t outputs = config.bottlenecks ? 4 * width : width;
    const int64_t side = kNominalStemSide >> (stage + 1);
    std::vector<Block>& blocks = stages_.emplace_back(config.blocks[stage]);
    for (int i = 0; i < std::ssize(blocks); ++i, inputs = outputs) {
      const nn::Weights block = weights["layer" + std::to_string(stage + 1)][i];
      const int64_t stride = stage > 0 && i == 0 ? 2 : 1;
      std::vector<nn::ConvShape> shapes = {{width, inputs, 3, stride}, {width, width, 3, 1}};
      if (config.bottlenecks) {
        shapes = {{width, inputs, 1, 1}, {width, width, 3, stride}, {outputs, width, 1, 1}};
      }
      for (const nn::ConvShape& shape : shapes) {
        const std::string number = std::to_string(blocks[i].path.size() + 1);
        blocks[i].path.push_back(
            LoadConvNorm(block["conv" + number], block["bn" + number], shape, side));
      }
      if (inputs == outputs) continue;
      blocks[i].shortcut = LoadConvNorm(block["downsample"][0], block["downsample"][1],
                                        {outputs, inputs, 1, stride}, side);
    }
  }
}

// On the CPU in bands, so that the largest map of the network never leaves the cache.
at::Tensor ResNet::RunStem(const at::Tensor& images, nn::Device& device) const {
  const auto convolve_and_pool = [&](const at::Tensor& part) {
    if (fused_stem_) return (*fused_stem_)(part);
    return at::max_pool2d((*stem_)(part, device).permute({0, 3, 1, 2}), 3, 2, 1)
        .permute({0, 2, 3, 1});
  };
  if (!device.DividesWork()) return convolve_and_pool(images);
  const int64_t rows = (images.size(1) + 3) / 4;
  at::Tensor out =
      at::empty({images.size(0), rows, (images.size(2) + 3) / 4, kStemChannels}, images.options());
  device.workers().Run((rows + kBandRows - 1) / kBandRows, [&](size_t band) {
    // Pooled row r reads image rows 4 r - 5 to 4 r + 5.
    const int64_t first = static_cast<int64_t>(band) * kBandRows;
    const int64_t count = std::min(kBandRows, rows - first);
    const int64_t margin = std::min<int64_t>(first, 2);
    const at::Tensor part = images.slice(1, 4 * (first - margin), 4 * (first + count) + 2);
    out.narrow(1, first, count).copy_(convolve_and_pool(part).narrow(1, margin, count));
  });
  return out;
}

nn::Tensors ResNet::operator()(const at::Tensor& images, nn::Device& device,
                               int first_stage) const {
  nn::Tensors stage_outputs;
  at::Tensor x = RunStem(images, device);
  for (int stage = 0; stage < std::ssize(stages_); ++stage) {
    for (const auto& [path, shortcut] : stages_[stage]) {
      at::Tensor inner = x;
      for (size_t i = 0; i + 1 < path.size(); ++i) inner = path[i](inner, device);
      // Later stages begin with a shortcut, so a map in `stage_outputs` is never modified in place.
      x = path.back().ApplyWithResidual(shortcut ? (*shortcut)(x, device, /*relu=*/false) : x,
                                        inner, device);
    }
    if (stage >= first_stage) stage_outputs.push_back(x);
  }
  return stage_outputs;
}

}  // namespace epipole::models
