#pragma once

#include <cmath>
#include <opencv2/core/mat.hpp>
#include <string>

#include "core/geometry/box.h"

namespace epipole {

// Distinct, bright BGR colours, repeating after ten.
cv::Scalar GetPaletteColour(size_t index);

void DrawBox(cv::Mat& image, const Box& box, const cv::Scalar& colour, bool dashed);

// Draws `text` on a filled rectangle whose bottom-left corner is `position`, clamped to the image.
void DrawLabel(cv::Mat& image, const std::string& text, cv::Point position, const cv::Scalar& fill);

// Returns the smallest of 1, 2 or 5 times a power of ten that is at least `min_spacing`.
inline double ComputeTickSpacing(double min_spacing) {
  const double power = std::pow(10, std::floor(std::log10(min_spacing)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= min_spacing) return factor * power;
  }
  return 10 * power;
}

}  // namespace epipole
