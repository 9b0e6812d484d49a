#include "server/scheduling/batch_arbiter.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

namespace epipole::server {
namespace {

TEST(BatchArbiter, SizeClassDoublesWithBatchCount) {
  for (const auto& [crop_count, size_class] :
       {std::pair(0, 0), {16, 0}, {17, 1}, {32, 1}, {33, 2}, {256 * 14, 8}, {1 << 30, 15}}) {
    EXPECT_EQ(GetSizeClass(crop_count, 16), size_class) << crop_count;
  }
}

// Runs steps on a device that executes one batch at a time, in the order in which they start.
class DeviceSimulation {
 public:
  struct Step {
    int size_class;
    int start_tick;
    int batch_count;
    int batch_ticks;
    int association_ticks;  // Before each batch, without the device.
    bool repeats = false;

    std::optional<int> end_tick;  // Of the first repetition.
    int finished_batch_count = 0;
    std::optional<BatchArbiter::BatchId> batch;
    bool is_on_device = false;
    int remaining_ticks = association_ticks;

    int GetTicksAlone() const { return batch_count * (batch_ticks + association_ticks); }
  };

  void RunUntilStepEnds(size_t index) {
    for (; !steps[index].end_tick; ++tick_) {
      ASSERT_LT(tick_, 1'000'000) << "step " << index << " starves";
      for (Step& step : steps) {
        if (step.start_tick == tick_) arbiter_.BeginStep(step.size_class);
        if (step.start_tick > tick_ || (step.end_tick && !step.repeats) || step.batch) continue;
        if (step.remaining_ticks-- > 0) continue;
        step.batch = arbiter_.SubmitBatch({step.size_class});
        step.remaining_ticks = step.batch_ticks;
      }
      for (Step& step : steps) {
        if (!step.batch || step.is_on_device || !arbiter_.HasStarted(*step.batch)) continue;
        step.is_on_device = true;
        device_queue_.push_back(&step);
      }
      now_ += absl::Seconds(1);
      if (!device_queue_.empty() && --device_queue_.front()->remaining_ticks == 0) FinishBatch();
    }
  }

  std::vector<Step> steps;

 private:
  void FinishBatch() {
    Step& step = *device_queue_.front();
    device_queue_.erase(device_queue_.begin());
    arbiter_.FinishBatch(*std::exchange(step.batch, std::nullopt));
    step.is_on_device = false;
    step.remaining_ticks = step.association_ticks;
    if (++step.finished_batch_count != step.batch_count) return;
    step.end_tick = tick_ + 1;
    if (!step.repeats) arbiter_.EndStep(step.size_class);
  }

  int tick_ = 0;
  absl::Time now_;
  BatchArbiter arbiter_{[this] { return now_; }};
  std::vector<Step*> device_queue_;
};

TEST(BatchArbiter, SmallestStepTakesAtMostTwiceItsTimeAlonePlusOneBatch) {
  std::mt19937 random(15);
  const auto draw = [&](int min, int max) {
    return min + static_cast<int>(random() % (max - min + 1));
  };
  for (int trial = 0; trial < 1000; ++trial) {
    DeviceSimulation simulation;
    const int light_class = draw(0, 3);
    simulation.steps.push_back({light_class, draw(0, 99), draw(1, 12), draw(1, 20), draw(0, 3)});
    int max_batch_ticks = 0;
    for (int heavy_count = draw(1, 8); heavy_count > 0; --heavy_count) {
      simulation.steps.push_back(
          {draw(light_class + 1, 9), draw(0, 99), 1000, draw(1, 20), draw(0, 3)});
      max_batch_ticks = std::max(max_batch_ticks, simulation.steps.back().batch_ticks);
    }
    simulation.RunUntilStepEnds(0);
    const DeviceSimulation::Step& light = simulation.steps[0];
    ASSERT_LE(light.end_tick.value() - light.start_tick,
              2 * light.GetTicksAlone() + max_batch_ticks)
        << "trial " << trial;
  }
}

TEST(BatchArbiter, LargeStepsProgressBesideContinuousSmallSteps) {
  for (const int light_class : {0, 1}) {
    DeviceSimulation simulation;
    simulation.steps = {
        {light_class, 0, 1, 2, 0, /*repeats=*/true}, {5, 0, 50, 10, 0}, {8, 0, 50, 10, 0}};
    simulation.RunUntilStepEnds(2);
    EXPECT_LE(simulation.steps[2].end_tick.value(), 3 * (500 + 500));
  }
}

TEST(BatchArbiter, SmallerStepDoesNotWaitForPreemptibleBatch) {
  for (const bool is_preemptible : {false, true}) {
    BatchArbiter arbiter(absl::UnixEpoch);
    arbiter.BeginStep(5);
    EXPECT_TRUE(arbiter.HasStarted(arbiter.SubmitBatch({5, is_preemptible})));
    arbiter.BeginStep(1);
    EXPECT_EQ(arbiter.HasStarted(arbiter.SubmitBatch({1})), is_preemptible);
  }
}

}  // namespace
}  // namespace epipole::server
