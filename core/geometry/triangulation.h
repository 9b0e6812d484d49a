#pragma once

#include <Eigen/Core>
#include <optional>
#include <span>
#include <vector>

#include "core/geometry/camera.h"

namespace epipole {

struct Observation {
  // The apparent image scale at the point, which constrains its depth.
  struct Magnification {
    double pixels_per_metre;
    double log_sigma;
  };

  const Calibration* camera;
  Eigen::Vector2d pixel;
  Eigen::Vector2d sigma;  // In pixels, along x and y.
  std::optional<Magnification> magnification;
};

struct PointEstimate {
  Eigen::Vector3d point;
  Eigen::Matrix3d covariance;
};

// Returns the most likely point near `initial_point`. Empty if the observations do not determine a
// point in front of the cameras.
std::optional<PointEstimate> RefinePoint(std::span<const Observation> observations,
                                         const Eigen::Vector3d& initial_point,
                                         const std::optional<PointEstimate>& prior = std::nullopt);

struct Triangulation {
  PointEstimate estimate;
  std::vector<int> inliers;  // Indices of at least two observations.
};

// Returns the point with the best inlier consensus, given each observation's sigma; outliers are
// ignored. Empty if no two observations agree, or if their rays are too close to parallel.
std::optional<Triangulation> Triangulate(std::span<const Observation> observations);

}  // namespace epipole
