#include "core/geometry/ground_plane.h"

#include <Eigen/Geometry>
#include <random>
#include <set>

#include "core/geometry/spatial_index.h"
#include "core/synth/crowd_simulator.h"
#include "tests/support/expect.h"

namespace epipole {
namespace {

Rig MakeTransformedRig(const Eigen::Matrix3d& old_from_new, double unit = 1) {
  Rig rig = synth::MakePerimeterRig(4, 10, 3);
  rig.floor.reset();
  for (Camera& camera : rig.cameras) {
    camera.calibration->rotation *= old_from_new;
    camera.calibration->translation *= unit;
  }
  return rig;
}

TEST(GroundPlane, RejectsUnusableRigWithReason) {
  const auto make_rotation = [](double angle) {
    return Eigen::AngleAxisd(angle, Eigen::Vector3d::UnitX()).toRotationMatrix();
  };
  Rig rig = MakeTransformedRig(make_rotation(0));
  ValueOrThrow(ValidateGroundPlane(rig));
  EXPECT_TRUE(IsInvalidArgumentWith(ValidateGroundPlane(MakeTransformedRig(make_rotation(M_PI))),
                                    {"cam1", "z = -3", "point up"}));
  EXPECT_TRUE(IsInvalidArgumentWith(
      ValidateGroundPlane(MakeTransformedRig(make_rotation(M_PI / 2))), {"not above a floor"}));
  EXPECT_TRUE(IsInvalidArgumentWith(ValidateGroundPlane(MakeTransformedRig(make_rotation(0), 100)),
                                    {"300 m above", "metres"}));
  rig.cameras[2].calibration.reset();
  EXPECT_TRUE(IsInvalidArgumentWith(ValidateGroundPlane(rig), {"cam3", "no calibration"}));
  rig.floor = false;
  EXPECT_TRUE(IsInvalidArgumentWith(ValidateGroundPlane(rig), {"no floor"}));

  Rig upward_rig = synth::MakePerimeterRig(1, 10, 3);
  upward_rig.cameras[0].calibration->rotation.setIdentity();
  upward_rig.cameras[0].calibration->translation = {0, 0, -3};
  EXPECT_TRUE(IsInvalidArgumentWith(ValidateGroundPlane(upward_rig), {"no camera could detect"}));
}

TEST(GroundPlane, AreasContainVisibleGround) {
  for (const Rig& rig :
       {synth::MakePerimeterRig(1, 10, 3), synth::MakePerimeterRig(5, 10, 1.5),
        synth::MakeCeilingRig(4, 10, 4, true), synth::MakeCeilingRig(6, 10, 4, false)}) {
    const GroundArea visible = ComputeVisibleArea(rig);
    const GroundArea coverage = ComputeCoverageArea(rig, 400);
    EXPECT_TRUE(visible.Contains({-4, 4}) && visible.Contains({4, -4}));
    EXPECT_TRUE(coverage.Contains({0, 0}) && visible.Contains(coverage.min_corner, 1) &&
                visible.Contains(coverage.max_corner, 1));
    EXPECT_THAT(coverage.Size().prod(), testing::AllOf(testing::Gt(80), testing::Le(400)));
  }
  EXPECT_TRUE(
      IsInvalidArgumentWith(Validate(GroundArea{{3, 0}, {1, 5}}), {"3,0,1,5", "lowest x and y"}));
  EXPECT_TRUE(IsInvalidArgumentWith(Validate(GroundArea{{0, NAN}, {1, 5}}), {"area"}));
}

TEST(SpatialIndex2d, VisitsEachNeighbourWithinRadiusOnce) {
  std::minstd_rand random(2);
  std::vector<Eigen::Vector2d> points(400);
  for (auto& point : points)
    point = Eigen::Vector2d::NullaryExpr([&] { return random() % 2000 / 100.0 - 10; });
  points[7].x() = NAN;
  const SpatialIndex2d spatial_index(points, 1.5);
  for (const Eigen::Vector2d& point : points) {
    std::multiset<size_t> neighbours;
    spatial_index.ForEachNeighbour(point, [&](size_t i) { neighbours.insert(i); });
    for (size_t i = 0; i < points.size(); ++i) {
      const double distance = (points[i] - point).norm();
      if (distance < 1.5 || !(distance < 3.4)) {
        ASSERT_EQ(neighbours.count(i), distance < 1.5 ? 1 : 0);
      }
    }
  }
}

}  // namespace
}  // namespace epipole
