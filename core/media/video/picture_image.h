#pragma once

#include <memory>

#include "core/media/video/frame_converter.h"
#include "core/types/image.h"

namespace epipole {

// Returns a progressive image of `frame`, resampled to `size` and then oriented. An 8-bit 4:2:0
// frame that needs neither step is not copied, and stays on the GPU if it is there. Any other frame
// is converted to BGR on the host.
absl::StatusOr<Image> ConvertFrameToImage(std::shared_ptr<AVFrame> frame, cv::Size size,
                                          const Orientation& orientation,
                                          FrameConverter& converter);

// Whether ConvertFrameToImage shares the pixels of `frame`, or of its host copy.
bool CanSharePixels(const AVFrame& frame, cv::Size size, const Orientation& orientation);

// The size of `frame` after cropping, of which libavcodec applies only a part on the GPU.
cv::Size GetCroppedSize(const AVFrame& frame);

}  // namespace epipole
