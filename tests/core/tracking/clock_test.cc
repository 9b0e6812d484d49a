#include <set>

#include "tests/support/expect.h"
#include "tests/support/mot_scenario.h"

namespace epipole {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

struct TimedWalk {
  std::vector<std::string> warnings;
  std::set<std::string> ids;
  std::vector<StepResult> results;
};

// Tracks two walking people at 10 fps. `get_time_s` gives each frame's capture time.
TimedWalk TrackTimedWalk(int camera_count,
                         const std::function<double(int step, int camera)>& get_time_s) {
  Rig rig{synth::MakePerimeterRig(4, 12, 4).cameras, 10};
  rig.cameras.resize(camera_count);
  MotSession session(rig);
  TimedWalk walk;
  for (int step = 0; step < 60; ++step) {
    FrameSet frames = session.MakeDetections({{step / 10.0 - 3, 1}, {2, 3 - step / 10.0}});
    for (int camera = 0; camera < camera_count; ++camera)
      frames.frames[camera].capture_time_s = get_time_s(step, camera);
    const StepResult& result =
        walk.results.emplace_back(ValueOrThrow(session.ProcessFrameSet(frames)));
    walk.warnings.append_range(result.warnings);
    for (const TargetResult& target : result.targets) walk.ids.insert(target.id);
  }
  return walk;
}

TEST(Clock, OneWrongTimestampKeepsIds) {
  for (const int camera_count : {1, 2, 4}) {
    for (const bool in_all_cameras : {false, true}) {
      for (const double error_s : {15.0, -15.0, 3600.0}) {
        const TimedWalk walk = TrackTimedWalk(camera_count, [&](int step, int camera) {
          return step / 10.0 + (step == 30 && (in_all_cameras || camera == 0) ? error_s : 0);
        });
        SCOPED_TRACE(testing::Message() << camera_count << " " << in_all_cameras << " " << error_s);
        EXPECT_THAT(walk.ids, ElementsAre("1", "2"));
        EXPECT_EQ(walk.results[30].targets.size(), 2);
        EXPECT_THAT(walk.warnings, testing::Contains(HasSubstr("capture time")));
      }
    }
  }
}

TEST(Clock, ClockStepKeepsIdsOfContinuingTracks) {
  const TimedWalk walk =
      TrackTimedWalk(2, [](int step, int) { return step / 10.0 + (step >= 30 ? 15 : 0); });
  EXPECT_THAT(walk.ids, ElementsAre("1", "2"));
  EXPECT_THAT(walk.warnings, ElementsAre(HasSubstr("jumps by 15.1 s")));
}

TEST(Clock, ConfirmedGapDeletesTracksThatEnded) {
  MotSession session({synth::MakePerimeterRig(4, 12, 4).cameras, 10});
  for (int step = 0; step < 12; ++step) {
    FrameSet frames = session.MakeDetections({{step < 10 ? -3 : 3, 0}});
    for (CameraFrame& frame : frames.frames)
      frame.capture_time_s = step / 10.0 + (step < 10 ? 0 : 15);
    ValueOrThrow(session.ProcessFrameSet(frames));
  }
  EXPECT_THAT(session.state.mot().tracks, ElementsAre(testing::Field(&GroundTrack::id, 2)));
}

TEST(Clock, ExcludesCameraWhileItsSkewIsTooLarge) {
  for (const int camera_count : {2, 4}) {
    const TimedWalk walk = TrackTimedWalk(camera_count, [](int step, int camera) {
      return step / 10.0 + (camera == 1 && step >= 10 && step < 30 ? 0.8 : 0);
    });
    EXPECT_THAT(walk.warnings,
                ElementsAre(HasSubstr("'cam2' is out of sync"), HasSubstr("'cam2' has recovered")));
    EXPECT_THAT(walk.ids, ElementsAre("1", "2"));
    EXPECT_TRUE(walk.results[29].cameras[1].health.excluded);
    EXPECT_NEAR(walk.results[29].cameras[1].skew_s.value(), 0.8, 1e-9);
    EXPECT_EQ(walk.results[29].targets[0].views[1].visibility, Visibility::kNoFrame);
    EXPECT_EQ(walk.results[30].targets[0].views[1].visibility, Visibility::kVisible);
  }
}

TEST(Clock, SkewedCameraStaysExcludedInFrameSetsOfItsOwn) {
  MotSession session({synth::MakePerimeterRig(3, 12, 4).cameras, 10});
  std::vector<std::string> warnings;
  for (int step = 0; step < 40; ++step) {
    FrameSet frames = session.MakeDetections({{step / 10.0 - 3, 1}});
    for (CameraFrame& frame : frames.frames) frame.capture_time_s = step / 10.0;
    *frames.frames[0].capture_time_s += 3600;
    if (step % 2 == 1) frames.frames.resize(1);
    const StepResult result = ValueOrThrow(session.ProcessFrameSet(frames));
    EXPECT_NEAR(result.time_s, step / 10.0, 1e-9);
    warnings.append_range(result.warnings);
  }
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("'cam1' is out of sync")));
}

TEST(Clock, WarnsOnceOfStepsTooFarApartToKeepIds) {
  const auto get_warnings = [](double step_s) {
    return TrackTimedWalk(4, [&](int step, int) { return step * step_s; }).warnings;
  };
  EXPECT_THAT(get_warnings(0.5), testing::IsEmpty());
  EXPECT_THAT(get_warnings(1), ElementsAre(HasSubstr("1.0 s apart, which is too slow")));
}

}  // namespace
}  // namespace epipole
