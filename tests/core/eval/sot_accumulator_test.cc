#include "core/eval/sot_accumulator.h"

#include <gtest/gtest.h>

namespace epipole {
namespace {

TEST(SotAccumulator, MatchesHandComputedMetrics) {
  const Box ground_truth = Box::FromXywh(0, 0, 100, 100);
  const TargetLabel label{{0, 0, 0},
                          {{ground_truth, true}, {ground_truth, true}, {ground_truth, false}}};
  const TargetResult result{.views = {{"a", Visibility::kVisible, Box::FromXywh(0, 0, 52, 100)},
                                      {"b", Visibility::kOccluded, std::nullopt},
                                      {"c", Visibility::kOccluded, ground_truth}},
                            .world = WorldResult{{3, 4, 9}}};
  SotAccumulator accumulator;
  accumulator.Add(label, result);
  EXPECT_DOUBLE_EQ(accumulator.ComputeAuc(), 11.0 / 21 / 2);  // 0.52 passes 0, 0.05, ..., 0.5.
  EXPECT_DOUBLE_EQ(accumulator.ComputeVisibilityAccuracy(), 0.75);
  EXPECT_DOUBLE_EQ(accumulator.ComputeMedianGroundError(), 5);
}

}  // namespace
}  // namespace epipole
