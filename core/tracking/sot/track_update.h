// The stages that change a target's state: prediction, and the update with an association.
#pragma once

#include <span>
#include <vector>

#include "core/tracking/sot/association.h"

namespace epipole {

using MemoryUpdates = std::vector<models::MemoryUpdate>;

// Advances the motion and each view's box by one step. If an initial box misses the predicted box,
// all views that use the 3D state tracked the wrong object, and are reset.
void PredictTarget(const StepContext& context, const InitBoxes& init_boxes, Target& target);

// Applies `association`, and the prompts among `queries`. Returns the new templates to encode.
MemoryUpdates UpdateTrack(const StepContext& context, const ViewSchedule& schedule,
                          std::span<const SearchQuery> queries,
                          const AssociationResult& association, Target& target);

// Updates the recent descriptors with the confident measurements, and returns their masks to
// encode. It omits those that overlap `occupied`, the boxes of other targets in each view.
MemoryUpdates UpdateAppearance(const AssociationResult& association,
                               std::span<const std::vector<Box>> occupied, Target& target);

// Starts a tentative view track for each of `prompts`. Returns the new templates to encode.
MemoryUpdates InitialiseAcquiredViews(const StepContext& context, const ViewSchedule& schedule,
                                      std::span<const SearchQuery> prompts,
                                      const AssociationResult& association, Target& target);

// Replaces the memories and descriptors that another model computed for `target`. Its id, boxes and
// motion are unchanged. Throws if the model does.
void ReencodeTemplates(const models::ObjectModel& model, Target& target);

}  // namespace epipole
