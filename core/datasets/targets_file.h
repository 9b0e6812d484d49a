// Initial boxes: init.json and --box, as docs/files.md describes them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/types/frame_set.h"

namespace epipole {

struct TargetSpec {
  TargetBoxes init;
  int64_t first_frame = 0;
  int64_t last_frame = INT64_MAX;
};

// Appends a line for each distinct unknown key to `warnings`, unless it is null.
absl::StatusOr<std::vector<TargetSpec>> ReadTargetsFile(
    const std::filesystem::path& file, std::vector<std::string>* warnings = nullptr);

// Each of `texts` is [CAMERA=]X,Y,W,H. A repeated camera starts the next target.
absl::StatusOr<std::vector<TargetSpec>> ParseBoxes(std::span<const std::string> texts,
                                                   const Rig& rig);

}  // namespace epipole
