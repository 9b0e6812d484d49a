#pragma once

#include <optional>

#include "core/geometry/box.h"
#include "core/types/image.h"

namespace epipole {

// One camera's image, or a region of it.
struct Frame {
  Image image;
  std::optional<cv::Point> region_origin;  // Set if the frame is a region of the image.

  cv::Size size() const { return image.size(); }
  // The region of the camera's image that the frame contains.
  Box Extent() const {
    const cv::Point origin = region_origin.value_or(cv::Point());
    return Box::FromXywh(origin.x, origin.y, size().width, size().height);
  }
};

}  // namespace epipole
