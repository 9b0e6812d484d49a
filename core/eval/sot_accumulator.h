#pragma once

#include <array>
#include <vector>

#include "core/datasets/frame_labels.h"
#include "core/types/step_result.h"

namespace epipole {

inline constexpr int kOverlapThresholds = 21;
inline constexpr double kOverlapStep = 0.05;
inline constexpr double kSuccessIou = 0.5;

// Returns how many of the thresholds 0, 0.05, ..., 1 `iou` exceeds.
inline int CountThresholdsPassed(double iou) {
  int passed = 0;
  while (passed < kOverlapThresholds && iou > passed * kOverlapStep) ++passed;
  return passed;
}

// MITracker's rule: a view is restarted after more than 10 consecutive failures in frames where the
// target is visible.
class RestartRule {
 public:
  void Observe(double iou) { failure_count_ = iou < kSuccessIou ? failure_count_ + 1 : 0; }
  bool IsDue() const { return failure_count_ > kMaxFailures; }

 private:
  static constexpr int kMaxFailures = 10;
  int failure_count_ = 0;
};

// Accumulates the metrics of one target's results against the ground truth.
class SotAccumulator {
 public:
  void Add(const TargetLabel& label, const TargetResult& result);
  void AddVisibility(bool labelled_visible, bool predicted_visible);
  void AddPosition(const Eigen::Vector3d& ground_truth, const Eigen::Vector3d* predicted);

  // The fraction of visible boxes whose IoU exceeds a threshold, averaged over 0, 0.05, ..., 1.
  double ComputeAuc() const;
  // The balanced accuracy of the visible flag, over the label classes that occurred.
  double ComputeVisibilityAccuracy() const;
  // In metres. A missing position has an infinite error.
  double ComputeMedianGroundError() const;

 private:
  struct Mean {
    double sum = 0;
    double count = 0;

    void Add(double value) { *this = {sum + value, count + 1}; }
    double value() const { return sum / count; }
  };

  Mean success_;
  std::array<Mean, 2> visibility_accuracy_;  // Indexed by the label: 0 hidden, 1 visible.
  std::vector<double> ground_errors_;
};

}  // namespace epipole
