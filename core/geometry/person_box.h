// Locates a standing person from one box, without a noise model. It serves to check whether input
// files fit their calibration; the tracker has its own measurement model.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <vector>

#include "core/geometry/ground_plane.h"

namespace epipole {

struct PersonEstimate {
  static constexpr double kMinHeightM = 0.6;
  static constexpr double kMaxHeightM = 2.8;

  Eigen::Vector2d point;  // On the ground plane.
  double height_m;

  bool HasPlausibleHeight() const { return height_m > kMinHeightM && height_m < kMaxHeightM; }
  // Whether both may be one person. The gates are relative, so the length unit has no effect.
  bool AgreesWith(const PersonEstimate& other) const {
    const double height = std::min(height_m, other.height_m);
    return std::abs(height_m - other.height_m) < 0.25 * height &&
           (point - other.point).norm() < 0.35 * height;
  }
};

// Returns nullopt if the feet are not below the horizon. A box seen from overhead does not
// determine a height, and gets the nominal one.
inline std::optional<PersonEstimate> EstimatePerson(const Calibration& camera, const Box& box) {
  constexpr double kMinOverheadSine = 0.85;
  const Eigen::Vector3d origin = camera.Position();
  const auto centre_ray = camera.BackProject(box.Centre());
  if (!centre_ray || box.IsEmpty()) return std::nullopt;
  if (-centre_ray->z() > kMinOverheadSine) {
    return BackProjectToGround(camera, box.Centre()).transform([](const Eigen::Vector2d& point) {
      return PersonEstimate{point, kNominalHeightM};
    });
  }
  // The camera may be rolled, so the feet are not always at the bottom edge.
  const auto projection = camera.ProjectWithJacobian(origin + *centre_ray);
  if (!projection) return std::nullopt;
  const Eigen::Vector2d up = projection->jacobian.col(2);
  const Eigen::Vector2d to_head = up / (2 * up.cwiseAbs().cwiseQuotient(box.size).maxCoeff());
  const auto foot_ray = camera.BackProject(box.Centre() - to_head);
  const auto head_ray = camera.BackProject(box.Centre() + to_head);
  if (!foot_ray || !head_ray || !(foot_ray->z() * origin.z() < 0)) return std::nullopt;
  const Eigen::Vector2d offset = foot_ray->head<2>() * (-origin.z() / foot_ray->z());
  const double height_m = origin.z() + head_ray->z() * offset.norm() / head_ray->head<2>().norm();
  if (!std::isfinite(height_m)) return std::nullopt;
  return PersonEstimate{origin.head<2>() + offset, height_m};
}

// Whether a view other than `view` has an estimate that agrees with `person`.
inline bool AgreesWithAnotherView(const PersonEstimate& person, size_t view,
                                  std::span<const std::vector<PersonEstimate>> views) {
  const auto agrees = [&](const PersonEstimate& other) { return person.AgreesWith(other); };
  for (size_t other = 0; other < views.size(); ++other) {
    if (other != view && std::ranges::any_of(views[other], agrees)) return true;
  }
  return false;
}

}  // namespace epipole
