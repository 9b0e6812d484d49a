// Reads `track`'s JSON Lines, as docs/files.md describes them.
#pragma once

#include "core/datasets/results.h"

namespace epipole {

// Rounds values as the CSV does, so that both formats of a run have the same scores.
absl::StatusOr<Results> ReadResultsJsonLines(const std::filesystem::path& file);

}  // namespace epipole
