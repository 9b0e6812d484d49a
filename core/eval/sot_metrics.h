// Pairs the ground truth of a single-object sequence with its predictions, and scores them.
#pragma once

#include <span>

#include "core/datasets/results.h"
#include "core/datasets/targets_file.h"
#include "core/eval/metrics.h"

namespace epipole {

enum class Protocol {
  kVisible,   // Hidden frames are excluded.
  kOfficial,  // Hidden frames count as in MITracker's script.
};

struct BoxPair {
  int64_t frame;
  BoxLabel ground_truth;
  PredictedBox predicted;
  double iou;  // 0 where the target is hidden.
};

struct ViewSequence {
  int camera;
  std::set<std::string> attributes;
  std::vector<BoxPair> frames;  // Only labelled frames.
};

struct TargetSequence {
  std::string id;
  std::vector<ViewSequence> views;  // Only views with labels.
  std::map<int64_t, Eigen::Vector3d> ground_truth_positions, predicted_positions;
};

struct SotSequence {
  std::vector<TargetSequence> targets;
  bool has_only_boxes = false;
  std::vector<std::string> warnings;  // Ids that are in only the labels or only the results.
};

// Fails if the target or camera ids of `results` do not match the scene's.
absl::StatusOr<SotSequence> BuildSotSequence(const LabelledScene& scene,
                                             std::span<const TargetSpec> targets,
                                             const Results& results, Protocol protocol);

inline constexpr double kNormErrorStep = 0.01;  // The Pnorm curve's step; the P curve's is 1 pixel.

// AUC, P and Pnorm, with curves under the same keys. Views have equal weight.
MetricValues ComputeBoxMetrics(std::span<const ViewSequence* const> views, Protocol protocol);

// Returns all single-object metrics, pooled over the views of all `sequences`.
MetricValues ComputeSotMetrics(std::span<const SotSequence* const> sequences, Protocol protocol);

// GOT-10k's AO and SR. Frames have equal weight across sequences.
class AverageOverlap {
 public:
  void Add(const SotSequence& sequence, const Rig& rig);
  void WriteTo(MetricValues& score) const;

 private:
  double frame_count_ = 0, iou_sum_ = 0, success_50_count_ = 0, success_75_count_ = 0;
};

// For each reappearance, returns 1 + the number of consecutive visible frames that then fail.
std::vector<int64_t> ComputeRecoveryLengths(const ViewSequence& view);

}  // namespace epipole
