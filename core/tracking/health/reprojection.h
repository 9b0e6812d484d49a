// Leave-one-out reprojection residuals: each camera against the position that the others give.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/geometry/camera.h"

namespace epipole {

// One camera's observation of one target in one step.
struct CameraObservation {
  const Calibration* camera = nullptr;  // Null if there is no observation.
  Box bounds;
  Eigen::Vector3d shift = Eigen::Vector3d::Zero();  // Added to the camera's position.
  double skew_s = 0;
  Eigen::Vector2d extent_m = Eigen::Vector2d::Zero();  // The target's size, as this camera sees it.
  std::optional<Box> associated_box;  // The box used to estimate the target's position.
  std::vector<Box> candidates;        // Other boxes that could be the target.
};

// One target in one camera, against the position that the other cameras give it.
struct LeaveOneOutResidual {
  Eigen::Vector2d size_px;
  Eigen::Vector2d velocity_px_s;
  std::vector<Eigen::Vector2d> residuals_px;  // The associated box first, then each candidate.
  bool is_associated;
  int reference_count;  // Other cameras with an associated box.
};

using CameraResiduals = std::vector<std::vector<LeaveOneOutResidual>>;  // For each camera.

// `centre` is the target's estimated position. `observations` has one entry per camera.
void ComputeLeaveOneOutResiduals(const Eigen::Vector3d& centre, const Eigen::Vector3d& velocity,
                                 std::span<const CameraObservation> observations,
                                 CameraResiduals& residuals);

}  // namespace epipole
