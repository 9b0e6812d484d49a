// Strict decoding of untrusted images. EXIF rotation is ignored, since a calibration describes the
// stored pixels; a corrupt file is an error, never a partial image. A JPEG may have faults that
// leave its pixels intact, such as padding before a marker.
#pragma once

#include <opencv2/core/mat.hpp>
#include <string>
#include <string_view>

#include "core/base/status.h"

namespace epipole {

enum class ImageFormat { kJpeg, kPng };

// Uses the file signature, since datasets sometimes contain a PNG with a JPEG extension.
inline ImageFormat DetectImageFormat(std::string_view bytes) {
  return bytes.starts_with("\x89PNG") ? ImageFormat::kPng : ImageFormat::kJpeg;
}

// The size that the header states, checked against the limits. Decodes no pixels.
absl::StatusOr<cv::Size> ReadImageSize(ImageFormat format, std::string_view bytes);

// 8-bit BGR.
absl::StatusOr<cv::Mat> DecodeImage(ImageFormat format, std::string_view bytes);

inline constexpr int kMaxJpegReduction = 8;

// A region of an image, downscaled by the factor `reduction`.
struct DecodedRoi {
  cv::Mat pixels;  // 8-bit BGR.
  cv::Point top_left;
  int reduction = 1;

  // The region in full-resolution pixels.
  cv::Rect GetFullImageRect() const { return {top_left * reduction, pixels.size() * reduction}; }
};

// Whether DecodeJpegRoi accepts `jpeg`. False without an end marker, as it may be truncated.
bool SupportsRoiDecode(std::string_view jpeg);

// Decodes a region that contains `requested`, downscaled by `reduction` (1, 2, 4 or 8). Rows below
// the region are not read, so corruption there is not detected.
absl::StatusOr<DecodedRoi> DecodeJpegRoi(std::string_view jpeg, cv::Rect requested, int reduction);

std::string EncodeJpeg(const cv::Mat& grey_or_bgr, int quality);

}  // namespace epipole
