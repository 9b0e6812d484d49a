#include "core/visualisation/draw.h"

#include <algorithm>
#include <opencv2/imgproc.hpp>

namespace epipole {

cv::Scalar GetPaletteColour(size_t index) {
  constexpr uint32_t kRgb[] = {0xffd23f, 0x3bceff, 0xff6b9d, 0x7cf06b, 0xc792ff,
                               0xff9248, 0x4ff0d0, 0xff6b5e, 0x9db4ff, 0xe4f58a};
  const uint32_t rgb = kRgb[index % std::size(kRgb)];
  return {static_cast<double>(rgb & 0xff), static_cast<double>(rgb >> 8 & 0xff),
          static_cast<double>(rgb >> 16)};
}

void DrawBox(cv::Mat& image, const Box& box, const cv::Scalar& colour, bool dashed) {
  constexpr double kDashLengthPx = 5;
  const cv::Point2d top_left(box.top_left.x(), box.top_left.y());
  const cv::Point2d bottom_right(box.BottomRight().x(), box.BottomRight().y());
  const cv::Point2d corners[] = {
      top_left, {bottom_right.x, top_left.y}, bottom_right, {top_left.x, bottom_right.y}, top_left};
  for (int side = 0; side < 4; ++side) {
    const cv::Point2d edge = corners[side + 1] - corners[side];
    const int segment_count = dashed ? static_cast<int>(cv::norm(edge) / kDashLengthPx) | 1 : 1;
    for (int segment = 0; segment < segment_count; segment += 2) {
      cv::line(image, corners[side] + edge * segment / segment_count,
               corners[side] + edge * (segment + 1) / segment_count, colour, dashed ? 1 : 2,
               cv::LINE_AA);
    }
  }
}

void DrawLabel(cv::Mat& image, const std::string& text, cv::Point position,
               const cv::Scalar& fill) {
  constexpr double kScale = 0.45;
  constexpr int kHeight = 17;
  const int width = cv::getTextSize(text, cv::FONT_HERSHEY_SIMPLEX, kScale, 1, nullptr).width + 8;
  position.x = std::max(0, std::min(position.x, image.cols - width));
  position.y = std::max(kHeight, std::min(position.y, image.rows));
  cv::rectangle(image, cv::Rect(position.x, position.y - kHeight, width, kHeight), fill,
                cv::FILLED);
  const bool dark = fill[0] + fill[1] + fill[2] < 300;
  cv::putText(image, text, position + cv::Point(4, -4), cv::FONT_HERSHEY_SIMPLEX, kScale,
              cv::Scalar::all(dark ? 235 : 15), 1, cv::LINE_AA);
}

}  // namespace epipole
