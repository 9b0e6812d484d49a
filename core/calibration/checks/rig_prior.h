// A prior over camera poses: real cameras are usually level, above the ground and aimed at a common
// point. A correct rig may violate any of these, so each term is bounded.
#pragma once

#include <Eigen/Core>
#include <optional>
#include <span>
#include <vector>

#include "core/geometry/camera.h"

namespace epipole {

// A BoxCorrespondence holds one object's boxes in several cameras at the same time.
struct IndexedCameraBox {
  size_t camera;
  Box box;
};
using BoxCorrespondence = std::vector<IndexedCameraBox>;

// Each log-likelihood below is a log-ratio: the poses in a real rig against random poses.

// Scores the hypothesis that `up` is the world's vertical.
double ComputeRollLogLikelihood(std::span<const Calibration> cameras, const Eigen::Vector3d& up);

struct RayIntersection {
  Eigen::Vector3d point;
  double log_likelihood;
  std::vector<bool> is_inlier;  // For each ray.
};
// Returns the point closest to the optical axes, or to the rays through the box centres. Empty if
// no two rays converge.
std::optional<RayIntersection> IntersectOpticalAxes(std::span<const Calibration> cameras);
std::optional<RayIntersection> IntersectBoxRays(std::span<const Calibration> cameras,
                                                const BoxCorrespondence& boxes);

// Combines all the terms above. Invariant to the unit of length.
double ComputeRigLogLikelihood(std::span<const Calibration> cameras, bool has_ground_plane,
                               std::span<const BoxCorrespondence> correspondences);

}  // namespace epipole
