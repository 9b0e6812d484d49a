#include "core/tracking/sot/search_query.h"

#include <algorithm>
#include <map>

namespace epipole {
namespace {

constexpr double kContextFactor = 2.25;
constexpr double kMinContextFactor = 1.5;
constexpr double kMinRegionPixels = 48;
constexpr double kWideFactor = 2;
// Square-crop models have one input size, so a wider region shrinks the target.
constexpr double kWideSquareFactor = 1.25;
// A merged region's side is at most this multiple of each member's own.
constexpr double kMaxSharedGrowth = 1.25;

Box MakeSquareRegion(const Box& box, double factor) {
  const double side = std::max(1.0, std::ceil(box.SqrtArea() * factor));
  return {(box.top_left + box.size / 2).array() - side / 2, {side, side}};
}

void MergeSearchRegions(std::span<SearchQuery* const> queries) {
  struct Group {
    Box search_region;
    Eigen::Vector2d max_size;
    std::vector<SearchQuery*> members;
  };
  std::map<std::pair<const Frame*, bool>, std::vector<Group>> by_frame;
  for (SearchQuery* query : queries) {
    if (query->prompt) continue;
    std::vector<Group>& groups = by_frame[{query->frame, query->is_wide}];
    const Eigen::Vector2d max_size = kMaxSharedGrowth * query->search_region.size;
    const auto group = std::ranges::find_if(groups, [&](const Group& other) {
      const Eigen::Array2d shared =
          ComputeEnclosingBox(other.search_region, query->search_region).size;
      return (shared <= other.max_size.cwiseMin(max_size).array()).all();
    });
    if (group == groups.end()) {
      groups.push_back({query->search_region, max_size, {query}});
      continue;
    }
    group->search_region = ComputeEnclosingBox(group->search_region, query->search_region);
    group->max_size = group->max_size.cwiseMin(max_size);
    group->members.push_back(query);
    for (SearchQuery* member : group->members) member->search_region = group->search_region;
  }
}

}  // namespace

Box ComputeMinSearchRegion(const Box& box) {
  const Eigen::Vector2d size = kContextFactor * (box.size * box.SqrtArea()).cwiseSqrt();
  return Box::FromCentre(box.Centre(),
                         size.cwiseMax(kMinContextFactor * box.size).cwiseMax(kMinRegionPixels));
}

Box ComputeSearchRegion(const models::ObjectModel::ModelSpec& spec, const Box& box,
                        bool has_prompt) {
  if (!spec.square_crops) return ComputeMinSearchRegion(box);
  return MakeSquareRegion(
      box, has_prompt ? spec.square_crops->prompt_factor : spec.square_crops->search_factor);
}

Eigen::Vector2d ComputeWideRegionSize(const models::ObjectModel::ModelSpec& spec, const Box& box) {
  return ComputeSearchRegion(spec, box).size *
         (spec.square_crops ? kWideSquareFactor : kWideFactor);
}

Box SearchQuery::ToImageBox(const models::NormalisedBox& edges) const {
  const Eigen::Vector2d top_left(edges[0], edges[1]),
      size(edges[2] - edges[0], edges[3] - edges[1]);
  return {search_region.top_left + search_region.size.cwiseProduct(top_left),
          search_region.size.cwiseProduct(size)};
}

models::NormalisedBox SearchQuery::ToNormalisedBox(const Box& box) const {
  const Eigen::Vector2f top_left =
      (box.top_left - search_region.top_left).cwiseQuotient(search_region.size).cast<float>();
  const Eigen::Vector2f bottom_right =
      top_left + box.size.cwiseQuotient(search_region.size).cast<float>();
  return {top_left.x(), top_left.y(), bottom_right.x(), bottom_right.y()};
}

void AssignSearchRegions(const models::ObjectModel::ModelSpec& spec,
                         std::span<SearchQuery* const> queries) {
  for (SearchQuery* query : queries) {
    if (query->is_wide) {
      query->search_region =
          spec.square_crops ? MakeSquareRegion(query->predicted_box, 1) : query->predicted_box;
    } else {
      query->search_region =
          ComputeSearchRegion(spec, query->predicted_box, query->prompt.has_value());
    }
  }
  if (spec.crop_side > 0) MergeSearchRegions(queries);
}

void RunInference(const models::ObjectModel& model, std::span<SearchQuery* const> queries,
                  std::span<const kernels::Crop> crops) {
  std::vector<models::InferenceRequest> requests;
  for (const SearchQuery* query : queries) {
    requests.push_back(
        {crops[requests.size()], query->is_wide, query->memory, std::nullopt, query->view_group});
    if (query->prompt) requests.back().prompt = query->ToNormalisedBox(*query->prompt);
  }
  std::vector<models::InferenceResult> results = model.RunInference(requests);
  for (size_t i = 0; i < queries.size(); ++i) queries[i]->result = std::move(results[i]);
}

void RunInference(const models::ObjectModel& model, std::span<SearchQuery* const> queries) {
  AssignSearchRegions(model.spec(), queries);
  std::vector<kernels::Crop> crops;
  for (const SearchQuery* query : queries) {
    crops.push_back(MakeCrop(*query->frame, query->bounds, query->search_region));
  }
  RunInference(model, queries, crops);
}

}  // namespace epipole
