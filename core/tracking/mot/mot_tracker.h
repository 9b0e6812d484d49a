#pragma once

#include <span>

#include "core/models/people_model.h"
#include "core/tracking/tracker.h"

namespace epipole {

// Checks that `model` can track people with `rig`, and sets the area unless it is explicit. Call
// for a new or resumed session, and whenever its rig changes.
absl::Status PrepareMotState(const models::PeopleModel& model, const Rig& rig, MotState& mot);

// The people-mode overload of RunStep. Each request's state must have a MotState.
StepOutputs RunStep(const models::PeopleModel& model, std::span<const StepRequest> requests,
                    StepTimings& timings);

}  // namespace epipole
