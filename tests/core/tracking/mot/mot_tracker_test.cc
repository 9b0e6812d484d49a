#include <random>

#include "core/synth/world.h"
#include "tests/support/expect.h"
#include "tests/support/mot_scenario.h"

namespace epipole {
namespace {

using Eigen::Vector2d;
using testing::ElementsAre;
using testing::HasSubstr;

void ExpectMinAccuracy(const MotScenario& scenario, double min_mota, double min_idf1) {
  const ClearMotAccumulator accuracy = scenario.Run();
  EXPECT_GT(accuracy.ComputeMota(), min_mota)
      << scenario.fps << " fps, " << scenario.rig.cameras.size();
  EXPECT_GT(accuracy.ComputeIdf1(), min_idf1)
      << scenario.fps << " fps, " << scenario.rig.cameras.size();
}

Vector2d GetGroundPosition(const TargetResult& person) { return person.world->position.head<2>(); }

Rig MakeRigAtFps(double fps, Rig rig = synth::MakePerimeterRig(3, 12, 4)) {
  rig.fps = fps;
  return rig;
}

TEST(MotTracker, TracksFromTwoToSixtyFps) {
  for (const double fps : {2, 7, 25, 60})
    ExpectMinAccuracy({.crowd_options = {.seed = 5}, .fps = fps, .seconds = 12}, 0.97, 0.9);
}

TEST(MotTracker, TracksWithAnyCameraCountAndOrder) {
  std::minstd_rand random(1);
  for (const int cameras : {1, 2, 4, 7, 16}) {
    ExpectMinAccuracy(
        {.rig = synth::MakePerimeterRig(cameras, 10, 5),
         .crowd_options = {.people = 8, .side_m = 10, .seed = 6},
         .edit = [&](FrameSet& frames) { std::ranges::shuffle(frames.frames, random); }},
        cameras == 1 ? 0.85 : 0.97, cameras == 1 ? 0.75 : 0.9);
  }
}

TEST(MotTracker, TracksChildrenRunnersAndOverheadViews) {
  ExpectMinAccuracy({.crowd_options = {.child_fraction = 0.5, .seed = 7}}, 0.97, 0.9);
  ExpectMinAccuracy({synth::MakePerimeterRig(4, 20, 7),
                     {.people = 12, .side_m = 20, .speed_m_s = 6, .seed = 8},
                     25,
                     10},
                    0.97, 0.9);
  ExpectMinAccuracy({synth::MakeCeilingRig(4, 12, 4, /*fisheyes=*/true), {.seed = 9}}, 0.97, 0.9);
  ExpectMinAccuracy(
      {synth::MakeCeilingRig(16, 24, 4, false), {.people = 80, .side_m = 24, .seed = 10}}, 0.95,
      0.88);
}

TEST(MotTracker, ToleratesCameraLossAndDistantOrigin) {
  ExpectMinAccuracy(
      {.edit = [](FrameSet& frames) { frames.frames.resize(frames.number < 30 ? 4 : 3); }}, 0.97,
      0.9);

  const Eigen::Vector3d origin(4e5, 6e6, 0);
  Rig rig = MakeRigAtFps(5);
  for (Camera& camera : rig.cameras)
    camera.calibration->translation -= camera.calibration->rotation * origin;
  MotSession session(rig);
  for (int step = 0; step < 10; ++step) {
    const Vector2d point = origin.head<2>() + Vector2d(0.2 * step, 1);
    const StepResult result =
        ValueOrThrow(session.ProcessFrameSet(session.MakeDetections({point})));
    ASSERT_EQ(result.targets.size(), 1);
    EXPECT_LT((GetGroundPosition(result.targets[0]) - point).norm(), 0.15);
  }
}

TEST(MotTracker, CameraBiasDoesNotDuplicateTracks) {
  MotScenario scenario{.crowd_options = {.people = 10, .seed = 11}, .seconds = 30};
  scenario.edit = [rig = scenario.rig](FrameSet& frames) mutable {
    if (frames.number != 0) return;
    for (int i = 0; i < 4; ++i) {
      Calibration& camera = *rig.cameras[i].calibration;
      camera.translation +=
          camera.rotation * Eigen::Vector3d(i % 2 - 0.5, i < 2 ? 0.3 : -0.3, 0) / 2;
    }
    rig.fps = 5;
    frames.rig = rig;
  };
  ExpectMinAccuracy(scenario, 0.95, 0.8);
}

TEST(MotTracker, ReportsPositionVelocityBoxesAndVisibility) {
  MotSession session(MakeRigAtFps(10));
  StepResult result;
  FrameSet frames;
  for (int step = 0; step <= 20; ++step) {
    frames = session.MakeDetections({{0.1 * step, 1}});
    frames.frames[1].detections->clear();
    if (step == 20) frames.frames.pop_back();
    result = ValueOrThrow(session.ProcessFrameSet(frames));
  }
  ASSERT_EQ(result.targets.size(), 1);
  const TargetResult& person = result.targets[0];
  EXPECT_EQ(person.id, "1");
  EXPECT_LT((person.world->position - Eigen::Vector3d(2, 1, 0)).norm(), 0.1);
  EXPECT_LT((person.world->velocity - Eigen::Vector3d(1, 0, 0)).norm(), 0.1);
  EXPECT_EQ(person.views[0].box, frames.frames[0].detections->at(0).box);
  EXPECT_EQ(person.views[0].visibility, Visibility::kVisible);
  EXPECT_EQ(person.views[1].visibility, Visibility::kOccluded);
  EXPECT_GT(ComputeIoU(*person.views[1].box,
                       session.MakeDetections({{2, 1}}).frames[1].detections->at(0).box),
            0.7);
  EXPECT_EQ(person.views[2].visibility, Visibility::kNoFrame);
}

TEST(MotTracker, CrossingRaysCreateNoFalseTracks) {
  // The rays to the two people also cross at (-1, 1) and (1, -1), where the boxes would nearly fit.
  Rig rig{{synth::MakeLookAtCamera(0, 1920, 1080, 1.5, {-25, 0, 2}, {0, 0, 1}),
           synth::MakeLookAtCamera(1, 1920, 1080, 1.5, {0, -25, 2}, {0, 0, 1})},
          5};
  MotSession session(rig);
  for (int step = 0; step < 10; ++step) {
    const StepResult result =
        ValueOrThrow(session.ProcessFrameSet(session.MakeDetections({{-1, -1}, {1, 1}})));
    ASSERT_EQ(result.targets.size(), 2);
    for (const TargetResult& person : result.targets) {
      EXPECT_NEAR(GetGroundPosition(person).prod(), 1, 0.3);
    }
  }
}

TEST(MotTracker, DistantViewHasLargeDepthVariance) {
  MotSession session({{synth::MakeLookAtCamera(0, 1920, 1080, 1.5, {-30, 0, 3}, {0, 0, 1})}, 5});
  StepResult result;
  for (int i = 0; i < 3; ++i)
    result = ValueOrThrow(session.ProcessFrameSet(session.MakeDetections({{0, 0}, {-22, 1}})));
  ASSERT_EQ(result.targets.size(), 2);
  const bool far_first = GetGroundPosition(result.targets[0]).x() > -10;
  const Eigen::Matrix3d far = result.targets[far_first ? 0 : 1].world->covariance;
  const Eigen::Matrix3d near = result.targets[far_first ? 1 : 0].world->covariance;
  EXPECT_GT(far(0, 0), 10 * far(1, 1));
  EXPECT_GT(far(0, 0), 4 * near(0, 0));
}

TEST(MotTracker, LocalisesFromHeadWhenFeetAreOccludedOrTruncated) {
  MotSession occluded_session(MakeRigAtFps(5));
  for (int step = 0; step < 5; ++step) {
    FrameSet frames = occluded_session.MakeDetections({{1, 2}});
    for (CameraFrame& frame : frames.frames) frame.detections->at(0).box.size.y() *= 0.55;
    const StepResult result = ValueOrThrow(occluded_session.ProcessFrameSet(frames));
    if (step < 2) continue;
    ASSERT_EQ(result.targets.size(), 1);
    EXPECT_LT((GetGroundPosition(result.targets[0]) - Vector2d(1, 2)).norm(), 0.15);
  }

  MotSession truncated_session(
      {{synth::MakeLookAtCamera(0, 1920, 1080, 0.6, {0, 0, 3}, {20, 0, 0})}, 5});
  FrameSet frames = truncated_session.MakeDetections({{3.2, 0.3}});
  Box& box = frames.frames[0].detections->at(0).box;
  ASSERT_LT(ComputeOverlapRatio(box, truncated_session.state.rig.cameras[0].Bounds()), 0.7);
  box = Intersect(box, truncated_session.state.rig.cameras[0].Bounds());
  for (int step = 0; step < 3; ++step) ValueOrThrow(truncated_session.ProcessFrameSet(frames));
  EXPECT_LT(
      (GetGroundPosition(ValueOrThrow(truncated_session.ProcessFrameSet(frames)).targets.at(0)) -
       Vector2d(3.2, 0.3))
          .norm(),
      0.2);
}

TEST(MotTracker, KeepsIdThroughThreeSecondOcclusion) {
  MotSession session(MakeRigAtFps(10));
  std::vector<std::string> reported_ids;
  for (int step = 0; step < 70; ++step) {
    const bool hidden = step >= 20 && step < 50;
    const StepResult result = ValueOrThrow(session.ProcessFrameSet(
        hidden ? session.MakeDetections({}) : session.MakeDetections({{0.1 * step - 4, 0}})));
    if (step == 20) {
      EXPECT_EQ(result.targets.at(0).status, TrackStatus::kCoasting);
    }
    if (step % 21 == 0) reported_ids.push_back(result.targets.empty() ? "" : result.targets[0].id);
  }
  EXPECT_THAT(reported_ids, ElementsAre("1", "1", "", "1"));
}

TEST(MotTracker, KeepsIdForConfiguredMaxTrackAge) {
  for (const auto& [max_track_age_s, expected_id] : {std::pair(2.0, "2"), std::pair(4.0, "1")}) {
    MotSession session(MakeRigAtFps(10));
    session.state.lifecycle.max_track_age_s = max_track_age_s;
    StepResult result;
    for (int step = 0; step < 60; ++step) {
      const bool hidden = step >= 20 && step < 50;
      result = ValueOrThrow(session.ProcessFrameSet(hidden ? session.MakeDetections({})
                                                           : session.MakeDetections({{1, 0}})));
    }
    EXPECT_EQ(result.targets.at(0).id, expected_id);
  }
}

TEST(MotTracker, ConfirmsLaterWithHigherConfirmationProbability) {
  const auto count_steps_until_reported = [](double probability) {
    MotSession session(MakeRigAtFps(10));
    session.state.lifecycle.confirmation_probability = probability;
    int step_count = 0;
    for (; step_count < 100; ++step_count) {
      FrameSet frames = session.MakeDetections({{1, 0}});
      frames.frames.resize(1);
      if (!ValueOrThrow(session.ProcessFrameSet(frames)).targets.empty()) break;
    }
    return step_count;
  };
  EXPECT_LT(count_steps_until_reported(0.65), count_steps_until_reported(0.99));
  EXPECT_LT(count_steps_until_reported(0.99), 100);
}

// Two people meet while undetected and each reverses, so motion alone predicts that they crossed.
TEST(MotTracker, ReidentifiesByColourDescriptor) {
  for (const bool has_descriptors : {false, true}) {
    MotSession session(MakeRigAtFps(5));
    StepResult result;
    std::string left_id;
    for (int step = 0; step <= 30; ++step) {
      const double x = 0.15 * std::abs(step - 15);
      FrameSet frames =
          x < 0.5 ? session.MakeDetections({}) : session.MakeDetections({{-x, 0}, {x, 0}});
      for (CameraFrame& frame : frames.frames) {
        for (size_t i = 0; has_descriptors && i < frame.detections->size(); ++i) {
          frame.detections->at(i).colour_descriptor.emplace().colours.fill(i == 0 ? 60 : 200);
        }
      }
      result = ValueOrThrow(session.ProcessFrameSet(frames));
      if (step == 0)
        left_id = result.targets.at(GetGroundPosition(result.targets.at(0)).x() < 0 ? 0 : 1).id;
    }
    ASSERT_EQ(result.targets.size(), 2);
    EXPECT_EQ(result.targets[GetGroundPosition(result.targets[0]).x() < 0 ? 0 : 1].id == left_id,
              has_descriptors);
  }
}

TEST(MotTracker, CompensatesForCameraSkew) {
  MotSession session(MakeRigAtFps(10));
  StepResult result;
  for (int step = 0; step < 20; ++step) {
    const auto make_frames_at = [&](double time_s) {
      return session.MakeDetections({{3 * time_s - 3, 0}});
    };
    FrameSet frames = make_frames_at(step / 10.0);
    for (CameraFrame& frame : frames.frames) frame.capture_time_s = step / 10.0;
    frames.frames[2] = make_frames_at(step / 10.0 - 0.3).frames[2];
    frames.frames[2].capture_time_s = step / 10.0 - 0.3;
    result = ValueOrThrow(session.ProcessFrameSet(frames));
  }
  ASSERT_EQ(result.targets.size(), 1);
  EXPECT_EQ(result.targets[0].views[2].visibility, Visibility::kVisible);
  EXPECT_NEAR(GetGroundPosition(result.targets[0]).x(), 2.7, 0.1);
  EXPECT_NEAR(*result.cameras[2].skew_s, -0.3, 1e-9);
}

TEST(MotTracker, ReportsTrackBetweenFramesOfLowRateCamera) {
  MotSession session(MakeRigAtFps(30));
  for (int step = 0; step < 150; ++step) {
    FrameSet frames = session.MakeDetections({{step / 30.0 - 2, 0}});
    frames.frames[0].detections->clear();
    frames.frames.resize(step % 6 == 0 ? 2 : 1);
    const StepResult result = ValueOrThrow(session.ProcessFrameSet(frames));
    if (step < 30) continue;
    ASSERT_EQ(result.targets.size(), 1) << step;
    EXPECT_EQ(result.targets[0].status, TrackStatus::kTracked);
    EXPECT_NEAR(GetGroundPosition(result.targets[0]).x(), step / 30.0 - 2, 0.3);
  }
  // If the camera stops, the track is no longer reported after 3 s.
  FrameSet others = session.MakeDetections({});
  others.frames.resize(1);
  for (int step = 0; step < 90; ++step) ValueOrThrow(session.ProcessFrameSet(others));
  EXPECT_THAT(ValueOrThrow(session.ProcessFrameSet(others)).targets, testing::IsEmpty());
}

TEST(MotTracker, ConfirmsSingleViewTrackUnlessScoreIsLow) {
  for (const auto& [cameras, score, expected] :
       {std::tuple(12, 0.8, 1), {1, 0.4, 1}, {1, 0.12, 0}}) {
    MotSession session(MakeRigAtFps(10, synth::MakePerimeterRig(cameras, 12, 4)));
    FrameSet frames = session.MakeDetections({});
    frames.frames[0] = session.MakeDetections({{1, 1}}).frames[0];
    frames.frames[0].detections->at(0).score = score;
    for (int step = 0; step < (expected == 1 ? 20 : 300); ++step)
      ValueOrThrow(session.ProcessFrameSet(frames));
    EXPECT_EQ(ValueOrThrow(session.ProcessFrameSet(frames)).targets.size(), expected) << score;
  }
}

TEST(MotTracker, AssignsNewIdAfterMaxTrackAge) {
  MotSession session(MakeRigAtFps(5));
  for (const auto& [time_s, id] : {std::pair(0.0, "1"), {2, "1"}, {12, "2"}}) {
    // The frames of the gap show nobody. A single jump could be a wrong timestamp.
    while (session.state.clock && session.state.clock->time_s + 2 < time_s) {
      FrameSet empty = session.MakeDetections({});
      empty.frames[0].capture_time_s = session.state.clock->time_s + 2;
      ValueOrThrow(session.ProcessFrameSet(empty));
    }
    FrameSet frames = session.MakeDetections({{1, 1}});
    frames.frames[0].capture_time_s = time_s;
    EXPECT_EQ(ValueOrThrow(session.ProcessFrameSet(frames)).targets.at(0).id, id);
  }
}

TEST(MotTracker, ReportsOnlyTracksInExplicitArea) {
  MotSession session(MakeRigAtFps(5), {}, GroundArea{{0, -5}, {5, 5}});
  std::vector<size_t> counts;
  for (int step = 0; step < 12; ++step) {
    const FrameSet frames = session.MakeDetections({{0.2 * step - 1.1, 0}, {-4, 3}});
    counts.push_back(ValueOrThrow(session.ProcessFrameSet(frames)).targets.size());
  }
  EXPECT_THAT(counts, ElementsAre(0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1));
  EXPECT_EQ(session.state.mot().last_id, 1);
}

TEST(MotTracker, RigChangePreservesIdsAndDescriptors) {
  MotSession session(MakeRigAtFps(5));
  FrameSet frames = session.MakeDetections({{1, 1}});
  frames.frames[2].detections->at(0).colour_descriptor.emplace().colours.fill(77);
  ValueOrThrow(session.ProcessFrameSet(frames));
  frames = session.MakeDetections({{1, 1}});
  frames.frames.erase(frames.frames.begin());
  const std::vector<Camera> old_cameras = session.state.rig.cameras;
  frames.rig = {{old_cameras[2], old_cameras[1]}, 5};
  EXPECT_EQ(ValueOrThrow(session.ProcessFrameSet(frames)).targets.at(0).id, "1");
  EXPECT_EQ(session.state.mot().tracks[0].colour_descriptors[0]->colours[0], 77);
  EXPECT_FALSE(session.state.mot().tracks[0].colour_descriptors[2]);

  frames.rig->floor = false;
  EXPECT_TRUE(IsInvalidArgumentWith(session.ProcessFrameSet(frames), {"no floor"}));
}

TEST(MotTracker, WarnsOnceAboutRigInFeet) {
  const MotSession reference_session(MakeRigAtFps(5, synth::MakePerimeterRig(1, 12, 4)));
  Rig rig = reference_session.state.rig;
  rig.cameras[0].calibration->translation *= 3.28;
  MotSession session(rig);
  std::vector<std::string> warnings;
  for (int step = 0; step < 150; ++step) {
    const StepResult result =
        ValueOrThrow(session.ProcessFrameSet(reference_session.MakeDetections({{1, -2}, {0, 3}})));
    warnings.insert(warnings.end(), result.warnings.begin(), result.warnings.end());
  }
  EXPECT_THAT(warnings, ElementsAre(testing::AllOf(HasSubstr("cam1"), HasSubstr("metres"))));
}

TEST(MotTracker, RejectsInvalidInputWithReason) {
  MotSession session(MakeRigAtFps(5));
  const auto step_with = [&](const Detection& detection) {
    FrameSet frames = session.MakeDetections({});
    frames.frames[1].detections->push_back(detection);
    return session.ProcessFrameSet(frames);
  };
  EXPECT_TRUE(IsInvalidArgumentWith(step_with({Box::FromXywh(5, NAN, 9, 9)}), {"cam2", "finite"}));
  EXPECT_TRUE(IsInvalidArgumentWith(step_with({Box::FromXywh(5, 5, -9, 9)}), {"cam2", "negative"}));
  EXPECT_TRUE(IsInvalidArgumentWith(step_with({Box::FromXywh(0.4, 0.3, 0.1, 0.3)}),
                                    {"cam2", "not fractions"}));
  EXPECT_TRUE(
      IsInvalidArgumentWith(step_with({Box::FromXywh(5, 5, 9, 9), 87}), {"cam2", "score 87"}));
  // Detectors routinely produce such boxes, so they are ignored, not rejected.
  for (const Box& box : {Box::FromXywh(-90, 5, 9, 9), Box::FromXywh(1920, 5, 0, 9),
                         Box::FromXywh(0, 0, 1e300, 1e300)}) {
    EXPECT_THAT(ValueOrThrow(step_with({box})).targets, testing::IsEmpty());
  }
  EXPECT_TRUE(IsInvalidArgumentWith(session.ProcessFrameSet({.remove = {"1"}}), {"people mode"}));
  EXPECT_TRUE(IsInvalidArgumentWith(
      session.ProcessFrameSet({.frames = {{"cam1", {cv::Mat(1080, 1920, CV_8U)}}}}),
      {"cam1", "detections, not images"}));
}

TEST(MotTracker, CapsTrackCountWithWarning) {
  MotSession session(MakeRigAtFps(5, synth::MakePerimeterRig(4, 60, 50)));
  StepResult result;
  for (const double offset : {0, 1}) {
    std::vector<Vector2d> points;
    for (int row = 0; row < 32; ++row) {
      for (int column = 0; column < 32; ++column)
        points.emplace_back(column - 32 * offset, row - 16);
    }
    result = ValueOrThrow(session.ProcessFrameSet(session.MakeDetections(points)));
  }
  EXPECT_EQ(session.state.mot().tracks.size(), kMaxPeople);
  EXPECT_THAT(result.warnings, ElementsAre(HasSubstr("over 1500 people")));
}

}  // namespace
}  // namespace epipole
