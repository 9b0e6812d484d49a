#pragma once

#include <functional>
#include <opencv2/core/mat.hpp>
#include <optional>
#include <string>

#include "core/media/video/encoded_picture.h"

namespace epipole::live {

// A live camera's frame, either decoded or encoded.
struct LiveFrame {
  double time_s;
  cv::Size size;
  std::function<cv::Mat()> convert_to_bgr;  // Lazy, so that dropped frames are not converted.
  std::optional<EncodedPicture> encoded;
  std::string decoding_reason;  // As in TimedImage.
};

}  // namespace epipole::live
