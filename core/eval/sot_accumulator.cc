#include "core/eval/sot_accumulator.h"

#include <algorithm>

namespace epipole {

void SotAccumulator::Add(const TargetLabel& label, const TargetResult& result) {
  for (size_t view = 0; view < label.views.size(); ++view) {
    const auto& [box, visible] = label.views[view];
    const ViewResult& predicted = result.views[view];
    if (!visible || predicted.visibility == Visibility::kNoFrame) continue;
    AddVisibility(*visible, predicted.visibility == Visibility::kVisible);
    if (*visible)
      success_.Add(1.0 * CountThresholdsPassed(ComputeIoU(box, predicted.box.value_or(Box()))) /
                   kOverlapThresholds);
  }
  AddPosition(label.position, result.world ? &result.world->position : nullptr);
}

void SotAccumulator::AddVisibility(bool labelled_visible, bool predicted_visible) {
  visibility_accuracy_[labelled_visible ? 1 : 0].Add(predicted_visible == labelled_visible ? 1 : 0);
}

void SotAccumulator::AddPosition(const Eigen::Vector3d& ground_truth,
                                 const Eigen::Vector3d* predicted) {
  ground_errors_.push_back(predicted != nullptr ? (*predicted - ground_truth).head<2>().norm()
                                                : INFINITY);
}

double SotAccumulator::ComputeAuc() const { return success_.value(); }

double SotAccumulator::ComputeVisibilityAccuracy() const {
  Mean balanced;
  for (const Mean& label_class : visibility_accuracy_) {
    if (label_class.count > 0) balanced.Add(label_class.value());
  }
  return balanced.value();
}

double SotAccumulator::ComputeMedianGroundError() const {
  if (ground_errors_.empty()) return NAN;
  std::vector<double> errors = ground_errors_;
  std::ranges::sort(errors);
  return (errors[(errors.size() - 1) / 2] + errors[errors.size() / 2]) / 2;
}

}  // namespace epipole
