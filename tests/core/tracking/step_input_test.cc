// Edge-case boxes and frames: which are tracked, and which are rejected.
#include <opencv2/imgproc.hpp>
#include <random>

#include "tests/support/expect.h"
#include "tests/support/scenario.h"

namespace epipole {
namespace {

// A red rectangle on a noisy background, in one uncalibrated camera.
FrameSet MakeRectangleFrameSet(int64_t number, const Box& object, cv::Size size = {640, 360}) {
  cv::Mat image(size, CV_8UC3);
  cv::RNG(1).fill(image, cv::RNG::UNIFORM, 90, 130);
  const cv::Rect2d area(object.top_left.x(), object.top_left.y(), object.size.x(), object.size.y());
  cv::rectangle(image, area, {30, 30, 220}, cv::FILLED);
  return {number, {{"cam", {image}}}};
}

FrameSet WithAddedTarget(FrameSet frames, const Box& box) {
  frames.add.push_back({"thing", {{"cam", box}}});
  return frames;
}

SessionState MakeSingleCameraState() { return {.rig = {.cameras = {{"cam"}}}}; }

class EdgeCaseBox : public testing::TestWithParam<Box> {};

TEST_P(EdgeCaseBox, Tracks) {
  SessionState state = MakeSingleCameraState();
  Box box = GetParam();
  ValueOrThrow(RunSingleStep(state, WithAddedTarget(MakeRectangleFrameSet(0, box), box)));
  ViewResult view;
  for (int number = 1; number <= 15; ++number) {
    box.top_left += Eigen::Vector2d(3, 1);
    view =
        ValueOrThrow(RunSingleStep(state, MakeRectangleFrameSet(number, box))).targets[0].views[0];
  }
  EXPECT_EQ(view.visibility, Visibility::kVisible);
  EXPECT_GT(ComputeIoU(view.box.value(), Intersect(box, Box::FromXywh(0, 0, 640, 360))), 0.6);
}

INSTANTIATE_TEST_SUITE_P(
    Boxes, EdgeCaseBox,
    testing::Values(Box::FromXywh(40, 100, 500, 10), Box::FromXywh(100.25, 80.75, 30.5, 41.125),
                    Box::FromXywh(0.5, 0.5, 40, 40), Box::FromXywh(-30, 100, 40, 40),
                    Box::FromXywh(200, 100, 8, 8), Box::FromXywh(20, 10, 520, 310)));

TEST(Boxes, RejectsInvalidBoxNamingTargetAndCamera) {
  for (const Box& box :
       {Box::FromXywh(10, 10, 0, 20), Box::FromXywh(10, 10, 20, -5), Box::FromXywh(NAN, 10, 20, 20),
        Box::FromXywh(10, 10, INFINITY, 20), Box::FromXywh(640, 10, 20, 20),
        Box::FromXywh(-30, -30, 30, 30), Box::FromXywh(0.2, 0.3, 0.1, 0.1)}) {
    SessionState state = MakeSingleCameraState();
    EXPECT_TRUE(IsInvalidArgumentWith(
        RunSingleStep(state, WithAddedTarget(MakeRectangleFrameSet(0, {}), box)),
        {"'thing'", "'cam'"}));
  }
}

TEST(Boxes, AcceptedBoxGivesFiniteResultsWithinImage) {
  std::mt19937 random(6);
  std::uniform_real_distribution<double> unit;
  int accepted = 0;
  for (int trial = 0; trial < 40; ++trial) {
    const Box box{{700 * unit(random) - 100, 400 * unit(random) - 60},
                  {std::pow(2000, unit(random)), std::pow(2000, unit(random))}};
    SessionState state = MakeSingleCameraState();
    if (!RunSingleStep(
             state, WithAddedTarget(MakeRectangleFrameSet(0, Box::FromXywh(300, 150, 60, 60)), box))
             .ok())
      continue;
    ++accepted;
    for (int number = 1; number < 3; ++number) {
      const ViewResult view =
          ValueOrThrow(RunSingleStep(state, MakeRectangleFrameSet(number, {}))).targets[0].views[0];
      EXPECT_TRUE(view.score >= 0 && view.score <= 1);
      EXPECT_TRUE(!view.box ||
                  ComputeOverlapRatio(*view.box, Box::FromXywh(0, 0, 640, 360)) > 0.999);
    }
  }
  EXPECT_GT(accepted, 20);
}

TEST(Frames, RejectsSizeChangeNamingBothSizes) {
  SessionState state = MakeSingleCameraState();
  const Box box = Box::FromXywh(100, 100, 40, 40);
  ValueOrThrow(RunSingleStep(state, WithAddedTarget(MakeRectangleFrameSet(0, box), box)));
  EXPECT_TRUE(IsInvalidArgumentWith(RunSingleStep(state, MakeRectangleFrameSet(1, box, {320, 180})),
                                    {"320x180", "640x360"}));
  EXPECT_EQ(ValueOrThrow(RunSingleStep(state, MakeRectangleFrameSet(1, box))).targets[0].status,
            TrackStatus::kTracked);

  SessionState calibrated{synth::MakeRingRig(1, 360, 640)};
  calibrated.rig.cameras[0].id = "cam";
  EXPECT_TRUE(IsInvalidArgumentWith(RunSingleStep(calibrated, MakeRectangleFrameSet(0, box)),
                                    {"640x360", "360x640", "rotated"}));
}

TEST(Frames, RejectsChangesInconsistentWithSession) {
  SessionState state = MakeSingleCameraState();
  const Box box = Box::FromXywh(100, 100, 40, 40);
  ValueOrThrow(RunSingleStep(state, WithAddedTarget(MakeRectangleFrameSet(5, box), box)));
  EXPECT_TRUE(
      IsInvalidArgumentWith(RunSingleStep(state, MakeRectangleFrameSet(5, box)), {"above 5"}));
  EXPECT_TRUE(IsInvalidArgumentWith(
      RunSingleStep(state, WithAddedTarget(MakeRectangleFrameSet(6, box), box)),
      {"already exists"}));
  EXPECT_TRUE(IsInvalidArgumentWith(RunSingleStep(state, {.number = 6, .remove = {"other"}}),
                                    {"no target 'other'"}));
  EXPECT_TRUE(IsInvalidArgumentWith(
      RunSingleStep(state, {.number = 6, .correct = {{"thing", {{"cam", box}}}}}), {"no frame"}));
  FrameSet unknown_camera = MakeRectangleFrameSet(6, box);
  unknown_camera.frames[0].camera = "side";
  EXPECT_TRUE(IsInvalidArgumentWith(RunSingleStep(state, unknown_camera), {"no camera 'side'"}));
}

TEST(Frames, TracksGreyImagesAndMixedResolutions) {
  Scenario scenario;
  scenario.rig.cameras[1] = synth::MakeRingRig(4, 800, 600).cameras[1];
  scenario.rig.cameras[2] = synth::MakeRingRig(4, 320, 240).cameras[2];
  scenario.edit = [](FrameSet& set, const auto&) {
    for (CameraFrame& camera_frame : set.frames) {
      cv::Mat grey;
      cv::cvtColor(camera_frame.frame.image.pixels(), grey, cv::COLOR_BGR2GRAY);
      camera_frame.frame.image = grey;
    }
  };
  EXPECT_GT(scenario.Run().ComputeAccuracy().ComputeAuc(), 0.75);
}

TEST(Frames, AddedCameraGetsProjectedBoxOfTargetSize) {
  Scenario scenario{.frame_count = 17};
  scenario.edit = [&, rig = scenario.rig](FrameSet& set, const auto&) {
    if (set.number == 0 || set.number == 10) set.rig = rig;
    if (set.number > 10) return;
    set.frames.pop_back();
    if (set.number > 0) return;
    set.rig->cameras.pop_back();
    set.add[0].boxes.pop_back();
  };
  const Scenario::Output output = scenario.Run();
  for (int step = 10; step < 17; ++step) {
    EXPECT_GT(ComputeIoU(output.results[step].targets[0].views[3].box.value(),
                         output.labels[step][0].views[3].box),
              0.6)
        << step;
  }
  EXPECT_EQ(output.results.back().targets[0].views[3].visibility, Visibility::kVisible);
}

TEST(Frames, HintedRegionsPreserveAccuracy) {
  const Scenario full_frames;
  const auto reference = full_frames.Run();
  Scenario regions;
  regions.edit = [&](FrameSet& set, const auto&) {
    for (size_t view = 0; view < set.frames.size() && set.number >= 4; ++view) {
      const auto [corner, size] = reference.results[set.number - 4].cameras[view].region_hint;
      const cv::Rect hint = cv::Rect2d(corner.x(), corner.y(), size.x(), size.y());
      Frame& frame = set.frames[view].frame;
      EXPECT_LT(hint.area(), frame.image.pixels().total() / 2);
      frame = {.image = frame.image.pixels()(hint), .region_origin = hint.tl()};
    }
  };
  EXPECT_NEAR(regions.Run().ComputeAccuracy().ComputeAuc(),
              reference.ComputeAccuracy().ComputeAuc(), 0.01);
}

}  // namespace
}  // namespace epipole
