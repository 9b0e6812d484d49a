#pragma once

#include <nlohmann/json.hpp>

#include "core/visualisation/page.h"

namespace epipole {

// Returns the ticks, in percent of each axis, and the SVG paths, in a 1000 x 1000 view box.
nlohmann::json ComputeChartLayout(const Chart& chart);

}  // namespace epipole
