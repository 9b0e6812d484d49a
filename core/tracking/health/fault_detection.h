// Updates each camera's health state, and decides which cameras are excluded from association.
#pragma once

#include "core/tracking/health/consistency_check.h"
#include "core/tracking/health/reprojection.h"
#include "core/tracking/step_input.h"
#include "core/types/step_result.h"

namespace epipole {

// Runs the checks that follow a step, and reports the health states in `result`, whose targets and
// cameras must be set. Beside the signal and consistency checks, a camera is excluded once its
// residuals have had a constant offset while the targets moved twice their size, which a distractor
// beside an occluded target does not cause. Returns the cameras that these checks found faulty.
std::vector<int> DetectCameraFaults(const CameraResiduals& residuals, const ViewLocator& locate,
                                    const StepInput& input, SessionState& state,
                                    StepResult& result);

bool IsValid(const CameraHealthState& health);

}  // namespace epipole
