#include "core/media/image/cell_means.h"

#include <algorithm>
#include <numeric>

namespace epipole {

std::vector<uint32_t> ComputeCellMeans(const cv::Mat& plane) {
  const kernels::PlaneView view = MakePlaneView(plane);
  const int width_bytes = view.width * view.channels;
  std::vector<uint32_t> means;
  means.reserve(kernels::kCellCount);
  static_assert(kernels::kMaxSampledRowsPerCell * UINT8_MAX <= UINT16_MAX);
  std::vector<uint16_t> column_sums(width_bytes);
  const std::vector<uint8_t> zero_row(width_bytes);
  for (int cell_row = 0; cell_row < kernels::kCellRows; ++cell_row) {
    // Reading the rows together overlaps their cache misses.
    const kernels::CellSamples rows = kernels::GetSampledRows(view, cell_row);
    const uint8_t* row_pixels[kernels::kMaxSampledRowsPerCell];
    for (int i = 0; i < kernels::kMaxSampledRowsPerCell; ++i) {
      row_pixels[i] = i < rows.count ? plane.ptr(rows.start + i * rows.stride) : zero_row.data();
    }
    uint16_t* const sums = column_sums.data();
#pragma GCC ivdep
    for (int x = 0; x < width_bytes; ++x) {
      uint16_t sum = 0;
      for (const uint8_t* row : row_pixels) sum += row[x];
      sums[x] = sum;
    }
    for (int cell_column = 0; cell_column < kernels::kCellColumns; ++cell_column) {
      const kernels::CellSamples bytes = kernels::GetSampledBytes(view, cell_column);
      const uint16_t* first = sums + bytes.start;
      means.push_back(kernels::ComputeCellMean(
          std::accumulate(first, first + bytes.count, uint32_t{0}), rows.count * bytes.count));
    }
  }
  return means;
}

bool AreCellsUniform(std::span<const uint32_t> means) {
  constexpr uint32_t kMaxRangeLevels = 4;
  const auto [lowest, highest] = std::ranges::minmax(means);
  return highest - lowest <= kMaxRangeLevels * kernels::kCellUnitsPerLevel;
}

}  // namespace epipole
