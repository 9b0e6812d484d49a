// The stages that read an updated target: its result, region hints and residuals.
#pragma once

#include <string>
#include <vector>

#include "core/tracking/health/reprojection.h"
#include "core/tracking/sot/association.h"
#include "core/types/step_result.h"

namespace epipole {

TargetResult MakeResult(const Target& target, const StepContext& context,
                        const ViewSchedule& schedule, const AssociationResult& association);

// Returns a warning if `init_boxes` of calibrated cameras do not agree on one position.
std::optional<std::string> CheckInitBoxes(const Target& target, const StepContext& context,
                                          const InitBoxes& init_boxes);

// For each view, the region of the image that the next few steps will search.
std::vector<Box> ComputeRegionHints(const Target& target, const StepContext& context,
                                    const ViewSchedule& schedule,
                                    const AssociationResult& association);

// Appends the target's reprojection residuals to `residuals`, for camera fault detection.
void CollectResiduals(const Target& target, const StepContext& context,
                      const ViewSchedule& schedule, const AssociationResult& association,
                      std::span<const Measurement> measurements, CameraResiduals& residuals);

// The target's box in `view` for the consistency check: the associated one or, if the view has
// none, the measurement that looks most like the target. Empty if the image border truncates it.
std::optional<ObservedBox> SelectObservedBox(const Target& target, const StepContext& context,
                                             const ViewSchedule& schedule,
                                             const AssociationResult& association,
                                             std::span<const Measurement> measurements, int view);

}  // namespace epipole
