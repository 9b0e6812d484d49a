#include "core/models/sam2/image_encoder.h"

#include <ATen/ops/upsample_bicubic2d.h>

#include "core/models/sam2/positional_encoding.h"

namespace epipole::models::sam2 {
namespace {

constexpr int64_t kHeadWidth = 96;
constexpr int64_t kPatchStride = 4;
constexpr std::array<int64_t, 4> kStageWidths = {96, 192, 384, 768};

struct BlockSpec {
  int stage;
  int64_t window;
};

// The later stages' windows span 224 pixels, about a full crop, so those blocks attend globally.
// The checkpoint's twelfth block is omitted: it holds a quarter of the backbone's weights, sees
// only a few tokens of a crop, and made no measurable difference to tracking.
constexpr BlockSpec kBlocks[] = {{0, 8}, {1, 8}, {1, 4}, {2, 4}, {2, 0}, {2, 0},
                                 {2, 0}, {2, 0}, {2, 0}, {2, 0}, {3, 0}};

// A lateral convolution followed by the decoder's own, as one.
nn::Linear FuseLateralConvolution(const nn::Weights& lateral, const nn::Weights& decoder,
                                  int64_t inputs, int64_t outputs) {
  const at::Tensor second = decoder.Read("weight", {outputs, kWidth, 1, 1}).flatten(1);
  return {second.mm(lateral.Read("weight", {kWidth, inputs, 1, 1}).flatten(1)),
          second.mv(lateral.Read("bias", {kWidth})).add(decoder.Read("bias", {outputs})),
          lateral.execution()};
}

}  // namespace

ImageEncoder::Block::Block(const nn::Weights& weights, int64_t inputs, int64_t outputs,
                           int64_t window)
    : window_(window),
      heads_(outputs / kHeadWidth),
      attention_norm_(weights["layer_norm1"], inputs, 1e-6),
      mlp_norm_(weights["layer_norm2"], outputs, 1e-6),
      qkv_(weights["attn.qkv"], inputs, 3 * outputs),
      projection_(weights["attn.proj"], outputs, outputs),
      expand_(weights["mlp.proj_in"], outputs, 4 * outputs),
      contract_(weights["mlp.proj_out"], 4 * outputs, outputs) {
  if (inputs != outputs) shortcut_.emplace(weights["proj"], inputs, outputs);
}

at::Tensor ImageEncoder::Block::operator()(const at::Tensor& image) const {
  const int64_t batch = image.size(0);
  const int64_t window = window_ == 0 ? image.size(1) : window_;
  const int64_t grid = image.size(1) / window;
  const at::Tensor normed = attention_norm_(image);
  const at::Tensor shortcut = shortcut_ ? nn::MaxPool((*shortcut_)(normed)) : image;

  const at::Tensor windows = normed.view({batch, grid, window, grid, window, -1}).transpose(2, 3);
  const auto qkv = qkv_(windows).view({batch * grid * grid, window, window, -1}).chunk(3, 3);
  const at::Tensor query = shortcut_ ? nn::MaxPool(qkv[0]) : qkv[0];
  const at::Tensor attended =
      nn::ComputeAttention(query.flatten(1, 2), qkv[1].flatten(1, 2), qkv[2].flatten(1, 2), heads_)
          .reshape({batch, grid, grid, query.size(1), query.size(2), -1})
          .transpose(2, 3)
          .reshape(shortcut.sizes());

  const at::Tensor x = projection_.ApplyWithResidual(shortcut, attended);
  return contract_.ApplyWithResidual(x, expand_(mlp_norm_(x), nn::Activation::kGelu));
}

ImageEncoder::ImageEncoder(const nn::Weights& root, std::span<const int> crop_sides)
    : patches_(root["vision_encoder.backbone.patch_embed.projection"], 3, kStageWidths[0], 7,
               kPatchStride) {
  const nn::Weights backbone = root["vision_encoder.backbone"];
  const int64_t trained = kTrainedSide / kPatchStride;
  const at::Tensor background = at::upsample_bicubic2d(
      backbone.Read("pos_embed", {1, kStageWidths[0], 7, 7}), {trained, trained}, false);
  const at::Tensor tile = backbone.Read("pos_embed_window", {1, kStageWidths[0], 8, 8});
  for (const int side : crop_sides) {
    const int64_t origin = GetCropOrigin(side) / kPatchStride;
    const int64_t size = side / kPatchStride;
    positions_[side] = root.MoveToDevice(background.narrow(2, origin, size)
                                             .narrow(3, origin, size)
                                             .add(tile.repeat({1, 1, size / 8, size / 8}))
                                             .permute({0, 2, 3, 1})
                                             .contiguous());
  }

  int index = 0;
  int64_t width = kStageWidths[0];
  for (const auto& [stage, window] : kBlocks) {
    stages_[stage].emplace_back(backbone["blocks"][index++], width, kStageWidths[stage], window);
    width = kStageWidths[stage];
  }

  const nn::Weights neck = root["vision_encoder.neck.convs"];
  laterals_ = {FuseLateralConvolution(neck[3], root["mask_decoder.conv_s0"], kStageWidths[0], 32),
               FuseLateralConvolution(neck[2], root["mask_decoder.conv_s1"], kStageWidths[1], 64),
               nn::Linear::FromPointwiseConv(neck[1], kStageWidths[2], kWidth),
               nn::Linear::FromPointwiseConv(neck[0], kStageWidths[3], kWidth)};
}

ImageFeatures ImageEncoder::operator()(const at::Tensor& crops) const {
  at::Tensor x = patches_(crops).add_(positions_.at(crops.size(1)));
  std::array<at::Tensor, 4> levels;
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    for (const Block& block : stages_[stage]) x = block(x);
    levels[stage] = laterals_[stage](x);
  }
  const at::Tensor tokens = levels[2]
                                .unflatten(2, {-1, 2})
                                .unflatten(1, {-1, 2})
                                .add(levels[3].unsqueeze(3).unsqueeze(2));
  return {tokens.flatten(1, 4), levels[1], levels[0]};
}

}  // namespace epipole::models::sam2
