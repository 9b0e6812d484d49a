#pragma once

#include <opencv2/core/types.hpp>
#include <optional>

namespace epipole {

// Selects between a video's stored and displayed pixels.
struct FrameGeometry {
  // An anamorphic video is resampled to this size if it is a display size of the video, or to
  // square pixels if it is 0x0. Otherwise it keeps its stored size.
  std::optional<cv::Size> camera_size;
  bool ignores_rotation = false;
};

}  // namespace epipole
