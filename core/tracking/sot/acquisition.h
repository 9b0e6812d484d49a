// Finds a target in cameras that have no template of it, using the templates of the other cameras.
#pragma once

#include <span>
#include <vector>

#include "core/tracking/sot/step_context.h"

namespace epipole {

struct AcquiredBox {
  int view;
  Box box;
};

// Queries the target's projection or, while its depth is unknown, points on the epipolar lines.
// `sources` is from FindSourceViews. Only ScheduleAcquisitionViews changes `target`.
std::vector<SearchQuery> PlanAcquisition(Target& target, const StepContext& context,
                                         std::span<const int> sources);

// Selects at most one box per view from the results of `queries`, such that all agree on one
// position. `occupied` lists the boxes of other targets for each view.
std::vector<AcquiredBox> SelectAcquiredBoxes(const Target& target, const StepContext& context,
                                             std::span<const int> sources,
                                             std::span<const SearchQuery> queries,
                                             std::span<const std::vector<Box>> occupied);

}  // namespace epipole
