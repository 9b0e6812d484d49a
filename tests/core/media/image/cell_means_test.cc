#include "core/media/image/cell_means.h"

#include <gtest/gtest.h>

#include <opencv2/core.hpp>

namespace epipole {
namespace {

// Snapshots store the means, so the sampled pixels are restated here.
TEST(CellMeans, AverageEvenlySpacedRowsOfEachCellAtAnySize) {
  cv::RNG random(1);
  for (int trial = 0; trial < 40; ++trial) {
    const int max_side = trial < 20 ? 40 : 900;
    const cv::Rect region(3, 2, random.uniform(1, max_side), random.uniform(1, max_side));
    cv::Mat padded(region.br().y + 1, region.br().x + 5, trial % 2 == 0 ? CV_8UC1 : CV_8UC3);
    random.fill(padded, cv::RNG::UNIFORM, trial % 4 < 2 ? 0 : 250, 256);
    const cv::Mat plane = padded(region);
    const auto get_range = [](int index, int count, int size) {
      const int start = index * size / count;
      return cv::Range(start, std::max(start + 1, (index + 1) * size / count));
    };
    std::vector<uint32_t> expected;
    for (int index = 0; index < 18 * 32; ++index) {
      const cv::Mat cell =
          plane(get_range(index / 32, 18, plane.rows), get_range(index % 32, 32, plane.cols));
      double sum = 0;
      double count = 0;
      for (int y = 0; y < cell.rows; y += (cell.rows + 7) / 8) {
        sum += cv::sum(cell.row(y).reshape(1))[0];
        count += cell.cols * cell.channels();
      }
      expected.push_back(static_cast<uint32_t>(4096 * sum / count));
    }
    ASSERT_EQ(ComputeCellMeans(plane), expected) << plane.size();
  }
}

TEST(CellMeans, AreUniformWithinFourLevels) {
  cv::Mat plane(180, 320, CV_8UC1, cv::Scalar(100));
  plane({0, 0, 10, 10}) = 104;
  EXPECT_TRUE(AreCellsUniform(ComputeCellMeans(plane)));
  plane({0, 0, 10, 10}) = 105;
  EXPECT_FALSE(AreCellsUniform(ComputeCellMeans(plane)));
}

}  // namespace
}  // namespace epipole
