// Geometry of people standing on the ground plane z = 0.
#pragma once

#include <Eigen/Core>
#include <optional>

#include "core/geometry/rig.h"

namespace epipole {

inline constexpr double kNominalHeightM = 1.7;

// An axis-aligned rectangle on the ground plane, in metres.
struct GroundArea {
  Eigen::Vector2d min_corner = Eigen::Vector2d::Zero();
  Eigen::Vector2d max_corner = Eigen::Vector2d::Zero();

  Eigen::Vector2d Size() const { return max_corner - min_corner; }
  bool Contains(const Eigen::Vector2d& point, double margin_m = 0) const {
    return (point - min_corner).minCoeff() >= -margin_m &&
           (max_corner - point).minCoeff() >= -margin_m;
  }
  bool operator==(const GroundArea&) const = default;
};

absl::Status Validate(const GroundArea& area);

// Rejects a rig that cannot localise people on the ground plane, with the reason.
absl::Status ValidateGroundPlane(const Rig& rig);

// Returns the bounds of all positions at which some camera could detect a person. `rig` must pass
// ValidateGroundPlane, here and in ComputeCoverageArea.
GroundArea ComputeVisibleArea(const Rig& rig);
// Returns the bounds, of at most `max_area_m2`, of the positions at which people appear largest in
// two cameras (or in one, if no views overlap).
GroundArea ComputeCoverageArea(const Rig& rig, double max_area_m2);

// Returns the full-body box of a person at `point`, which may extend outside the image. Empty if
// the person is behind the camera.
std::optional<Box> ProjectCylinder(const Calibration& camera, const Eigen::Vector2d& point,
                                   double height_m);

// Returns the ground position of a person of nominal height whose centre projects to `pixel`.
std::optional<Eigen::Vector2d> BackProjectToGround(const Calibration& camera,
                                                   const Eigen::Vector2d& pixel);

}  // namespace epipole
