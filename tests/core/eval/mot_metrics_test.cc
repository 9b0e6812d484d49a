#include "core/eval/mot_metrics.h"

#include <gtest/gtest.h>

#include <random>

#include "core/eval/clear_mot.h"

namespace epipole {
namespace {

MotSequence GenerateMotSequence(std::mt19937& random) {
  std::uniform_real_distribution<double> coordinate(0, 6), error(-0.6, 0.6);
  MotSequence sequence;
  for (int frame = 0; frame < 30; ++frame) {
    MotFrame& mot_frame = sequence.frames.emplace_back(frame);
    for (int person = 0; person < 8; ++person) {
      const Eigen::Vector2d position{coordinate(random), coordinate(random)};
      mot_frame.ground_truth.emplace_back(std::to_string(person), position);
      if (random() % 5 == 0) continue;
      mot_frame.predicted.emplace_back(std::to_string(person + 10 * (random() % 2)),
                                       position + Eigen::Vector2d{error(random), error(random)});
    }
  }
  return sequence;
}

TEST(MotMetrics, AreInvariantToIdsOrderAndAxes) {
  std::mt19937 random(4);
  for (int trial = 0; trial < 20; ++trial) {
    MotSequence sequence = GenerateMotSequence(random), changed = sequence;
    for (MotFrame& frame : changed.frames) {
      std::ranges::shuffle(frame.predicted, random);
      for (auto& [id, point] : frame.predicted) id.insert(0, "x");
      for (GroundPoints* side : {&frame.ground_truth, &frame.predicted}) {
        for (auto& [id, point] : *side) point = Eigen::Vector2d(100 - point.y(), point.x());
      }
    }
    const MetricValues other = ComputeMotMetrics(changed);
    for (const auto& [key, value] : ComputeMotMetrics(sequence).values) {
      EXPECT_NEAR(other.values.at(key), value, 1e-8) << key;
    }
  }
}

TEST(MotMetrics, Are100ForGroundTruthAndZeroForEmptyResults) {
  std::mt19937 random(5);
  MotSequence perfect = GenerateMotSequence(random), empty = perfect;
  for (MotFrame& frame : perfect.frames) frame.predicted = frame.ground_truth;
  for (MotFrame& frame : empty.frames) frame.predicted.clear();
  const MetricValues perfect_metrics = ComputeMotMetrics(perfect),
                     empty_metrics = ComputeMotMetrics(empty);
  for (const char* key : {"mota", "idf1", "mt", "hota", "moda", "modp"}) {
    EXPECT_NEAR(perfect_metrics.values.at(key), 100, 1e-9) << key;
    EXPECT_EQ(empty_metrics.values.at(key), 0) << key;
  }
  EXPECT_EQ(empty_metrics.Find("ml"), 100);
  EXPECT_EQ(empty_metrics.Find("motp"), std::nullopt);
}

TEST(MotMetrics, TrackingGateIsInclusiveAndDetectionGateIsExclusive) {
  MotSequence sequence{.frames = {{0, {{"a", {0, 0}}}, {{"1", {0.5, 0}}}}}, .gate_m = 0.5};
  const MetricValues score = ComputeMotMetrics(sequence);
  EXPECT_EQ(score.Find("mota"), 100);
  EXPECT_EQ(score.Find("moda"), -100);
}

TEST(PointMatching, FindsAllPairsWithinMaxDistance) {
  std::mt19937 random(6);
  for (const MotFrame& frame : GenerateMotSequence(random).frames) {
    size_t expected_count = 0;
    for (const auto& person : frame.ground_truth) {
      for (const auto& track : frame.predicted)
        expected_count += (person.second - track.second).norm() <= 2;
    }
    EXPECT_EQ(FindPairsWithinDistance(frame.ground_truth, frame.predicted, 2).size(),
              expected_count);
  }
}

}  // namespace
}  // namespace epipole
