#pragma once

#include <vector>

#include "core/models/mvtracktrans/blocks.h"
#include "core/nn/layers/sampling.h"

namespace epipole::models::mvtracktrans {

kernels::Pyramid MakePyramid(int rows, int columns);

// Encodes the views' feature maps into BEV tokens.
class BevEncoder {
 public:
  BevEncoder(const nn::Weights& root, const Config& config);

  // The voxels of `grid` are ordered by token, then by slice.
  Memory operator()(const nn::Tensors& levels, const nn::VoxelCoordinates& grid,
                    const kernels::Pyramid& pyramid, nn::Device& device) const;

 private:
  // Fuses the cameras, and collapses the heights.
  struct Lift {
    Lift(const nn::Weights& weights, int64_t channels);
    at::Tensor operator()(const at::Tensor& maps, const nn::VoxelCoordinates& grid,
                          nn::Device& device) const;

    nn::Linear fuse, fuse_out, collapse, collapse_out, project;
    at::Tensor norm_weight, norm_bias;
  };
  struct Layer {
    DeformableAttention attention;
    FeedForward feed_forward;
  };

  std::vector<Lift> lifts_;
  at::Tensor level_embeddings_;
  std::vector<Layer> layers_;
};

// Decodes BEV tokens into 1 x rows x columns occupancy logits.
class HeatmapDecoder {
 public:
  explicit HeatmapDecoder(const nn::Weights& root);
  at::Tensor operator()(const Memory& memory, nn::Device& device) const;

 private:
  // A modulated deformable convolution, a batch norm and a ReLU.
  struct Block {
    explicit Block(const nn::Weights& weights);
    at::Tensor operator()(const at::Tensor& map, nn::Device& device) const;

    nn::ParallelConv2d offset_conv;  // Each tap's x and y, and then their modulations.
    nn::Linear tap_projection;
    nn::BatchNorm norm;
  };

  std::vector<Block> blocks_;
  HeatmapHead head_;
};

}  // namespace epipole::models::mvtracktrans
