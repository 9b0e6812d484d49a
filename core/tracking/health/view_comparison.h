// Compares the boxes of two cameras by geometry alone, so that a fault which has already misled the
// tracker's association is still visible.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/estimation/gaussian.h"
#include "core/geometry/camera.h"
#include "core/tracking/health/health_state.h"
#include "core/tracking/mot/box_measurement.h"

namespace epipole {

// A box, back-projected into the world.
struct LocatedBox {
  ObservedBox observed;
  // For a person: x, y and height.
  Gaussian3d person;
  MeasurementLikelihood likelihood;
  // For an object: the ray through the box's centre, and the box's side as an angle.
  Eigen::Vector3d direction = Eigen::Vector3d::Zero();
  double angular_size = 0;
};

struct LocatedView {
  const Camera* camera = nullptr;  // Calibrated. Null if there is no frame to compare.
  std::vector<LocatedBox> boxes;
};

// Omits the boxes that cannot be back-projected.
LocatedView LocateBoxes(const Camera& camera, std::span<const ObservedBox> boxes);

// The pixel at which `camera` would show the feet of `person`, if it would show the whole person at
// a size that detectors find.
std::optional<Eigen::Vector2d> ProjectFeet(const Camera& camera, const LocatedBox& person);
size_t GetCoverageCell(const Camera& camera, const Eigen::Vector2d& pixel);

// The signed distance between the rays of two boxes of one object, in object sizes. Empty if the
// rays are nearly parallel, and infinite if they diverge.
std::optional<double> MeasureRayDistance(const Camera& first_camera, const LocatedBox& first,
                                         const Camera& second_camera, const LocatedBox& second);

struct ViewComparison {
  // The targets that both cameras place at one position, and those that they place at two.
  double agreeing = 0;
  double disagreeing = 0;
  double cost = 0;  // The sum of the matches' squared distances, each as a fraction of the gate.
  // For each camera, its boxes with a match, in the order of the matches, and those without one
  // that the other camera should show.
  std::array<std::vector<const LocatedBox*>, 2> matched;
  std::array<std::vector<const LocatedBox*>, 2> unmatched;
};

// A person that only one camera shows may be occluded in the other. That counts as disagreement
// only if the other camera also has a box without a match.
ViewComparison CompareViews(const LocatedView& first, const LocatedView& second);

}  // namespace epipole
