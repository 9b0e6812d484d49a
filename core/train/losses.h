// The loss terms, and the total losses of MITracker (SOT) and MVTrackTrans (MOT).
#pragma once

#include <ATen/core/Tensor.h>

#include "core/train/task.h"

namespace epipole::train {

// CenterNet's focal loss against a heatmap whose peaks are exactly 1, divided by the peak count. If
// `loss_mask` is defined, only cells where it is 1 contribute.
at::Tensor ComputeFocalLoss(const at::Tensor& probabilities, const at::Tensor& ground_truth,
                            const at::Tensor& loss_mask = {});

// IoU and generalised IoU of boxes whose last axis is left, top, right and bottom.
struct Overlaps {
  Overlaps(const at::Tensor& a, const at::Tensor& b);
  at::Tensor iou, giou;
};

// exp(-log_variance) x loss + log_variance
at::Tensor WeightByUncertainty(const at::Tensor& loss, const at::Tensor& log_variance);

// Sets the float32 `map` to its maximum with a Gaussian that is 1 at (`column`, `row`).
void DrawGaussian(const at::Tensor& map, int64_t column, int64_t row, double sigma, int64_t radius);

// Returns a box's heatmap radius in cells, by CornerNet's rule for an IoU of 0.7.
int64_t ComputeCornerNetRadius(double width, double height);

// Returns the "score", "giou" and "l1" losses of `maps` (views x grid x grid x kernels::MapCell)
// for one frame, and the "iou" at the peak. Occluded views contribute to "score" only.
NamedTensors ComputeBoxLosses(const at::Tensor& maps, const at::Tensor& scores,
                              const at::Tensor& boxes, const at::Tensor& visible, bool at_peak);

// Implements Stage::compute_losses for a batch from LoadSotBatch.
NamedTensors ComputeSotBatchLosses(const SotOptions& options, const nn::Weights& weights,
                                   const NamedTensors& batch, nn::Device& device);

// Trained with the network, but not written to its weight file.
inline constexpr const char* kBevLogVariance = "loss.ground_log_variance";
inline constexpr const char* kOffsetLogVariance = "loss.offset_log_variance";

struct MotPrediction {
  at::Tensor bev_logits, view_logits;
  at::Tensor offsets;  // Undefined without an earlier frame.
};

// Returns kLoss and its terms for a batch from LoadMotBatch.
NamedTensors ComputeMotLosses(const MotPrediction& predicted, const NamedTensors& batch,
                              const nn::Weights& weights);

// Implements Stage::compute_losses. Outside training it adds the detection accuracy, "moda".
NamedTensors ComputeMotBatchLosses(const MotOptions& options, const nn::Weights& weights,
                                   const NamedTensors& batch, nn::Device& device);

}  // namespace epipole::train
