#pragma once

#include <ranges>
#include <span>
#include <vector>

#include "core/media/image/region_decoder.h"
#include "core/tracking/sot/track_update.h"
#include "core/tracking/tracker.h"

namespace epipole {

// The outputs of the stages so far, for one target in one step.
struct TargetStep {
  Target& target;
  const StepContext& context;
  ViewSchedule schedule;
  std::vector<SearchQuery> primary_queries;
  std::vector<SearchQuery> secondary_queries;
  std::vector<SearchQuery> acquisition_queries;
  std::vector<SearchQuery> acquisition_prompts;
  std::vector<Measurement> measurements;  // Points into the primary and secondary queries.
  AssociationResult association;
};

// Collects the model calls of all targets of all sessions, so that each pass is one batch.
class BatchRunner {
 public:
  BatchRunner(const models::ObjectModel& model, StepTimings& timings, int decode_threads)
      : model_(model), timings_(timings), decoder_(model.spec().crop_side, decode_threads) {}

  // `queries` must stay valid until RunPendingQueries.
  void Enqueue(std::span<SearchQuery> queries) {
    for (SearchQuery& query : queries) queries_.push_back(&query);
  }
  void Enqueue(MemoryUpdates updates) { updates_.append_range(updates | std::views::as_rvalue); }
  // Sets the `search_region` and `result` of each enqueued query. Returns whether there was any.
  bool RunPendingQueries();
  void RunPendingUpdates();

 private:
  const models::ObjectModel& model_;
  StepTimings& timings_;
  RegionDecoder decoder_;
  std::vector<SearchQuery*> queries_;
  MemoryUpdates updates_;
};

}  // namespace epipole
