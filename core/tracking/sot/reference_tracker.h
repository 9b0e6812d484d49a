// MITracker's official tracking loop: each search region is centred on the previous box, and the
// first candidate is always accepted. Used for a square-crop model without consensus.
#pragma once

#include "core/tracking/sot/batch_runner.h"

namespace epipole {

// Updates each step's target, and sets its `schedule`, `primary_queries` and `association`. The
// associations have no measurement.
void RunReferenceTracker(std::span<TargetStep* const> steps, BatchRunner& runner);

// Clips `box` to the image, with sides of at least 10 pixels.
Box ClipReferenceBox(const Box& box, const Box& bounds);

}  // namespace epipole
