#include <Eigen/LU>
#include <opencv2/calib3d.hpp>
#include <random>

#include "core/geometry/triangulation.h"
#include "core/synth/world.h"
#include "tests/support/expect.h"

namespace epipole {
namespace {

struct LensCase {
  LensModel model;
  std::vector<double> coefficients;
};

class LensModelTest : public testing::TestWithParam<LensCase> {
 protected:
  LensModelTest() {
    camera_.intrinsics << 800, 0, 640, 0, 810, 360, 0, 0, 1;
    camera_.lens = ValueOrThrow(Lens::Create(GetParam().model, GetParam().coefficients));
    std::mt19937 random(1);
    std::uniform_real_distribution<double> distribution(-0.6, 0.6);
    for (int i = 0; i < 200; ++i)
      points_.emplace_back((i + 1) * cv::Point3d{distribution(random), distribution(random), 1});
  }

  Calibration camera_;
  std::vector<cv::Point3d> points_;
};

TEST_P(LensModelTest, ProjectionMatchesOpenCv) {
  const cv::Matx33d k(800, 0, 640, 0, 810, 360, 0, 0, 1);
  std::vector<cv::Point2d> pixels;
  if (GetParam().model == LensModel::kFisheye) {
    cv::fisheye::projectPoints(points_, pixels, cv::Vec3d(), cv::Vec3d(), k,
                               GetParam().coefficients);
  } else {
    cv::projectPoints(points_, cv::Vec3d(), cv::Vec3d(), k, GetParam().coefficients, pixels);
  }
  for (size_t i = 0; i < points_.size(); ++i) {
    const auto pixel = camera_.Project({points_[i].x, points_[i].y, points_[i].z}).value();
    EXPECT_LT((pixel - Eigen::Vector2d(pixels[i].x, pixels[i].y)).norm(), 1e-6);
  }
}

TEST_P(LensModelTest, BackProjectionInvertsProjection) {
  for (const auto& [x, y, z] : points_) {
    const Eigen::Vector3d point(x, y, z);
    EXPECT_LT(
        (camera_.BackProject(camera_.Project(point).value()).value() - point.normalized()).norm(),
        1e-6);
  }
  EXPECT_FALSE(camera_.Project({0, 0, -1}));
}

INSTANTIATE_TEST_SUITE_P(
    Geometry, LensModelTest,
    testing::Values(LensCase{LensModel::kPinhole, {0, 0, 0, 0}},
                    LensCase{LensModel::kPinhole, {-0.25, 0.08, 0.002, -0.001, -0.005}},
                    LensCase{LensModel::kPinhole, {0.5, -0.1, 0.001, 0.002, 0.01, 0.8, 0.02, 0.01}},
                    LensCase{LensModel::kFisheye, {-0.03, 0.01, -0.004, 0.0005}}));

TEST(Lens, RejectsDirectionsBeyondMonotonicRange) {
  const Lens barrel = ValueOrThrow(Lens::Create(LensModel::kPinhole, std::array{-0.3}));
  EXPECT_TRUE(barrel.Distort({0.9, 0, 1}));
  EXPECT_FALSE(barrel.Distort({1.8, 0, 1}));  // The polynomial gives 0.05.
}

std::vector<Observation> SimulateObservations(const Rig& rig, const Eigen::Vector3d& point,
                                              std::mt19937& random) {
  std::normal_distribution<double> noise;
  std::vector<Observation> observations;
  observations.reserve(rig.cameras.size());
  for (const Camera& camera : rig.cameras) {
    const Eigen::Vector2d error{noise(random), noise(random)};
    observations.push_back(
        {&*camera.calibration, *camera.calibration->Project(point) + error, {1, 1}});
  }
  return observations;
}

TEST(Triangulation, RejectsOutlierAndEstimatesCovarianceAtAnyScale) {
  std::mt19937 random(2);
  std::uniform_real_distribution<double> distribution(-1, 1);
  for (const double scale : {0.02, 1.0, 20.0}) {
    Rig rig = synth::MakeRingRig(5, 1280, 720);
    for (Camera& camera : rig.cameras) camera.calibration->translation *= scale;
    constexpr int kTrials = 100;
    double mean_chi_square = 0;
    for (int trial = 0; trial < kTrials; ++trial) {
      const Eigen::Vector3d point =
          scale * Eigen::Vector3d{distribution(random), distribution(random), distribution(random)};
      auto observations = SimulateObservations(rig, point, random);
      observations[trial % 5].pixel.array() += 60;
      const Triangulation result = Triangulate(observations).value();
      EXPECT_THAT(result.inliers, testing::Not(testing::Contains(trial % 5)));
      const Eigen::Vector3d error = result.estimate.point - point;
      mean_chi_square += error.dot(result.estimate.covariance.inverse() * error) / kTrials;
    }
    EXPECT_NEAR(mean_chi_square, 3, 1) << scale;
  }
}

TEST(Triangulation, FailsWithZeroBaseline) {
  std::mt19937 random(3);
  Rig rig = synth::MakeRingRig(2, 1280, 720);
  rig.cameras[1].calibration = rig.cameras[0].calibration;
  EXPECT_FALSE(Triangulate(SimulateObservations(rig, {0, 0, 0}, random)));
}

TEST(Rig, ValidationErrorNamesInvalidCamera) {
  const auto validate_with = [](const std::function<void(Camera&)>& change) {
    Rig rig = synth::MakeRingRig(3, 640, 360);
    change(rig.cameras[1]);
    return Validate(rig);
  };
  EXPECT_TRUE(validate_with([](Camera&) {}).ok());
  EXPECT_TRUE(
      IsInvalidArgumentWith(validate_with([](Camera& c) { c.calibration->rotation.row(0) *= -1; }),
                            {"cam2", "mirrored"}));
  EXPECT_TRUE(IsInvalidArgumentWith(
      validate_with([](Camera& c) { c.calibration->intrinsics.transposeInPlace(); }),
      {"cam2", "transposed"}));
  EXPECT_TRUE(IsInvalidArgumentWith(
      validate_with([](Camera& c) { c.calibration->translation.x() = NAN; }), {"cam2", "finite"}));
  EXPECT_TRUE(IsInvalidArgumentWith(validate_with([](Camera& c) { c.id = "cam1"; }),
                                    {"two cameras", "cam1"}));
  EXPECT_TRUE(IsInvalidArgumentWith(Validate(synth::MakeRingRig(33, 64, 36)), {"33", "32"}));
}

}  // namespace
}  // namespace epipole
