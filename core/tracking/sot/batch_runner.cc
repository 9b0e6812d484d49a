#include "core/tracking/sot/batch_runner.h"

#include <utility>

namespace epipole {

bool BatchRunner::RunPendingQueries() {
  const std::vector<SearchQuery*> queries = std::exchange(queries_, {});
  if (queries.empty()) return false;
  timings_.batch_sizes.push_back(static_cast<int>(queries.size()));
  AssignSearchRegions(model_.spec(), queries);
  std::vector<CropRequest> requests;
  requests.reserve(queries.size());
  for (const SearchQuery* query : queries) {
    requests.push_back({query->frame, query->bounds, query->search_region, query->is_wide});
  }
  const auto crops = MeasureTime(timings_.decode_s, [&] { return decoder_.DecodeCrops(requests); });
  MeasureTime(timings_.model_s, [&] { RunInference(model_, queries, crops); });
  return true;
}

void BatchRunner::RunPendingUpdates() {
  if (updates_.empty()) return;
  MeasureTime(timings_.memory_s,
              [&] { models::UpdateMemories(model_, std::exchange(updates_, {})); });
}

}  // namespace epipole
