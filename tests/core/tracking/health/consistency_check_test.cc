#include <Eigen/Geometry>
#include <deque>

#include "server/conversion/snapshot.h"
#include "tests/support/expect.h"
#include "tests/support/mot_scenario.h"
#include "tests/support/scenario.h"

namespace epipole {
namespace {

using testing::Contains;
using testing::ContainsRegex;

enum class Fault { kSwapped, kUpsideDown, kLate, kTurned, kFrozen };

struct FaultCase {
  Fault fault;
  std::string expected_warning;  // A regular expression.
};

// The first camera has the fault.
const FaultCase kFaultCases[] = {
    {Fault::kSwapped, "'cam1' and 'cam2' appear to be swapped"},
    {Fault::kUpsideDown, "'cam1' is rotated.*upside down"},
    {Fault::kLate, R"('cam1' is out of sync.* (0\.[89]|1\.[0-2]) s after)"},
    {Fault::kTurned, "'cam1' shows the targets.* moved"},
    {Fault::kFrozen, "'cam1' is frozen"}};

// The rig that produces the images, where `rig` is the one that the session has.
Rig MakeFaultyRig(Rig rig, Fault fault) {
  Calibration& first = *rig.cameras[0].calibration;
  if (fault == Fault::kSwapped) std::swap(first, *rig.cameras[1].calibration);
  if (fault == Fault::kUpsideDown || fault == Fault::kTurned) {
    const auto rotation = fault == Fault::kTurned
                              ? Eigen::AngleAxisd(0.17, Eigen::Vector3d(0.8, 0.6, 0))
                              : Eigen::AngleAxisd(M_PI, Eigen::Vector3d::UnitZ());
    first.rotation = rotation * first.rotation;
    first.translation = rotation * first.translation;
  }
  return rig;
}

// Selects unevenly spaced cameras from a ring of nine, since a symmetric rig fits several swaps.
Rig SelectCameras(const Rig& ring, int camera_count) {
  Rig rig = ring;
  rig.cameras[1].calibration = ring.cameras[2].calibration;
  rig.cameras[2].calibration = ring.cameras[5].calibration;
  rig.cameras.resize(camera_count);
  return rig;
}

class CameraFaults : public testing::TestWithParam<std::tuple<int, FaultCase>> {};

TEST_P(CameraFaults, AreNamedAndMakeNoDuplicatePeople) {
  const auto& [camera_count, fault_case] = GetParam();
  const Fault fault = fault_case.fault;
  const Rig rig = SelectCameras({synth::MakePerimeterRig(9, 8, 3.5).cameras, 10}, camera_count);
  const Rig faulty_rig = MakeFaultyRig(rig, fault);
  const int first_faulty_step = fault == Fault::kTurned || fault == Fault::kFrozen ? 50 : 0;
  for (uint32_t seed = 11; seed <= 13; ++seed) {
    SCOPED_TRACE(seed);
    MotSession session(rig);
    synth::CrowdSimulator simulator({.people = 4, .side_m = 8, .seed = seed});
    std::deque<std::vector<Detection>> earlier;
    std::vector<std::string> warnings;
    size_t reported_count = 0;
    for (int step = -10; step < 250; ++step) {
      simulator.Advance(1 / rig.fps);
      FrameSet frames;
      for (const Camera& camera : (step >= first_faulty_step ? faulty_rig : rig).cameras)
        frames.frames.emplace_back(camera.id).detections = simulator.Detect(camera);
      auto& first = *frames.frames[0].detections;
      if (fault != Fault::kFrozen || step < first_faulty_step) earlier.push_back(first);
      if (step < 0) continue;
      first = earlier.end()[fault == Fault::kLate ? -11 : -1];
      const StepResult result = ValueOrThrow(session.ProcessFrameSet(frames));
      warnings.append_range(result.warnings);
      if (step >= 100) reported_count += result.targets.size();
      if (step > 60 && step % 7 != 0) continue;
      const std::string snapshot = conversion::SerialiseSnapshot({"detections"}, session.state);
      ASSERT_TRUE(ValueOrThrow(conversion::ParseSnapshot(snapshot)).state == session.state) << step;
    }
    EXPECT_THAT(warnings, Contains(ContainsRegex(fault_case.expected_warning)));
    EXPECT_LE(reported_count, 1.1 * 4 * 150);
  }
}

TEST_P(CameraFaults, AreNamedInObjectsMode) {
  const auto& [camera_count, fault_case] = GetParam();
  const Fault fault = fault_case.fault;
  Scenario scenario{.rig = SelectCameras(synth::MakeRingRig(9, 480, 270), camera_count),
                    .stride = 4};
  scenario.frame_count = fault == Fault::kLate || fault == Fault::kTurned ? 240 : 160;
  const synth::Renderer faulty(MakeFaultyRig(scenario.rig, fault), scenario.world);
  scenario.edit = [&](FrameSet& frames, const auto&) {
    if (fault == Fault::kTurned && frames.number < 20) return;
    const double time_s = *frames.frames[0].capture_time_s;
    const synth::Rendering rendering = faulty.Render(fault == Fault::kLate     ? time_s - 1
                                                     : fault == Fault::kFrozen ? 0
                                                                               : time_s);
    for (int camera = 0; camera < (fault == Fault::kSwapped ? 2 : 1); ++camera) {
      frames.frames[camera].frame.image = rendering.images[camera];
      if (!frames.add.empty())
        frames.add[0].boxes[camera].second = rendering.labels[0].views[camera].box;
    }
  };
  const Scenario::Output output = scenario.Run();
  EXPECT_THAT(output.CollectWarnings(), Contains(ContainsRegex(fault_case.expected_warning)));
  EXPECT_TRUE(output.results.back().cameras[0].health.excluded);
  EXPECT_TRUE(
      ValueOrThrow(conversion::ParseSnapshot(conversion::SerialiseSnapshot({"sam2"}, output.state)))
          .state == output.state);
}

INSTANTIATE_TEST_SUITE_P(Consistency, CameraFaults,
                         testing::Combine(testing::Values(2, 3), testing::ValuesIn(kFaultCases)));

TEST(Consistency, CamerasOnTwoSidesOfWallAreNotFaulty) {
  for (uint32_t seed = 11; seed <= 14; ++seed) {
    MotScenario scenario{.rig = synth::MakePerimeterRig(4, 12, 4),
                         .crowd_options = {.people = 6, .seed = seed},
                         .seconds = 60};
    scenario.edit = [&](FrameSet& frames) {
      for (size_t camera = 0; camera < frames.frames.size(); ++camera) {
        const Calibration& calibration = *scenario.rig.cameras[camera].calibration;
        std::erase_if(*frames.frames[camera].detections, [&](const Detection& detection) {
          const Eigen::Vector3d ray =
              calibration.BackProject({detection.box.Centre().x(), detection.box.BottomRight().y()})
                  .value();
          const Eigen::Vector3d feet =
              calibration.Position() - ray * calibration.Position().z() / ray.z();
          return (camera % 2 == 0 ? feet.x() : -feet.x()) < 0.75;
        });
      }
    };
    // Run expects no warning. The wall hides the people within 0.75 m of it.
    EXPECT_GT(scenario.Run().ComputeMota(), 0.5) << seed;
  }
}

TEST(Consistency, ReadmitsCameraWhoseFaultIsNotConfirmed) {
  MotSession session(SelectCameras({synth::MakePerimeterRig(9, 8, 3.5).cameras, 5}, 2));
  session.state.health[0].exclusion = CameraFault::kRotated;
  std::vector<std::string> warnings;
  for (int step = 0; step < 200; ++step) {
    // Each camera shows one person whom a wall hides from the other.
    FrameSet frames =
        session.MakeDetections({{2, std::sin(step / 7.0)}, {-2, std::sin(step / 4.0)}});
    frames.frames[0].detections->pop_back();
    frames.frames[1].detections->erase(frames.frames[1].detections->begin());
    warnings.append_range(ValueOrThrow(session.ProcessFrameSet(frames)).warnings);
  }
  EXPECT_THAT(warnings, testing::ElementsAre(ContainsRegex("'cam1' is included again")));
  EXPECT_FALSE(session.state.health[0].IsExcluded());
}

TEST(Consistency, DeclaredSkewIsNoFault) {
  Scenario scenario{
      .rig = SelectCameras(synth::MakeRingRig(9, 480, 270), 2), .frame_count = 240, .stride = 4};
  const synth::Renderer renderer(scenario.rig, scenario.world);
  scenario.edit = [&](FrameSet& frames, const auto&) {
    if (frames.number == 0) return;
    CameraFrame& frame = frames.frames[0];
    *frame.capture_time_s -= 0.5;
    frame.frame.image = renderer.Render(*frame.capture_time_s).images[0];
  };
  EXPECT_THAT(scenario.Run().CollectWarnings(), testing::IsEmpty());
}

TEST(Consistency, ReadmitsSwappedCamerasOnceTheyAgree) {
  MotSession session(SelectCameras({synth::MakePerimeterRig(9, 8, 3.5).cameras, 10}, 2));
  synth::CrowdSimulator simulator({.people = 4, .side_m = 8});
  std::vector<StepResult> results;
  ClearMotAccumulator accuracy;
  for (int step = 0; step < 150; ++step) {
    simulator.Advance(0.1);
    FrameSet frames;
    for (const Camera& camera : session.state.rig.cameras)
      frames.frames.emplace_back(camera.id).detections = simulator.Detect(camera);
    if (step < 60) std::swap(frames.frames[0].detections, frames.frames[1].detections);
    results.push_back(ValueOrThrow(session.ProcessFrameSet(frames)));
    if (step >= 100) accuracy.Add(simulator.GetGroundTruth(), ExtractGroundPoints(results.back()));
  }
  EXPECT_THAT(results[59].targets, testing::IsEmpty());
  EXPECT_GT(accuracy.ComputeMota(), 0.9);
  for (const CameraResult& camera : results.back().cameras) EXPECT_FALSE(camera.health.excluded);
}

}  // namespace
}  // namespace epipole
