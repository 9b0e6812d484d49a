// Data association: selects the measurements that belong to a target.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/tracking/sot/measurement.h"

namespace epipole {

struct Association {
  const Measurement* measurement;
  AmodalBox amodal;
  double log_odds;  // The sum of the appearance, scale and position terms. Always > 0.
};

using Associations = std::vector<std::optional<Association>>;  // One for each view.

struct Consensus {
  Associations associations;
  ConstantVelocityFilter prior;  // The more likely prediction: with or without manoeuvre noise.
  PointEstimate position;
  double motion_cost = 0;
  double log_odds = 0;
};

struct AssociationResult {
  Associations associations;
  // Empty without a 3D state, or if occlusion in every view is more likely.
  std::optional<Consensus> consensus;
};

// Associates the views that use the 3D state jointly, and each other view by its own predicted box.
// The consensus is the position that best agrees with the measurements and the predicted motion. A
// view adds at most its own log-odds and is dropped as an outlier if it disagrees, so no single
// view can bias the result. The result points into `measurements`.
AssociationResult AssociateMeasurements(const Target& target, const StepContext& context,
                                        std::span<const Measurement> measurements);

struct AssociationProblem {
  const Target& target;
  const InitBoxes& init_boxes;
  std::span<Measurement> measurements;
};

// AssociateMeasurements for each problem, such that no two targets have the same object in any
// view. The target with lower priority has its measurements of that object marked
// `assigned_elsewhere`, and is associated again.
std::vector<AssociationResult> AssociateAllTargets(std::span<const AssociationProblem> problems,
                                                   const StepContext& context);

// Whether the target has a measurement or an initial box in `view`.
inline bool IsObserved(const ViewSchedule& schedule, const AssociationResult& association,
                       int view) {
  return association.associations[view] || schedule.init_boxes[view];
}

// The calibrated views in which the target is observed.
std::vector<int> FindSourceViews(const StepContext& context, const ViewSchedule& schedule,
                                 const AssociationResult& association);

}  // namespace epipole
