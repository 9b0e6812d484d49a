#include "core/eval/clear_mot.h"

#include <gtest/gtest.h>

namespace epipole {
namespace {

TEST(ClearMotAccumulator, CountsMissesFalseTracksAndSwitches) {
  const GroundPoints ground_truth = {{"a", {0, 0}}, {"b", {1.5, 0}}};
  ClearMotAccumulator accumulator;
  // The nearest pair, b and 1, would leave a unmatched.
  accumulator.Add(ground_truth, {{"1", {0.9, 0}}, {"2", {2.4, 0}}});
  // A previous match within the gate is kept, although another track is nearer.
  accumulator.Add(ground_truth, {{"1", {-0.8, 0}}, {"3", {0, 0}}});
  accumulator.Add(ground_truth, {{"1", {0, 0}}, {"3", {1.5, 0}}});
  EXPECT_EQ(accumulator.counts().switches, 1);
  EXPECT_DOUBLE_EQ(accumulator.ComputeMota(), 1 - 3.0 / 6);
  EXPECT_DOUBLE_EQ(accumulator.ComputeIdf1(), 2 * 4.0 / 12);
}

}  // namespace
}  // namespace epipole
