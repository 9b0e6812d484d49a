#pragma once

#include <filesystem>
#include <memory>

#include "core/media/sources/frame_source.h"
#include "core/media/video/frame_geometry.h"

namespace epipole {

// Opens a video file. `default_fps` applies to a bare stream that states no frame rate. Errors and
// warnings name the file.
absl::StatusOr<std::unique_ptr<FrameSource>> OpenVideo(const std::filesystem::path& file,
                                                       double default_fps, FrameGeometry geometry,
                                                       int thread_count, VideoOutput output);

// Returns the clockwise quarter turns, 0 to 3, from a video's stored to its displayed pixels.
// Returns nullopt if its tag mirrors the image, or if it cannot be decoded.
std::optional<int> ReadQuarterTurns(const std::filesystem::path& file);

}  // namespace epipole
