// Determines the ground grid and the length unit of a dataset in the crowd benchmarks' layout.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "core/calibration/formats/import.h"

namespace epipole {

// One person in one frame.
struct GridLabel {
  int64_t position_id;
  std::vector<std::pair<size_t, Box>> boxes;  // By camera index.
};

// Keeps or replaces the grid and unit that `benchmark` has from its camera count. In order of
// precedence, they come from grid.json in `directory`, from the boxes of `labels`, and from the
// benchmark. Returns a warning unless they are stated or the cameras are the benchmark's own.
absl::StatusOr<std::optional<std::string>> ResolveGroundGrid(const std::filesystem::path& directory,
                                                             std::span<const GridLabel> labels,
                                                             MotBenchmarkRig& benchmark);

}  // namespace epipole
