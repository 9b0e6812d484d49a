#include "core/tracking/voxel_grid.h"

#include <gtest/gtest.h>

#include <random>

#include "core/synth/world.h"

namespace epipole {
namespace {

using Eigen::Vector3d;
using GridKind = models::ObjectModel::VoxelGridKind;

Rig TransformRig(Rig rig, const Eigen::Isometry3d& new_from_old, double scale) {
  for (Camera& camera : rig.cameras) {
    Calibration& calibration = *camera.calibration;
    const Vector3d position = new_from_old * (scale * calibration.Position());
    calibration.rotation *= new_from_old.linear().transpose();
    calibration.translation = -calibration.rotation * position;
  }
  return rig;
}

TEST(VoxelGrid, UsesOfficialGridForCompatibleRig) {
  const auto grid =
      VoxelGrid::Create(synth::MakeRingRig(4, 640, 360), GridKind::kOfficial)->world_from_voxel();
  EXPECT_TRUE((grid * Vector3d(0, 199, 2)).isApprox(Vector3d(-3.98, 3.98, 2.5)));
  EXPECT_FALSE(VoxelGrid::Create({{{"uncalibrated"}}}, GridKind::kOfficial));
}

TEST(VoxelGrid, FitsGridToTransformedRig) {
  std::mt19937 random(2);
  std::uniform_real_distribution<double> uniform(-1, 1);
  for (int trial = 0; trial < 60; ++trial) {
    const double scale = std::pow(30, uniform(random));
    const bool has_ground_plane = trial % 2 == 0;
    const Vector3d axis =
        has_ground_plane ? Vector3d::UnitZ() : Vector3d(uniform(random), 1, uniform(random));
    const Eigen::Isometry3d pose =
        Eigen::Translation3d(50, 20 * uniform(random), has_ground_plane ? 0 : 9) *
        Eigen::AngleAxisd(3 * uniform(random), axis.normalized());
    Rig rig = TransformRig(synth::MakeRingRig(2 + trial % 5, 640, 360), pose, scale);
    rig.floor = has_ground_plane;
    const auto grid = VoxelGrid::Create(rig, GridKind::kOfficial)->world_from_voxel();
    const Vector3d focus = grid.inverse() * (pose * Vector3d(0, 0, 0.3 * scale));
    EXPECT_LT((focus.head<2>().array() - 99.5).abs().maxCoeff(), 1);
    EXPECT_NEAR(focus.z(), 1, 1.5);
    EXPECT_NEAR(grid.linear().col(0).norm() * 200 / scale, 12, 1);
  }
}

TEST(VoxelGrid, ProjectionMatchesCalibrationWithDistortion) {
  Rig rig = synth::MakeRingRig(2, 640, 360);
  rig.cameras[0].calibration->lens = *Lens::Create(
      LensModel::kPinhole, std::array{-0.3, 0.02, 0.003, -0.002, -0.01, 0.05, 0.01, 0.002});
  rig.cameras[1].calibration->lens = *Lens::Create(LensModel::kFisheye, std::array{0.05, -0.01});
  const VoxelGrid grid = *VoxelGrid::Create(rig, GridKind::kFittedToRig);
  int projected_count = 0;
  for (const Camera& camera : rig.cameras) {
    for (int cell = 0; cell < 200 * 200; cell += 37) {
      const Eigen::Vector3i voxel(cell % 200, cell / 200, cell % 3);
      const auto expected =
          camera.calibration->Project(grid.world_from_voxel() * voxel.cast<double>());
      Eigen::Vector2d pixel;
      ASSERT_EQ(
          ProjectVoxel(grid.GetVoxelCamera(camera), voxel.x(), voxel.y(), voxel.z(), pixel.data()),
          expected.has_value());
      projected_count += expected && pixel.isApprox(*expected, 1e-9) ? 1 : 0;
      EXPECT_TRUE(!expected || pixel.isApprox(*expected, 1e-9));
    }
  }
  EXPECT_GT(projected_count, 1000);
}

}  // namespace
}  // namespace epipole
