#pragma once

#include <functional>
#include <vector>

#include "core/eval/sot_accumulator.h"
#include "core/synth/renderer.h"
#include "core/tracking/sot/sot_tracker.h"
#include "tests/support/model.h"

namespace epipole {

// `state` changes only if `frames` is accepted.
absl::StatusOr<StepResult> RunSingleStep(
    SessionState& state, const FrameSet& frames,
    const models::ObjectModel& model = *GetDefaultModel().object_model());

// A rendered scene, tracked without a server.
struct Scenario {
  struct Output {
    SessionState state;
    std::vector<StepResult> results;
    std::vector<std::vector<TargetLabel>> labels;  // By step, then by ball.

    // The accuracy of target `ball_index`, from `first_step` on.
    SotAccumulator ComputeAccuracy(size_t ball_index = 0, size_t first_step = 0) const;
    std::vector<std::string> CollectWarnings() const;
  };

  Rig rig = synth::MakeRingRig(4, 480, 270);
  synth::World world = synth::MakeOpenWorld(1);
  int frame_count = 30;
  int stride = 1;  // Only every `stride`-th frame is sent.
  int target_count = 1;
  bool consensus = true;
  int views_per_step = 0;
  std::function<void(FrameSet&, const synth::Rendering&)> edit;
  const models::ObjectModel* model = nullptr;  // Null for the default model.

  Output Run() const;
};

}  // namespace epipole
