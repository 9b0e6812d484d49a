#pragma once

#include <opencv2/core/mat.hpp>
#include <span>
#include <vector>

#include "core/base/status.h"
#include "epipole/v1/frames.pb.h"

namespace epipole::cli {

// Encodes grey or BGR images of one size as a camera would: one closed group of pictures without
// B-frames, in Annex B, at up to about 4 Mbit/s for 1080p at 30 fps. The packets can be looped.
absl::StatusOr<std::vector<v1::VideoPacket>> EncodeGroupOfPictures(std::span<const cv::Mat> images,
                                                                   v1::VideoCodec codec,
                                                                   int thread_count);

}  // namespace epipole::cli
