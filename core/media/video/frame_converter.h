#pragma once

#include <opencv2/core/mat.hpp>
#include <optional>
#include <string>

#include "core/base/status.h"
#include "core/media/video/frame_geometry.h"
#include "core/media/video/picture.h"

namespace epipole {

// Converts one camera's pictures to 8-bit BGR, with their colour matrix and range, in the geometry
// that the calibration describes.
class FrameConverter {
 public:
  FrameConverter(FrameGeometry geometry, int thread_count);

  // The size that Convert returns. May be called concurrently with it.
  cv::Size GetOutputSize(const Picture& picture) const;
  // Returns a warning if the picture is anamorphic and nothing says which size boxes refer to.
  std::optional<std::string> GetAspectWarning(const Picture& picture) const;
  absl::StatusOr<cv::Mat> Convert(const Picture& picture);
  // Ignores the geometry: resamples to `size`, and then applies `orientation`.
  absl::StatusOr<cv::Mat> Convert(const Picture& picture, cv::Size size,
                                  const Orientation& orientation);

 private:
  Orientation GetOrientation(const Picture& picture) const;
  cv::Size GetScaledSize(const Picture& picture) const;

  FrameGeometry geometry_;
  int thread_count_;
  AvScalerPtr scaler_;
};

}  // namespace epipole
