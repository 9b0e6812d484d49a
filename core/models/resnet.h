#pragma once

#include <optional>
#include <vector>

#include "core/nn/layers/fused_stem.h"
#include "core/nn/layers/parallel_conv2d.h"

namespace epipole::models {

// A ResNet without its classifier, under the names that timm and torchvision give its weights.
class ResNet {
 public:
  struct Config {
    std::vector<int> blocks;  // In each stage.
    bool bottlenecks;
  };
  ResNet(const nn::Weights& weights, const Config& config);

  // Returns the channels-last maps from `first_stage` on. `images` is normalised.
  nn::Tensors operator()(const at::Tensor& images, nn::Device& device, int first_stage) const;

 private:
  struct Block {
    std::vector<nn::ParallelConv2d> path;
    std::optional<nn::ParallelConv2d> shortcut;
  };

  at::Tensor RunStem(const at::Tensor& images, nn::Device& device) const;

  std::optional<nn::ParallelConv2d> stem_;  // Exactly one of `stem_` and `fused_stem_` is set.
  std::optional<nn::FusedStem> fused_stem_;
  std::vector<std::vector<Block>> stages_;
};

}  // namespace epipole::models
