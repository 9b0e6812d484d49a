// Compares the cameras in pairs, and excludes those with a diagnosed fault. Unlike the
// leave-one-out residuals of fault_detection.h, it needs no two cameras that agree.
#pragma once

#include <functional>

#include "core/tracking/health/view_comparison.h"
#include "core/tracking/step_input.h"
#include "core/types/step_result.h"

namespace epipole {

// Returns the confident boxes of a calibrated camera that has a frame in this step.
using ViewLocator = std::function<LocatedView(int camera)>;

// Updates `state.consistency`, excludes and readmits cameras, and adds a warning for each change.
// `locate` is called only for the cameras that are due for a comparison.
void CheckConsistency(const ViewLocator& locate, const StepInput& input, SessionState& state,
                      StepResult& result);

// Includes the camera in fusion again, and adds a warning that says so.
void ReadmitCamera(int camera, SessionState& state, StepResult& result);

}  // namespace epipole
