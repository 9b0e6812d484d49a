#pragma once

#include "core/model_registry/model_registry.h"

namespace epipole {

// Loads the real weights, which are downloaded if they are not in the cache.
LoadedModel LoadModel(const std::string& name, nn::Precision precision);
const LoadedModel& GetDefaultModel();

// An object model without weights, for tests whose subject is not the network. It follows a colour.
const LoadedModel& GetFakeModel();

// Reduces one square mask as the networks do. `rgb` has a pixel for each cell.
std::vector<models::Candidate> ExtractCandidates(std::span<const float> logits,
                                                 std::span<const uint8_t> rgb,
                                                 std::span<const float> tokens = {});

}  // namespace epipole
