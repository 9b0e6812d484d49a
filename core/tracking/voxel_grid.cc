#include "core/tracking/voxel_grid.h"

#include <Eigen/Eigenvalues>
#include <algorithm>

namespace epipole {
namespace {

using Eigen::Matrix3d;
using Eigen::Vector3d;
using Calibrations = std::vector<const Calibration*>;

constexpr double kMiddleCell = (kernels::kGridSide - 1) / 2.0;
constexpr double kOfficialHalfSide = 4;  // In metres.
constexpr double kMinConvergence = 0.03;

template <typename Value>
auto ComputeMean(const Calibrations& cameras, const Value& value) {
  auto sum = value(*cameras.front());
  for (size_t i = 1; i < cameras.size(); ++i) sum += value(*cameras[i]);
  return decltype(sum)(sum / static_cast<double>(cameras.size()));
}

Vector3d GetOpticalAxis(const Calibration& camera) { return camera.rotation.row(2); }

Matrix3d ComputeAxisNormalProjector(const Calibration& camera) {
  return Matrix3d::Identity() - GetOpticalAxis(camera) * GetOpticalAxis(camera).transpose();
}

// The point closest to the optical axes or, if they diverge, their mean ground intersection.
Vector3d ComputeFocusPoint(const Calibrations& cameras, bool has_ground_plane) {
  const Matrix3d mean_projector = ComputeMean(cameras, ComputeAxisNormalProjector);
  if (Eigen::SelfAdjointEigenSolver<Matrix3d>(mean_projector).eigenvalues()[0] > kMinConvergence) {
    Vector3d intersection =
        mean_projector.inverse() * ComputeMean(cameras, [](const Calibration& camera) {
          return Vector3d(ComputeAxisNormalProjector(camera) * camera.Position());
        });
    const auto is_in_front = [&](const Calibration* camera) {
      return GetOpticalAxis(*camera).dot(intersection - camera->Position()) > 0;
    };
    if (2 * std::ranges::count_if(cameras, is_in_front) > std::ssize(cameras)) return intersection;
  }
  return ComputeMean(cameras, [&](const Calibration& camera) -> Vector3d {
    const Vector3d position = camera.Position();
    const bool faces_down = has_ground_plane && GetOpticalAxis(camera).z() < -0.1;
    const double baseline = (position - cameras.front()->Position()).norm();
    const double depth = faces_down ? position.z() / -GetOpticalAxis(camera).z()
                                    : std::max(position.norm(), 4 * baseline);
    return position + (depth > 0 ? depth : kOfficialHalfSide) * GetOpticalAxis(camera);
  });
}

// `base` is the centre of the grid's bottom face, and `axes` have unit length.
Eigen::Affine3d MakeGridTransform(const Vector3d& base, const Matrix3d& axes, double half_side,
                                  double layer_height) {
  const double cell = 2 * half_side / kernels::kGridSide;
  Eigen::Affine3d grid = Eigen::Affine3d::Identity();
  grid.linear() = axes * Vector3d(cell, cell, layer_height).asDiagonal();
  grid.translation() = base + grid.linear() * Vector3d(-kMiddleCell, -kMiddleCell, 0.5);
  return grid;
}

}  // namespace

std::optional<VoxelGrid> VoxelGrid::Create(const Rig& rig,
                                           models::ObjectModel::VoxelGridKind kind) {
  Calibrations cameras;
  for (const Camera& camera : rig.cameras) {
    if (camera.calibration) cameras.push_back(&*camera.calibration);
  }
  if (cameras.empty() || kind == models::ObjectModel::VoxelGridKind::kNone) return std::nullopt;

  const Vector3d up = ComputeMean(cameras, [](auto& c) { return Vector3d(-c.rotation.row(1)); });
  const double height = ComputeMean(cameras, [](auto& c) { return c.Position().z(); });
  const bool has_ground_plane = height > 0 && rig.floor.value_or(up.z() > 0.5 * up.norm());
  const Vector3d focus = ComputeFocusPoint(cameras, has_ground_plane);
  const double half_side =
      ComputeMean(cameras, [&](auto& c) { return (c.Position() - focus).norm(); });

  VoxelGrid grid;
  grid.ideal_lenses_ = kind == models::ObjectModel::VoxelGridKind::kOfficial;
  if (grid.ideal_lenses_ && has_ground_plane && half_side > kOfficialHalfSide / 2 &&
      half_side < 2 * kOfficialHalfSide && focus.cwiseAbs().maxCoeff() < 0.75 * kOfficialHalfSide) {
    grid.world_from_voxel_ =
        MakeGridTransform(Vector3d::Zero(), Matrix3d::Identity(), kOfficialHalfSide, 1);
  } else if (has_ground_plane) {
    grid.world_from_voxel_ = MakeGridTransform({focus.x(), focus.y(), 0}, Matrix3d::Identity(),
                                               half_side, std::min(half_side / 4, height / 3));
  } else {
    const Matrix3d axes =
        Eigen::Quaterniond::FromTwoVectors(Vector3d::UnitZ(), up.isZero() ? Vector3d::UnitZ() : up)
            .toRotationMatrix();
    const double layer_height = half_side / 8;
    grid.world_from_voxel_ =
        MakeGridTransform(focus - axes.col(2) * layer_height * kernels::kGridLayers / 2, axes,
                          half_side, layer_height);
  }
  return grid;
}

kernels::VoxelCamera VoxelGrid::GetVoxelCamera(const Camera& camera) const {
  if (!camera.calibration) return {};
  kernels::VoxelCamera voxel_camera = MakeVoxelCamera(*camera.calibration, world_from_voxel_);
  if (ideal_lenses_) voxel_camera.lens = kernels::LensKind::kIdeal;
  return voxel_camera;
}

kernels::VoxelCamera MakeVoxelCamera(const Calibration& camera,
                                     const Eigen::Affine3d& world_from_voxel) {
  using enum kernels::LensKind;
  const auto& [intrinsics, lens, rotation, translation] = camera;
  kernels::VoxelCamera voxel_camera{
      .lens = lens.model() == LensModel::kFisheye ? kFisheye : kPinhole,
      .max_angle = lens.max_angle()};
  std::ranges::copy(lens.coefficients(), voxel_camera.distortion);
  Eigen::Matrix<double, 3, 4> pose = rotation * world_from_voxel.affine();
  pose.col(3) += translation;
  for (int row = 0; row < 3; ++row)
    std::ranges::copy(pose.row(row), voxel_camera.camera_from_voxel[row]);
  for (int row = 0; row < 2; ++row)
    std::ranges::copy(intrinsics.row(row), voxel_camera.intrinsics[row]);
  return voxel_camera;
}

BevHeatmap VoxelGrid::MakeHeatmap(std::vector<uint8_t> scores) const {
  return {world_from_voxel_ * Vector3d(0, 0, -0.5), world_from_voxel_.linear().col(0),
          world_from_voxel_.linear().col(1), kernels::kGridSide, std::move(scores)};
}

}  // namespace epipole
