#pragma once

#include <optional>
#include <span>
#include <vector>

namespace epipole {

// Returns the frame rate of a video with these timestamps, in any order: the first of
// `stated_rates` that they confirm, or else a measured rate. Containers may state their clock rate.
std::optional<double> EstimateFrameRate(std::vector<double> timestamps_s,
                                        std::span<const double> stated_rates);

}  // namespace epipole
