#include "core/geometry/camera.h"

#include <Eigen/LU>

#include "core/base/limits.h"

namespace epipole {

std::optional<Eigen::Vector2d> Calibration::Project(const Eigen::Vector3d& point_in_world) const {
  const auto distorted = lens.Distort(rotation * point_in_world + translation);
  if (!distorted) return std::nullopt;
  return intrinsics.topLeftCorner<2, 2>() * *distorted + intrinsics.topRightCorner<2, 1>();
}

std::optional<LinearisedProjection> Calibration::ProjectWithJacobian(
    const Eigen::Vector3d& point_in_world) const {
  const auto pixel = Project(point_in_world);
  if (!pixel) return std::nullopt;
  LinearisedProjection projection{.pixel = *pixel};
  const double step = 1e-6 * (point_in_world - Position()).norm();
  for (int axis = 0; axis < 3; ++axis) {
    const auto perturbed = Project(point_in_world + step * Eigen::Vector3d::Unit(axis));
    if (!perturbed) return std::nullopt;
    projection.jacobian.col(axis) = (*perturbed - *pixel) / step;
  }
  const Eigen::Matrix2d gram = projection.jacobian * projection.jacobian.transpose();
  projection.pixels_per_metre = std::sqrt(std::sqrt(gram.determinant()));
  if (!std::isnormal(projection.pixels_per_metre)) return std::nullopt;
  return projection;
}

std::optional<Eigen::Vector3d> Calibration::BackProject(const Eigen::Vector2d& pixel) const {
  const auto direction = lens.Undistort(intrinsics.topLeftCorner<2, 2>().inverse() *
                                        (pixel - intrinsics.topRightCorner<2, 1>()));
  if (!direction) return std::nullopt;
  return (rotation.transpose() * *direction).normalized();
}

absl::Status Validate(const Camera& camera) {
  if (!(std::abs(camera.time_offset_s) <= 1e11)) {
    return InvalidArgument("time_offset_s must be a number from -1e11 to 1e11");
  }
  if (camera.calibration || camera.width != 0 || camera.height != 0) {
    RETURN_IF_ERROR(ValidateImageSize(camera.width, camera.height));
  }
  if (!camera.calibration) return absl::OkStatus();

  const auto& [k, lens, r, t] = *camera.calibration;
  if (!k.allFinite() || !r.allFinite() || !t.allFinite()) {
    return InvalidArgument("K, R and t must contain only finite numbers");
  }
  if (!(k(0, 0) > 0 && k(1, 1) > 0) || k(1, 0) != 0 ||
      !k.row(2).isApprox(Eigen::RowVector3d(0, 0, 1), 1e-6)) {
    return InvalidArgument(
        "K must be [[fx, s, cx], [0, fy, cy], [0, 0, 1]] with fx and fy above 0; is it "
        "transposed?");
  }
  if (!(r * r.transpose()).isIdentity(5e-3)) {
    return InvalidArgument(
        "R is not a rotation: its rows must be of unit length and at right angles");
  }
  if (r.determinant() < 0) {
    return InvalidArgument("R is mirrored (its determinant is -1); use a right-handed world");
  }
  return absl::OkStatus();
}

absl::Status ValidateFrameSize(const Camera& camera, int width, int height) {
  if (camera.width == width && camera.height == height) return absl::OkStatus();
  const bool is_rotated = camera.width == height && camera.height == width;
  return InvalidArgument("camera '", camera.id, "': the frame is ", width, "x", height, " but ",
                         camera.calibration ? "the calibration is for " : "the camera's size is ",
                         camera.width, "x", camera.height,
                         is_rotated ? "; one is rotated by 90 degrees" : "");
}

}  // namespace epipole
