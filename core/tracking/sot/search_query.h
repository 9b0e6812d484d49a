#pragma once

#include <optional>
#include <span>

#include "core/geometry/box.h"
#include "core/media/image/crop.h"
#include "core/models/object_model.h"

namespace epipole {

// The smallest search region for a target predicted at `box`. It has the square root of the box's
// aspect ratio, so that a thin target still spans enough of the square crop.
Box ComputeMinSearchRegion(const Box& box);

// The search region that the model requires for `box`, with or without a prompt.
Box ComputeSearchRegion(const models::ObjectModel::ModelSpec& spec, const Box& box,
                        bool has_prompt = false);

// The size of the model's search region for redetection.
Eigen::Vector2d ComputeWideRegionSize(const models::ObjectModel::ModelSpec& spec, const Box& box);

// One search region of one frame, and its inference result.
struct SearchQuery {
  int view = 0;
  const Frame* frame = nullptr;
  Box bounds;
  Box predicted_box;  // If `is_wide`, the area to cover.
  bool is_wide = false;
  const models::TemplateMemory* memory = nullptr;
  std::optional<Box> prompt;
  std::optional<int> template_view;  // The view that owns `memory`, if it is not `view`.
  models::MultiViewGroup view_group;

  Box search_region;
  models::InferenceResult result;

  Box ToImageBox(const models::NormalisedBox& edges) const;
  models::NormalisedBox ToNormalisedBox(const Box& box) const;
};

// Sets each query's `search_region`. If the model allows it, nearly coincident regions are merged,
// so that their queries share one encoder pass.
void AssignSearchRegions(const models::ObjectModel::ModelSpec& spec,
                         std::span<SearchQuery* const> queries);

// Sets each query's `result` from the crop of the same index, in one batch.
void RunInference(const models::ObjectModel& model, std::span<SearchQuery* const> queries,
                  std::span<const kernels::Crop> crops);

// AssignSearchRegions and then RunInference, for frames that are already decoded.
void RunInference(const models::ObjectModel& model, std::span<SearchQuery* const> queries);

}  // namespace epipole
