// The ground truth of a single frame.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/geometry/box.h"

namespace epipole {

struct ViewLabel {
  Box box;
  // Empty while the target is partly occluded; such labels are not scored.
  std::optional<bool> visible;
};

struct TargetLabel {
  Eigen::Vector3d position;
  std::vector<ViewLabel> views;
};

// Ids and positions of the people in one frame.
using GroundPoints = std::vector<std::pair<std::string, Eigen::Vector2d>>;

}  // namespace epipole
