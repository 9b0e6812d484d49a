#include "core/media/video/frame_rate.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>

namespace epipole {
namespace {

// Rounded to milliseconds. Each `burst_size` frames are stamped together, 1 ms apart.
std::vector<double> MakeTimestamps(double fps, int burst_size = 1) {
  std::vector<double> timestamps_s;
  timestamps_s.reserve(60);
  for (int i = 0; i < 60; ++i)
    timestamps_s.push_back((std::round((i - i % burst_size) * 1000 / fps) + i % burst_size) / 1000);
  return timestamps_s;
}

TEST(FrameRate, KeepsStatedRateThatTimestampsConfirm) {
  for (const double fps : {1.0, 29.97, 180.0, 240.0, 1000.0})
    EXPECT_EQ(EstimateFrameRate(MakeTimestamps(fps), std::array{fps}), fps);
  EXPECT_EQ(EstimateFrameRate(MakeTimestamps(25, 3), std::array{25.0}), 25);
  EXPECT_EQ(EstimateFrameRate(MakeTimestamps(30), std::array{600.0, 30.0}), 30);
}

TEST(FrameRate, MeasuresRateIfOnlyClockRateIsStated) {
  EXPECT_NEAR(EstimateFrameRate(MakeTimestamps(30), std::array{1000.0, 0.0}).value(), 30, 0.2);
}

TEST(FrameRate, SingleFrameTakesStatedRate) {
  EXPECT_EQ(EstimateFrameRate({0}, std::array{0.0, 24.0}), 24);
  EXPECT_EQ(EstimateFrameRate({0}, std::array{0.0}), std::nullopt);
}

}  // namespace
}  // namespace epipole
