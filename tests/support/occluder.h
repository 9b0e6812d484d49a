#pragma once

#include "core/types/frame_set.h"

namespace epipole {

// Replaces the image with a shaded wall. A uniform one would count as a blank camera.
inline void FillWithOccluder(CameraFrame& camera_frame) {
  cv::Mat wall(camera_frame.frame.image.pixels().size(), CV_8UC3);
  for (int row = 0; row < wall.rows; ++row) wall.row(row) = cv::Scalar::all(row / 8.0);
  camera_frame.frame.image = wall;
}

}  // namespace epipole
