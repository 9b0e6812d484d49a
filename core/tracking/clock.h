// Derives each step's time and duration from a frame set's number and capture times.
#pragma once

#include "core/tracking/step_input.h"

namespace epipole {

// Advances `state.clock`, and sets `input.step_s` and each view's skew. A capture time that jumps
// ahead takes effect only when the next frame set confirms it, so one wrong timestamp deletes no
// track. Warns of such a jump, and of steps that are too far apart to keep identities.
absl::Status AdvanceClock(const FrameSet& frames, SessionState& state, StepInput& input);

}  // namespace epipole
