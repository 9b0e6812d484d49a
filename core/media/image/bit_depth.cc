#include "core/media/image/bit_depth.h"

#include <opencv2/imgproc.hpp>

namespace epipole {

int MeasureBitDepth(const cv::Mat& pixels) {
  constexpr int kMedianSide = 5;
  // The filter would replicate a hot pixel at the border.
  constexpr int kBorder = kMedianSide / 2;
  cv::Mat filtered;
  cv::copyMakeBorder(pixels, filtered, kBorder, kBorder, kBorder, kBorder, cv::BORDER_WRAP);
  cv::medianBlur(filtered, filtered, kMedianSide);
  const double max_value =
      cv::norm(filtered(cv::Rect({kBorder, kBorder}, pixels.size())), cv::NORM_INF);
  int bit_depth = 8;
  while (max_value >= 1 << bit_depth) bit_depth += 2;
  return bit_depth;
}

cv::Mat ScaleToEightBits(const cv::Mat& pixels, int bit_depth) {
  cv::Mat scaled;
  pixels.convertTo(scaled, CV_8U, 255.0 / ((1 << bit_depth) - 1));
  return scaled;
}

}  // namespace epipole
