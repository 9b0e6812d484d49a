#pragma once

#include <Eigen/Core>
#include <array>
#include <cmath>
#include <optional>
#include <span>

#include "core/base/status.h"

namespace epipole {

enum class LensModel { kPinhole, kFisheye };

// Maps directions in a camera's frame to distorted normalised coordinates, and back.
class Lens {
 public:
  Lens() = default;

  // OpenCV's coefficients: k1 k2 p1 p2 k3 k4 k5 k6 for a pinhole, k1 k2 k3 k4 for a fisheye.
  // Trailing coefficients may be omitted.
  static absl::StatusOr<Lens> Create(LensModel model, std::span<const double> coefficients);

  // Empty behind the lens, and where the polynomial would fold a direction back into the image.
  std::optional<Eigen::Vector2d> Distort(const Eigen::Vector3d& direction) const;
  // Returns a unit direction. Empty if no direction maps to `distorted`.
  std::optional<Eigen::Vector3d> Undistort(const Eigen::Vector2d& distorted) const;

  LensModel model() const { return model_; }
  const std::array<double, 8>& coefficients() const { return k_; }
  // The largest off-axis angle that Distort accepts, in radians.
  double max_angle() const { return max_angle_; }

  bool operator==(const Lens&) const = default;

 private:
  // `angle` is measured from the optical axis, in radians.
  double ComputeDistortedRadius(double angle) const;
  // These three are for a pinhole, in undistorted normalised coordinates.
  double ComputeRadialFactor(double squared_radius) const;
  std::optional<Eigen::Vector3d> UndistortByNewton(const Eigen::Vector2d& distorted) const;
  Eigen::Vector2d ComputeTangentialOffset(const Eigen::Vector2d& undistorted) const;

  LensModel model_ = LensModel::kPinhole;
  std::array<double, 8> k_{};
  double max_angle_ = 1.5;
  double max_tangent_ = std::tan(1.5);
};

}  // namespace epipole
