#include "tests/support/mot_scenario.h"

#include "tests/support/expect.h"

namespace epipole {

MotSession::MotSession(const Rig& rig, models::PeopleModel model, std::optional<GroundArea> area)
    : state{.rig = rig, .tracks = MotState{area.value_or(GroundArea()), area.has_value()}},
      model_(std::move(model)) {
  ValueOrThrow(PrepareMotState(model_, rig, state.mot()));
}

absl::StatusOr<StepResult> MotSession::ProcessFrameSet(FrameSet frames) {
  frames.number = state.clock ? state.clock->frame + 1 : 0;
  StepTimings timings;
  const StepRequest request{&state, &frames};
  ASSIGN_OR_RETURN(StepOutput output, RunStep(model_, {&request, 1}, timings).front());
  state = std::move(output.state);
  return std::move(output.result);
}

FrameSet MotSession::MakeDetections(const std::vector<Eigen::Vector2d>& points) const {
  FrameSet frames;
  for (const Camera& camera : state.rig.cameras) {
    auto& detections = frames.frames.emplace_back(camera.id).detections.emplace();
    for (const Eigen::Vector2d& point : points) {
      detections.push_back({ProjectCylinder(*camera.calibration, point, kNominalHeightM).value()});
    }
  }
  return frames;
}

ClearMotAccumulator MotScenario::Run() const {
  MotSession session({rig.cameras, fps}, model);
  synth::CrowdSimulator simulator(crowd_options);
  ClearMotAccumulator accuracy;
  for (int step = 0; step < seconds * fps; ++step) {
    simulator.Advance(1 / fps);
    FrameSet frames{step};
    for (const Camera& camera : rig.cameras) {
      CameraFrame& frame = frames.frames.emplace_back(camera.id);
      if (model.detector) {
        frame.frame.image = simulator.DrawImage(camera);
      } else {
        frame.detections = simulator.Detect(camera);
      }
    }
    if (edit) edit(frames);
    const StepResult result = ValueOrThrow(session.ProcessFrameSet(frames));
    EXPECT_THAT(result.warnings, testing::IsEmpty());
    accuracy.Add(simulator.GetGroundTruth(), ExtractGroundPoints(result));
  }
  return accuracy;
}

}  // namespace epipole
