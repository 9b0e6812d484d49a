#include "server/scheduling/batch_planner.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>
#include <tuple>

namespace epipole::server {
namespace {

using Indices = std::vector<size_t>;

constexpr int kCropsPerWideCrop = 4;  // Twice the side.
// Prompts are rare, so their batches are small, and need few graphs.
constexpr int kCropsPerPromptOnGpu = 8;
// A pass of DETR or MITracker over one image. This cost bounds the latency of their batches.
constexpr int kCropsPerLargePassOnGpu = 16;
// With two, a worker that has a small tile takes another instead of idling until the batch ends.
constexpr int kTilesPerWorker = 2;

// Returns the sets of requests that cannot be split. Requests for one crop are adjacent, because
// they share an encoder pass on the CPU if they are in the same batch.
std::vector<Indices> GroupRequests(std::span<const models::InferenceRequest> requests) {
  std::vector<Indices> groups;
  std::map<const void*, size_t> fused_group_indices;
  std::map<std::tuple<const uint8_t*, double, double>, size_t> first_index_by_crop;
  std::vector<size_t> sort_keys;
  for (const auto& [index, request] : requests | std::views::enumerate) {
    const void* id = request.view_group.id;
    const size_t group_index =
        id == nullptr ? groups.size()
                      : fused_group_indices.try_emplace(id, groups.size()).first->second;
    if (group_index == groups.size()) groups.emplace_back();
    groups[group_index].push_back(index);
    const kernels::Crop& crop = request.crop;
    sort_keys.push_back(
        first_index_by_crop.try_emplace({crop.pixels, crop.x.start, crop.y.start}, index)
            .first->second);
  }
  std::ranges::sort(groups, {}, [&](const Indices& group) {
    return std::pair(sort_keys[group.front()], group.front());
  });
  return groups;
}

// Packs consecutive `groups` of each variant into batches. These have similar costs, because a
// small remainder would leave workers idle.
std::vector<PlannedBatch> PackGroups(std::span<const PlannedBatch> groups, int batch_crops) {
  std::map<int64_t, int> total_costs;
  for (const PlannedBatch& group : groups) total_costs[group.variant] += group.cost;
  std::vector<PlannedBatch> batches;
  std::map<int64_t, size_t> open_batch_indices;
  for (const PlannedBatch& group : groups) {
    const int total_cost = total_costs[group.variant];
    const int batch_count = (total_cost + batch_crops - 1) / batch_crops;
    const int max_cost = (total_cost + batch_count - 1) / batch_count;
    const auto [open, is_first] = open_batch_indices.try_emplace(group.variant);
    if (is_first || batches[open->second].cost + group.cost > max_cost) {
      open->second = batches.size();
      batches.push_back({.variant = group.variant});
    }
    batches[open->second].indices.append_range(group.indices);
    batches[open->second].cost += group.cost;
  }
  return batches;
}

}  // namespace

int BatchPlanner::GetCost(const models::InferenceRequest& request,
                          const models::ObjectModel::ModelSpec& spec) const {
  if (request.prompt) return is_asynchronous ? kCropsPerPromptOnGpu : 1;
  // On a CPU, one search of a square-crop model occupies all workers.
  if (spec.square_crops) return is_asynchronous ? kCropsPerLargePassOnGpu : batch_crops;
  return request.is_wide ? kCropsPerWideCrop : 1;
}

std::vector<PlannedBatch> BatchPlanner::PlanInference(
    std::span<const models::InferenceRequest> requests,
    const models::ObjectModel::ModelSpec& spec) const {
  std::vector<PlannedBatch> groups;
  for (Indices& indices : GroupRequests(requests)) {
    const models::InferenceRequest& first = requests[indices.front()];
    PlannedBatch& group = groups.emplace_back(std::move(indices));
    for (const size_t index : group.indices) group.cost += GetCost(requests[index], spec);
    if (!is_asynchronous) continue;
    // Each fused group is a graph of its own, so merging two would only delay the first.
    group.variant = first.view_group.id != nullptr ? reinterpret_cast<int64_t>(first.view_group.id)
                    : first.prompt                 ? 1
                    : first.is_wide                ? 2
                                                   : 0;
  }
  return PackGroups(groups, batch_crops);
}

std::vector<PlannedBatch> BatchPlanner::PlanMemoryUpdates(size_t count) const {
  std::vector<PlannedBatch> batches;
  for (const auto chunk : std::views::iota(size_t{0}, count) | std::views::chunk(batch_crops))
    batches.push_back({Indices(std::from_range, chunk), static_cast<int>(chunk.size())});
  return batches;
}

std::vector<PlannedBatch> BatchPlanner::PlanTiles(std::span<const models::Tile> tiles) const {
  const int max_tiles = is_asynchronous    ? std::max(1, batch_crops / kCropsPerLargePassOnGpu)
                        : worker_count > 0 ? kTilesPerWorker * worker_count
                                           : batch_crops;
  std::map<int64_t, Indices> indices_by_variant;
  for (const auto& [index, tile] : tiles | std::views::enumerate) {
    const int64_t shape =
        int64_t{tile.width} << 32 | int64_t{tile.height} << 2 | tile.quarter_turns;
    indices_by_variant[is_asynchronous ? shape : 0].push_back(index);
  }
  std::vector<PlannedBatch> batches;
  for (const auto& [variant, indices] : indices_by_variant) {
    for (const auto chunk : indices | std::views::chunk(max_tiles)) {
      const int cost = std::max(1, static_cast<int>(chunk.size()) * batch_crops / max_tiles);
      batches.push_back({Indices(std::from_range, chunk), cost, variant});
    }
  }
  return batches;
}

}  // namespace epipole::server
