// Plans the search regions of a step's two inference passes.
#pragma once

#include <vector>

#include "core/tracking/sot/association.h"

namespace epipole {

// A query that segments the object in `box`, to initialise a template.
SearchQuery MakePromptQuery(const StepContext& context, int view, const Box& box);

// Fits a predicted box to the image. Returns nullopt to omit the view.
using BoxClipper = std::optional<Box> (*)(const Box& box, const Box& bounds);

// A prompt for each initial box, and a query at the predicted box of each other scheduled view. A
// lost target is searched in one view per step.
std::vector<SearchQuery> PlanPrimarySearch(const Target& target, const StepContext& context,
                                           const ViewSchedule& schedule,
                                           BoxClipper clip_box = ClipPredictedBox);

// Queries where `association`, of the primary search, indicates a new position; and a wide scan if
// it has none.
std::vector<SearchQuery> PlanSecondarySearch(const Target& target, const StepContext& context,
                                             const ViewSchedule& schedule,
                                             const AssociationResult& association);

// The regions of `view` in which a calibration check may search within `step_count` steps.
std::vector<Box> PredictCalibrationCheckRegions(const Target& target, const StepContext& context,
                                                const AssociationResult& association, int view,
                                                int step_count);

}  // namespace epipole
