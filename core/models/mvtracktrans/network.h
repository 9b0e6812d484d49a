#pragma once

#include <array>
#include <vector>

#include "core/models/mvtracktrans/bev_encoder.h"
#include "core/models/mvtracktrans/blocks.h"
#include "core/models/resnet.h"

namespace epipole::models::mvtracktrans {

// Encodes each image independently.
class ViewEncoder {
 public:
  explicit ViewEncoder(const nn::Weights& root);

  // The first axis of each is the view.
  struct Outputs {
    nn::Tensors levels;   // The backbone's maps.
    at::Tensor logits;    // Person heatmap, at a quarter of the image's size.
    at::Tensor keys;      // The view features at the heatmap's highest peaks.
    at::Tensor key_mask;  // 1 where such a peak is likely a person.
    at::Tensor features;  // The view features at every cell.
  };
  Outputs operator()(const at::Tensor& images, nn::Device& device) const;

 private:
  ResNet backbone_;
  std::vector<nn::ParallelConv2d> projections_;  // From each level straight to the view features.
  HeatmapHead head_;
};

// Returns the mean over the levels at `points` (count x 2, as fractions of the area). The next step
// needs nothing else from `memory`.
at::Tensor SampleTrackFeatures(const Memory& memory, const at::Tensor& points);

struct TrackTensors {
  at::Tensor points;      // Previous positions.
  at::Tensor features;    // Sampled from the previous step's BEV tokens.
  at::Tensor valid_mask;  // 0 for padding.
};

// Predicts each track's displacement.
class OffsetDecoder {
 public:
  OffsetDecoder(const nn::Weights& root, const Config& config);

  // Returns count x 2: the previous position minus the current one, as fractions of the area.
  // `keys` and `key_mask` are outputs of ViewEncoder.
  at::Tensor operator()(const TrackTensors& tracks, const at::Tensor& keys,
                        const at::Tensor& key_mask, const Memory& memory, nn::Device& device) const;

 private:
  struct Interaction {
    Attention view_attention;
    FeedForward feed_forward;
  };
  struct Layer {
    Attention self_attention;
    DeformableAttention bev_attention;
    FeedForward feed_forward;
  };

  FeedForward to_query_;
  std::vector<Interaction> interactions_;
  std::vector<Layer> layers_;
  nn::Linear hidden_, offset_;
};

// The stages, in the order that they run. See docs/mvtracktrans.md.
struct Network {
  explicit Network(const nn::Weights& root, const Config& config = {})
      : views(root), bev(root, config), heatmap(root), offsets(root.WithoutInt8(), config) {}

  ViewEncoder views;
  BevEncoder bev;
  HeatmapDecoder heatmap;
  OffsetDecoder offsets;
};

}  // namespace epipole::models::mvtracktrans
