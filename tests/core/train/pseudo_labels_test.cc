#include "core/train/pseudo_labels.h"

#include <gtest/gtest.h>

namespace epipole::train {
namespace {

TEST(PseudoLabels, SmoothsTracksInterpolatesGapsAndMarksIgnorePoints) {
  Random random(1);
  std::vector<TrackPoint> track_points;
  const auto ground_truth = [](int64_t frame) { return Eigen::Vector3d(0.1 * frame, 2, 0); };
  for (int64_t frame = 20; frame < 80; ++frame) {
    const bool seen = frame < 40 || frame >= 48;
    track_points.push_back({frame, "walker", ground_truth(frame).x() + random.SampleSymmetric(0.2),
                            seen ? 2 + random.SampleSymmetric(0.2) : 9, seen});
  }
  for (const int64_t frame : {2, 3, 4}) track_points.push_back({frame, "flicker", -5, -5, true});
  // The same id, after too long a gap to bridge.
  for (int64_t frame = 120; frame < 140; ++frame)
    track_points.push_back({frame, "walker", 0, 0, true});
  Sequence sequence;
  SmoothPseudoLabels(track_points, 140, 10, sequence);

  ASSERT_EQ(sequence.labels.targets.size(), 2);
  const auto& path = sequence.labels.targets[0].positions;
  ASSERT_EQ(path.size(), 60);
  double error = 0;
  for (const auto& [frame, point] : path) error += (point - ground_truth(frame)).norm() / 60;
  EXPECT_LT(error, 0.09) << "the track points have 0.15 m of noise";
  EXPECT_EQ(sequence.ignore_points.size(), 140);
  ASSERT_EQ(sequence.ignore_points[3].size(), 1);
  EXPECT_LT((sequence.ignore_points[3][0] - Eigen::Vector2d(-5, -5)).norm(), 1e-6);
  ASSERT_EQ(sequence.ignore_points[16].size(), 1);
  EXPECT_LT((sequence.ignore_points[16][0] - ground_truth(16).head<2>()).norm(), 0.4);
  EXPECT_TRUE(sequence.ignore_points[50].empty() && sequence.ignore_points[100].empty());
}

}  // namespace
}  // namespace epipole::train
