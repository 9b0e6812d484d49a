#pragma once

#include <functional>
#include <span>
#include <vector>

#include "core/models/object_model.h"
#include "core/models/people_model.h"

namespace epipole::server {

// The requests of one model call that go to the device together.
struct PlannedBatch {
  std::vector<size_t> indices;
  int cost = 0;         // In crops.
  int64_t variant = 0;  // Only batches of one variant may be merged.
};

// Splits a model call into batches that cost about `batch_crops` at most. For a GPU, each batch has
// one shape of input, and so is one graph.
struct BatchPlanner {
  // Views that a network fuses stay in one batch.
  std::vector<PlannedBatch> PlanInference(std::span<const models::InferenceRequest> requests,
                                          const models::ObjectModel::ModelSpec& spec) const;
  std::vector<PlannedBatch> PlanMemoryUpdates(size_t count) const;
  std::vector<PlannedBatch> PlanTiles(std::span<const models::Tile> tiles) const;

  int GetCost(const models::InferenceRequest& request,
              const models::ObjectModel::ModelSpec& spec) const;

  int batch_crops;
  bool is_asynchronous;  // See Device::is_asynchronous.
  int worker_count;      // 0 for a model without a device.
};

}  // namespace epipole::server
