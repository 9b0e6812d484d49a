// The mean intensity of each cell of a fixed grid, from which blank and repeated images are
// recognised. The CPU and the GPU compute equal values.
#pragma once

#include <opencv2/core/mat.hpp>
#include <span>
#include <vector>

#include "cuda/cell_grid.h"

namespace epipole {

inline kernels::PlaneView MakePlaneView(const cv::Mat& plane) {
  return {plane.data, static_cast<int64_t>(plane.step[0]), plane.cols, plane.rows,
          plane.channels()};
}

// `plane` is in host memory, and not empty. Reads at most 144 of its rows.
std::vector<uint32_t> ComputeCellMeans(const cv::Mat& plane);

// Whether the means are so similar that the image may be blank.
bool AreCellsUniform(std::span<const uint32_t> means);

}  // namespace epipole
