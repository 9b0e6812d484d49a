#pragma once

#include <optional>
#include <vector>

#include "core/models/mitracker/bev_encoder.h"

namespace epipole::models::mitracker {

// MITracker, from crops to maps. Tensors are on the device, and their first axis is the view.
class Network {
 public:
  struct Inputs {
    at::Tensor templates, searches;  // side x side x RGB, normalised.
    at::Tensor previous_tokens;      // The last step's temporal tokens.
    // With cameras, the views are fused. With a BEV token for each, they are refined by it. With
    // neither, the encoder's tokens go straight to a head.
    at::Tensor cameras;  // Bytes of kernels::VoxelCamera.
    at::Tensor bev_tokens;
    bool return_bev_heatmap = false;
    // For training: the view count of each target. Empty if all views are of one target.
    std::vector<int64_t> group_sizes;
    bool return_unrefined = false;
  };
  struct Outputs {
    at::Tensor maps;  // side x side x kernels::MapCell
    at::Tensor unrefined_maps, unrefined_visibility;
    at::Tensor temporal_tokens;
    at::Tensor visibility;  // A logit. Set in the paper's configuration only.
    // Set for fused views only, with one for each target.
    at::Tensor bev_token, bev_heatmap;
  };

  Network(const nn::Weights& root, const Config& config, nn::Device& device);

  Outputs operator()(const Inputs& inputs, nn::Device& device,
                     const ActivationHook& hook = {}) const;
  at::Tensor ComputeEmptyBevToken(nn::Device& device) const {
    return bev_encoder_->ComputeEmptyToken(device);
  }

 private:
  void FuseViews(const at::Tensor& search_tokens, const Inputs& inputs, Outputs& outputs,
                 nn::Device& device, const ActivationHook& hook) const;
  at::Tensor PredictVisibility(const at::Tensor& summary, const at::Tensor& maps) const;

  Config config_;
  nn::ExecutionOptions execution_;
  Encoder encoder_;
  BoxHead head_;
  std::optional<BevEncoder> bev_encoder_;
  std::vector<Block> refinement_;
  std::optional<BoxHead> unrefined_head_;
  std::optional<nn::Linear> visibility_;
};

}  // namespace epipole::models::mitracker
