#pragma once

#include <opencv2/core/mat.hpp>

namespace epipole {

// Returns the number of bits, 8, 10, 12, 14 or 16, that the values of a 16-bit image use. Ignores
// hot pixels, alone or in small clusters, rows or columns.
int MeasureBitDepth(const cv::Mat& pixels);

// Scales the range of `bit_depth` bits to 8. Larger values saturate.
cv::Mat ScaleToEightBits(const cv::Mat& pixels, int bit_depth);

}  // namespace epipole
