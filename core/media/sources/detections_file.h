#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "core/base/status.h"
#include "core/media/sources/frame_source.h"

namespace epipole {

bool IsDetectionsFile(const std::filesystem::path& path);

// Opens one detections file for each of `cameras` as a frame source. All end at the last frame of
// any file, and a frame without rows has no detections. If only every n-th frame of a file has
// rows, its other frames are unprocessed.
absl::StatusOr<std::vector<std::unique_ptr<FrameSource>>> OpenDetections(
    std::span<const std::filesystem::path> files, std::span<const Camera> cameras, double fps);

}  // namespace epipole
