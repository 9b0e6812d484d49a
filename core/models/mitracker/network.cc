#include "core/models/mitracker/network.h"

#include <ATen/ops/cat.h>

#include "core/nn/layers/lift.h"

namespace epipole::models::mitracker {
namespace {

// Calls `stage` on as many views at a time as the device has memory for.
template <typename Stage>
at::Tensor MapViewBatches(int64_t views, const nn::Device& device, const Stage& stage) {
  // In training, a batch norm needs them all.
  const int64_t batch_size = nn::TrainingModeGuard::IsActive() ? views : device.max_batch();
  nn::Tensors parts;
  for (int64_t first = 0; first < views; first += batch_size) {
    parts.push_back(stage(nn::Slice{first, std::min(batch_size, views - first)}));
  }
  return parts.size() == 1 ? parts[0] : at::cat(parts);
}

// Returns views x 1 x width. `tokens` holds one token in total, one per view or one per group.
at::Tensor BroadcastToViews(const at::Tensor& tokens, const nn::Shape& group_sizes, int64_t views) {
  if (group_sizes.empty()) return tokens.unsqueeze(1).expand({views, 1, -1});
  nn::Tensors parts;
  for (int64_t i = 0; i < std::ssize(group_sizes); ++i)
    parts.push_back(tokens[i].expand({group_sizes[i], 1, -1}));
  return at::cat(parts);
}

at::Tensor CallHook(const ActivationHook& hook, std::string_view name, at::Tensor tensor) {
  if (hook) hook(name, tensor);
  return tensor;
}

}  // namespace

Network::Network(const nn::Weights& root, const Config& config, nn::Device& device)
    : config_(config),
      execution_(root.execution()),
      encoder_(root["backbone"], config, device),
      head_(root["box_head"], config) {
  if (!config.HasBevEncoder()) return;
  bev_encoder_.emplace(root, config, device);
  for (int i = 0; i < config.hyperparameters.refinement_blocks; ++i) {
    refinement_.push_back(Block::ForRefinement(root["transformer_block"][i], config.width));
  }
  if (!config.IsPaper()) return;
  unrefined_head_.emplace(root["unrefined_head"], config);
  visibility_.emplace(root["visibility"].WithoutInt8(), config.width + 1, 1);
}

void Network::FuseViews(const at::Tensor& search_tokens, const Inputs& inputs, Outputs& outputs,
                        nn::Device& device, const ActivationHook& hook) const {
  const auto compute_features = [&](const nn::Slice& views) {
    return bev_encoder_->ComputePixelFeatures(views.SelectSamples(search_tokens), device);
  };
  const auto lift = [&] {
    const at::Tensor all =
        CallHook(hook, "feat2d", MapViewBatches(search_tokens.size(0), device, compute_features));
    const nn::Shape group_sizes =
        inputs.group_sizes.empty() ? nn::Shape{all.size(0)} : inputs.group_sizes;
    const nn::Tensors cameras = inputs.cameras.split_with_sizes(group_sizes);
    nn::Tensors volumes;
    for (const at::Tensor& group : all.split_with_sizes(group_sizes)) {
      volumes.push_back(nn::LiftFeatures(cameras[volumes.size()], group, device,
                                         config_.hyperparameters.bev_side));
    }
    return volumes.size() == 1 ? volumes[0] : at::cat(volumes);
  };
  const at::Tensor volume = lift();
  const at::Tensor features = CallHook(
      hook, "bev_feat", bev_encoder_->CompressVolume(CallHook(hook, "fused", volume), device));
  if (inputs.return_bev_heatmap)
    outputs.bev_heatmap = bev_encoder_->ComputeHeatmap(features, device);
  if (config_.FusesViews()) outputs.bev_token = bev_encoder_->ComputeToken(features, device, hook);
}

// The best score is a second input: the summary token alone needs many thousands of training steps.
at::Tensor Network::PredictVisibility(const at::Tensor& summary, const at::Tensor& maps) const {
  const at::Tensor best = maps.detach().select(3, 0).amax({1, 2}).logit().view({-1, 1, 1});
  return (*visibility_)(at::cat({summary, best.to(summary.options())}, 2)).flatten();
}

Network::Outputs Network::operator()(const Inputs& inputs, nn::Device& device,
                                     const ActivationHook& hook) const {
  const int64_t count = inputs.searches.size(0);
  const at::Tensor tokens = MapViewBatches(count, device, [&](const nn::Slice& views) {
    const auto move_to_device = [&](const at::Tensor& x) {
      return nn::MoveToDevice(views.SelectSamples(x), execution_);
    };
    const at::Tensor embedded =
        encoder_.Embed(move_to_device(inputs.previous_tokens), move_to_device(inputs.templates),
                       move_to_device(inputs.searches), device);
    return encoder_.Transform(CallHook(hook, "embedded", embedded), device, hook);
  });
  const int64_t cells = config_.hyperparameters.SearchTokenCount();
  const at::Tensor search = CallHook(hook, "tokens", tokens).narrow(1, -cells, cells);
  at::Tensor summary = tokens.narrow(1, 0, 1);
  at::Tensor gated = CallHook(hook, "gated", search.mul(search.mul(summary).sum(2, true)));

  Outputs outputs{.temporal_tokens = tokens.narrow(1, 0, config_.TemporalTokenCount())};
  if (inputs.cameras.defined()) FuseViews(search, inputs, outputs, device, hook);
  const at::Tensor& bev_input = inputs.cameras.defined() ? outputs.bev_token : inputs.bev_tokens;
  if (bev_input.defined()) {
    if (inputs.return_unrefined) {
      outputs.unrefined_maps = (*unrefined_head_)(gated, device);
      outputs.unrefined_visibility = PredictVisibility(summary, outputs.unrefined_maps);
    }
    const at::Tensor first =
        BroadcastToViews(nn::MoveToDevice(bev_input, execution_), inputs.group_sizes, count);
    const at::Tensor refined = MapViewBatches(count, device, [&](const nn::Slice& views) {
      at::Tensor x = at::cat({views.SelectSamples(first), views.SelectSamples(gated)}, 1);
      for (size_t i = 0; i < refinement_.size(); ++i) {
        x = CallHook(hook, "refine" + std::to_string(i), refinement_[i](x, device));
      }
      return x;
    });
    summary = summary.add(refined.narrow(1, 0, 1));
    gated = refined.narrow(1, 1, cells);
  }
  const BoxHead& head = !bev_input.defined() && unrefined_head_ ? *unrefined_head_ : head_;
  outputs.maps = MapViewBatches(count, device, [&](const nn::Slice& views) {
    return head(views.SelectSamples(gated), device);
  });
  if (visibility_) outputs.visibility = PredictVisibility(summary, outputs.maps);
  return outputs;
}

}  // namespace epipole::models::mitracker
