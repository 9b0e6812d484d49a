// Sensor selection: keeps a target's inference within the view budget.
#pragma once

#include <vector>

#include "core/tracking/sot/association.h"

namespace epipole {

// Selects the views for the primary search of a predicted target.
ViewSchedule ScheduleViews(const Target& target, const StepContext& context, InitBoxes init_boxes);

// If the primary search is uncertain or has redetected the target, moves some skipped views to
// `schedule.scheduled` and returns their queries.
std::vector<SearchQuery> ScheduleExtraViews(const Target& target, const StepContext& context,
                                            const AssociationResult& association,
                                            ViewSchedule& schedule);

// Selects views that have a frame but no template. Under a budget, it selects those with the most
// `steps_since_inference`, and resets that count.
std::vector<int> ScheduleAcquisitionViews(Target& target, const StepContext& context);

// The views that the next few steps are unlikely to schedule.
std::bitset<kMaxCameras> PredictUnscheduledViews(const Target& target, const StepContext& context,
                                                 const ViewSchedule& schedule);

struct ViewCandidate {
  int view;
  double detection_probability;
  int64_t steps_since_inference;
  // What a measurement would add to the inverse of the position's covariance.
  Eigen::Matrix3d information;
};

// Greedily selects up to `count` views, best first, by information gain given the earlier ones. The
// gain is scaled by `steps_since_inference`, so that every view's memory is refreshed.
std::vector<int> SelectByInformationGain(std::vector<ViewCandidate> candidates,
                                         Eigen::Matrix3d covariance, int count);

}  // namespace epipole
