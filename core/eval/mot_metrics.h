// Pairs the ground truth of a multi-object sequence with its predictions, and scores them.
#pragma once

#include "core/datasets/results.h"
#include "core/eval/clear_mot.h"
#include "core/eval/metrics.h"

namespace epipole {

struct MotFrame {
  int64_t frame;
  GroundPoints ground_truth, predicted;
  std::vector<ClearMotAccumulator::Match> matches;  // Set by ComputeMotMetrics.
};

struct MotSequence {
  std::vector<MotFrame> frames;  // Only frames with at least one label.
  bool has_identities = true;
  double gate_m = 1;
};

// Requires `scene.labels.mot_area`.
absl::StatusOr<MotSequence> BuildMotSequence(const LabelledScene& scene, const Results& results);

inline constexpr int kHotaThresholds = 19;
inline constexpr double kHotaStep = 0.05;  // Also the first threshold.

inline constexpr double kDetectionGateM = 0.5;

// Returns the detection metrics and, if both sides have ids, the tracking metrics. Sets each
// frame's `matches`.
MetricValues ComputeMotMetrics(MotSequence& sequence);

}  // namespace epipole
