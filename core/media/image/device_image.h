// Images in GPU memory. The functions are thread-safe, sleep while they wait, and may run while
// another thread captures a CUDA graph. Without CUDA in the build, they handle host images only.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/base/status.h"
#include "core/types/image.h"

namespace epipole {

// Waits for `cuda_stream`, whose work writes the images, and sets their `cell_means`. An image
// with uniform cells is replaced by a host copy, so that the blank check can read it. Images that
// are not on the GPU stay unchanged. `cuda_stream` is a non-blocking stream of the primary context.
absl::Status FinishDeviceImages(std::span<Image* const> images, void* cuda_stream);

// Returns a host copy of an image that is on the GPU, and any other image unchanged.
absl::StatusOr<Image> DownloadImage(const Image& image);

// Accepts any location and format. The result owns its pixels.
absl::StatusOr<cv::Mat> ConvertToBgr(const Image& image);

// Returns a finished BGR image for each JPEG, or nullopt if the CPU must decode it or report its
// error. The images do not refer to the JPEGs' bytes.
std::vector<std::optional<Image>> DecodeJpegsOnGpu(std::span<const EncodedJpeg> jpegs);

}  // namespace epipole
