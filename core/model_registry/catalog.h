// The weights that Epipole can download.
#pragma once

#include <string>
#include <vector>

#include "core/model_registry/weight_cache.h"

namespace epipole {

struct CatalogEntry {
  std::string name;
  std::string description;
  std::string licence;
  HubFile weights;
  int crop_side;  // 0 for the person detector.
};

inline constexpr std::string_view kDefaultObjectModel = "sam2";
inline constexpr std::string_view kDefaultPeopleModel = "detr";

const std::vector<CatalogEntry>& GetCatalog();
absl::StatusOr<const CatalogEntry*> FindInCatalog(std::string_view name);

// The pretrained encoder for MITracker training. `width` is 384 or 768.
const HubFile& GetDinov2Weights(int64_t width);
// The pretrained backbone for MVTrackTrans training.
const HubFile& GetResNet18Weights();

}  // namespace epipole
