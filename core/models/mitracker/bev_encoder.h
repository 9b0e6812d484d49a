#pragma once

#include <optional>

#include "core/models/mitracker/blocks.h"

namespace epipole::models::mitracker {

// Multi-view fusion: pixel features, their lifted volume, and the BEV heatmap and token.
class BevEncoder {
 public:
  BevEncoder(const nn::Weights& root, const Config& config, nn::Device& device);

  // From search tokens to features in the order of kernels::FeatureIndex.
  at::Tensor ComputePixelFeatures(const at::Tensor& tokens, nn::Device& device) const;
  // From lifted volumes to batch x side x side x 32.
  at::Tensor CompressVolume(const at::Tensor& volume, nn::Device& device) const;
  // `features` is the output of CompressVolume.
  at::Tensor ComputeHeatmap(const at::Tensor& features, nn::Device& device) const;
  at::Tensor ComputeToken(const at::Tensor& features, nn::Device& device,
                          const ActivationHook& hook = {}) const;

  // The token of a volume that no view sees: 1 x width.
  at::Tensor ComputeEmptyToken(nn::Device& device) const;

 private:
  at::Tensor RunResidualBlocks(const at::Tensor& features, nn::Device& device) const;
  at::Tensor ProjectToken(const at::Tensor& mean) const;

  Hyperparameters sizes_;
  nn::ExecutionOptions execution_;
  nn::Linear to_coarse_pixels_, to_pixels_;
  nn::LayerNorm pixel_norm_;
  nn::ParallelConv2d compress_;
  nn::Linear pointwise_;
  Tower heatmap_head_;
  nn::ParallelConv2d input_conv_;
  std::array<std::optional<nn::ParallelConv2d>, 4> residual_;
  std::optional<nn::Linear> projection_;
  at::Tensor empty_features_;
};

}  // namespace epipole::models::mitracker
