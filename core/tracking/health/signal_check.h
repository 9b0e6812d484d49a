// Keeps blank frames, frozen frames and frames from another time out of a step.
//
// A still scene also repeats its image, so a repeated image alone is no fault. A camera is frozen
// if its sensor noise has stopped, or if a target in its image moves in another camera.
#pragma once

#include "core/tracking/step_input.h"
#include "core/types/step_result.h"

namespace epipole {

// Call before the step. Removes blank and frozen frames, and any initial boxes in blank ones, from
// `input`. Excludes each camera for as long as its skew is too large to compensate.
void ScreenFrames(SessionState& state, StepInput& input);

// Call after the step, with its targets in `result`. Marks cameras as frozen from the next step on.
void DetectFrozenCameras(const StepInput& input, const StepResult& result, SessionState& state);

// Adds a warning when a camera's signal or clock fails, and when it has recovered. A fault that
// returns within a short time is reported once.
void ReportSignalFaults(const StepInput& input, SessionState& state, StepResult& result);

}  // namespace epipole
