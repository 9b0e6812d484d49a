#include <Eigen/Geometry>

#include "server/conversion/snapshot.h"
#include "tests/support/expect.h"
#include "tests/support/mot_scenario.h"
#include "tests/support/scenario.h"

namespace epipole {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Simulates a rotated camera mount.
Rig RotateCamera(Rig rig, int camera, double degrees) {
  Calibration& calibration = *rig.cameras[camera].calibration;
  const Eigen::AngleAxisd rotation(degrees * M_PI / 180, Eigen::Vector3d(0.6, 0.8, 0));
  calibration.rotation = rotation * calibration.rotation;
  calibration.translation = rotation * calibration.translation;
  return rig;
}

std::vector<std::string> GetExcludedCameras(const StepResult& result) {
  std::vector<std::string> ids;
  for (const CameraResult& camera : result.cameras) {
    if (camera.health.excluded) ids.push_back(camera.camera);
  }
  return ids;
}

class RotatedCamera : public testing::TestWithParam<std::pair<int, double>> {};

TEST_P(RotatedCamera, IsReportedExcludedAndRestored) {
  const auto [cameras, degrees] = GetParam();
  Scenario scenario{.rig = synth::MakeRingRig(cameras, 480, 270), .frame_count = 270, .stride = 3};
  const synth::Renderer rotated(RotateCamera(scenario.rig, 1, degrees), scenario.world);
  scenario.edit = [&](FrameSet& frame_set, const auto&) {
    if (frame_set.number < 30 || frame_set.number >= 180) return;
    frame_set.frames[1].frame.image = rotated.Render(*frame_set.frames[1].capture_time_s).images[1];
  };
  const Scenario::Output outcome = scenario.Run();
  EXPECT_THAT(outcome.CollectWarnings(),
              ElementsAre(HasSubstr("'cam2' shows"), HasSubstr("'cam2' agrees")));

  const StepResult& excluded_result = outcome.results[59];
  EXPECT_THAT(GetExcludedCameras(excluded_result), ElementsAre("cam2"));
  const TargetLabel ground_truth = rotated.Render(excluded_result.time_s).labels[0];
  const double shift_px =
      (ground_truth.views[1].box.Centre() - outcome.labels[59][0].views[1].box.Centre()).norm();
  EXPECT_NEAR(excluded_result.cameras[1].health.reprojection_error_px.value(), shift_px,
              0.25 * shift_px);
  EXPECT_LT((excluded_result.targets[0].world->position - ground_truth.position).norm(), 0.1);
  EXPECT_GT(ComputeIoU(excluded_result.targets[0].views[1].box.value(), ground_truth.views[1].box),
            0.7);

  EXPECT_THAT(GetExcludedCameras(outcome.results.back()), testing::IsEmpty());
  EXPECT_GT(outcome.ComputeAccuracy(0, 85).ComputeAuc(), 0.75);
  for (const CameraResult& camera : outcome.results.back().cameras) {
    EXPECT_LT(camera.health.reprojection_error_px.value(), 4);
  }
}

INSTANTIATE_TEST_SUITE_P(Health, RotatedCamera,
                         testing::Values(std::pair(3, 8.0), std::pair(4, 4.0), std::pair(4, 12.0)));

TEST(Health, ExclusionSurvivesSnapshot) {
  Scenario scenario{.frame_count = 150, .stride = 3};
  const synth::Renderer rotated(RotateCamera(scenario.rig, 0, 6), scenario.world);
  scenario.edit = [&](FrameSet& frame_set, const auto&) {
    if (frame_set.number == 0) return;
    frame_set.frames[0].frame.image = rotated.Render(*frame_set.frames[0].capture_time_s).images[0];
  };
  const SessionState state = scenario.Run().state;
  EXPECT_TRUE(state.health[0].IsExcluded());
  EXPECT_TRUE(
      ValueOrThrow(conversion::ParseSnapshot(conversion::SerialiseSnapshot({"sam2"}, state)))
          .state == state);
}

TEST(Health, DetectsRotatedCameraUnderViewBudget) {
  Scenario scenario{.frame_count = 400, .stride = 2, .views_per_step = 1};
  const synth::Renderer rotated(RotateCamera(scenario.rig, 1, 6), scenario.world);
  scenario.edit = [&](FrameSet& frame_set, const auto&) {
    if (frame_set.number < 30) return;
    frame_set.frames[1].frame.image = rotated.Render(*frame_set.frames[1].capture_time_s).images[1];
  };
  EXPECT_THAT(scenario.Run().CollectWarnings(), ElementsAre(HasSubstr("'cam2' shows")));
}

TEST(Health, DistractorsAndOcclusionCauseNoWarning) {
  const Scenario scenario{.world = synth::MakeDemoWorld(), .frame_count = 300, .stride = 3};
  EXPECT_THAT(scenario.Run().CollectWarnings(), testing::IsEmpty());
}

TEST(Health, ReportsTimestampSkewAndEstimatedLag) {
  Scenario scenario{
      .world = {.balls = {synth::MakeDemoWorld().balls[0]}}, .frame_count = 300, .stride = 3};
  const synth::Renderer renderer(scenario.rig, scenario.world);
  scenario.edit = [&](FrameSet& frame_set, const auto&) {
    const synth::Rendering earlier = renderer.Render(*frame_set.frames[0].capture_time_s - 0.06);
    *frame_set.frames[1].capture_time_s -= 0.06;
    for (const int late : {1, 2}) frame_set.frames[late].frame.image = earlier.images[late];
  };
  const std::vector<CameraResult> cameras = scenario.Run().results.back().cameras;
  EXPECT_NEAR(cameras[1].health.skew_s.value() - cameras[0].health.skew_s.value(), -0.06, 1e-6);
  EXPECT_NEAR(cameras[2].health.skew_s.value(), cameras[0].health.skew_s.value(), 1e-6);
  EXPECT_NEAR(cameras[2].health.lag_s.value(), 0.06, 0.02);
  EXPECT_NEAR(cameras[1].health.lag_s.value_or(0), 0, 0.03);
}

TEST(Health, MotContinuesWithRotatedCameraExcluded) {
  const Rig rig{synth::MakePerimeterRig(4, 12, 4).cameras, 5};
  const Rig rotated = RotateCamera(rig, 2, 5);
  for (uint32_t seed = 1; seed <= 5; ++seed) {
    MotSession session(rig);
    synth::CrowdSimulator simulator({.seed = seed});
    std::vector<std::string> warnings;
    ClearMotAccumulator accuracy;
    for (int step = 0; step < 150; ++step) {
      simulator.Advance(1 / rig.fps);
      FrameSet frames;
      for (const Camera& camera : (step >= 30 && step < 100 ? rotated : rig).cameras) {
        frames.frames.emplace_back(camera.id).detections = simulator.Detect(camera);
      }
      const StepResult result = ValueOrThrow(session.ProcessFrameSet(frames));
      warnings.append_range(result.warnings);
      if (step >= 70 && step < 100)
        accuracy.Add(simulator.GetGroundTruth(), ExtractGroundPoints(result));
    }
    EXPECT_THAT(warnings, ElementsAre(HasSubstr("'cam3' shows"), HasSubstr("'cam3' agrees")))
        << seed;
    EXPECT_GT(accuracy.ComputeMota(), 0.9) << seed;
  }
}

}  // namespace
}  // namespace epipole
