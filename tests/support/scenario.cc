#include "tests/support/scenario.h"

namespace epipole {

absl::StatusOr<StepResult> RunSingleStep(SessionState& state, const FrameSet& frames,
                                         const models::ObjectModel& model) {
  StepTimings timings;
  const StepRequest request{&state, &frames};
  ASSIGN_OR_RETURN(StepOutput output, RunStep(model, {&request, 1}, timings).front());
  state = std::move(output.state);
  return std::move(output.result);
}

SotAccumulator Scenario::Output::ComputeAccuracy(size_t ball_index, size_t first_step) const {
  SotAccumulator accuracy;
  for (size_t step = first_step; step < results.size(); ++step) {
    accuracy.Add(labels[step].at(ball_index), results[step].targets.at(ball_index));
  }
  return accuracy;
}

std::vector<std::string> Scenario::Output::CollectWarnings() const {
  std::vector<std::string> warnings;
  for (const StepResult& result : results) warnings.append_range(result.warnings);
  return warnings;
}

Scenario::Output Scenario::Run() const {
  const synth::Renderer renderer(rig, world);
  Output output{
      {.rig = rig, .tracks = SotState{.consensus = consensus, .views_per_step = views_per_step}}};
  for (int number = 0; number < frame_count; number += stride) {
    const double time_s = number / rig.fps;
    const synth::Rendering rendering = renderer.Render(time_s);
    FrameSet set{number};
    for (size_t view = 0; view < rig.cameras.size(); ++view) {
      set.frames.push_back({rig.cameras[view].id, {rendering.images[view]}, time_s});
    }
    for (int ball_index = 0; ball_index < target_count && number == 0; ++ball_index) {
      set.add.push_back(renderer.GetInitialBoxes(rendering, ball_index));
    }
    if (edit) edit(set, rendering);
    output.results.push_back(
        RunSingleStep(output.state, set,
                      model != nullptr ? *model : *GetDefaultModel().object_model())
            .value());
    output.labels.push_back(rendering.labels);
  }
  return output;
}

}  // namespace epipole
