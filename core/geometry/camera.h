#pragma once

#include <Eigen/Core>
#include <optional>
#include <string>

#include "core/base/status.h"
#include "core/geometry/box.h"
#include "core/geometry/lens.h"

namespace epipole {

// A projected point and the first-order derivative of the projection there.
struct LinearisedProjection {
  Eigen::Vector2d pixel;
  Eigen::Matrix<double, 2, 3> jacobian;  // Of the pixel with respect to the world point.
  double pixels_per_metre;               // Image scale at the point.
};

// point_in_camera = rotation * point_in_world + translation, in metres. The camera's x points
// right, y down and z forward, and pixel (0, 0) is the centre of the first pixel, as in OpenCV.
struct Calibration {
  Eigen::Matrix3d intrinsics = Eigen::Matrix3d::Identity();
  Lens lens;
  Eigen::Matrix3d rotation = Eigen::Matrix3d::Identity();
  Eigen::Vector3d translation = Eigen::Vector3d::Zero();

  Eigen::Vector3d Position() const { return -rotation.transpose() * translation; }
  std::optional<Eigen::Vector2d> Project(const Eigen::Vector3d& point_in_world) const;
  std::optional<LinearisedProjection> ProjectWithJacobian(
      const Eigen::Vector3d& point_in_world) const;
  // Returns the unit direction, in world coordinates, of the ray from Position() through `pixel`.
  std::optional<Eigen::Vector3d> BackProject(const Eigen::Vector2d& pixel) const;

  bool operator==(const Calibration&) const = default;
};

struct Camera {
  std::string id;
  // Without a calibration, both may be 0 until the first frame gives them.
  int width = 0;
  int height = 0;
  std::optional<Calibration> calibration;
  double time_offset_s = 0;  // Added to this camera's capture times.

  Box Bounds() const { return Box::FromXywh(0, 0, width, height); }

  bool operator==(const Camera&) const = default;
};

absl::Status Validate(const Camera& camera);
absl::Status ValidateFrameSize(const Camera& camera, int width, int height);

}  // namespace epipole
