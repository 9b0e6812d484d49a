// Single-object tracking: follows each target from its initial boxes, in all cameras.
#pragma once

#include <span>

#include "core/models/object_model.h"
#include "core/tracking/tracker.h"

namespace epipole {

// Advances each session by one frame set, batching inference across them. An output depends only on
// its own request, and is DATA_LOSS for a corrupt JPEG. Thread-safe.
StepOutputs RunStep(const models::ObjectModel& model, std::span<const StepRequest> requests,
                    StepTimings& timings, int decode_threads = 1);

}  // namespace epipole
