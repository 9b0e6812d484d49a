// The default model on a simulated device, which takes a GPU's path through the queue and handles.
#include <stdexcept>

#include "bench/simulated_executor.h"
#include "core/model_registry/weight_cache.h"
#include "server/conversion/frames.h"
#include "server/conversion/rig.h"
#include "server/conversion/snapshot.h"
#include "server/scheduling/graph_warm_up.h"
#include "server/scheduling/scheduler.h"
#include "tests/support/expect.h"
#include "tests/support/test_server.h"

namespace epipole::server {
namespace {

struct FaultyExecutor final : bench::SimulatedExecutor {
  FaultyExecutor() : SimulatedExecutor({.stream_count = 2}) {}

  std::shared_ptr<const nn::Event> Launch(const Call& call) override {
    if (fails_launches) throw std::runtime_error("injected launch failure");
    return SimulatedExecutor::Launch(call);
  }
  std::vector<std::vector<float>> Download(std::span<const nn::DeviceBlock> blocks,
                                           nn::Deadline deadline) override {
    if (fails_downloads) throw std::runtime_error("injected download failure");
    return SimulatedExecutor::Download(blocks, deadline);
  }

  std::atomic<bool> fails_launches = false;
  std::atomic<bool> fails_downloads = false;
};

class SimulatedDevice : public testing::Test {
 protected:
  static constexpr int kViewCount = 5;  // Not a bucket size, so batches are padded.

  static LoadedModel LoadOnExecutor(const std::shared_ptr<nn::Executor>& executor) {
    const auto fetch = [](const HubFile& file) {
      return WeightCache::FromEnvironment().Fetch(file);
    };
    return ValueOrThrow(LoadModels(std::array{GetCatalog().front().name},
                                   {.threads = 1, .fetch = fetch, .executor = executor}))[0];
  }

  std::shared_ptr<FrameSet> MakeFrames(int number) const {
    const auto proto = std::make_shared<v1::FrameSet>(source_.MakeFrameSet(number));
    auto frames = std::make_shared<FrameSet>(
        ValueOrThrow(conversion::ParseTargetUpdates(*proto, /*needs_floor=*/false)));
    frames->frames = ValueOrThrow(conversion::DecodeFrames(proto));
    return frames;
  }

  // Tracks the next `count` frame sets, and expects the ball in every view.
  void RunSteps(int count) {
    for (int i = 0; i < count; ++i, ++frame_number_) {
      const StepOutput output = ValueOrThrow(scheduler_.RunStandaloneStep(
          {tracker_.get(), std::make_shared<SessionState>(state_), MakeFrames(frame_number_)}));
      state_ = output.state;
      for (const auto& [view, label] : std::views::zip(output.result.targets.at(0).views,
                                                       source_.GetGroundTruth(frame_number_).views))
        EXPECT_GT(ComputeIoU(view.box.value(), label.box), 0.7) << frame_number_;
    }
  }

  SessionState RoundTripSnapshot() const {
    SessionState restored =
        ValueOrThrow(conversion::ParseSnapshot(conversion::SerialiseSnapshot({"sam2"}, state_)))
            .state;
    ValueOrThrow(tracker_->RestoreState(restored, /*weights_changed=*/false));
    return restored;
  }

  const SyntheticStream source_{kViewCount, 480, 270};
  const std::shared_ptr<FaultyExecutor> executor_ = std::make_shared<FaultyExecutor>();
  const LoadedModel model_ = LoadOnExecutor(executor_);
  const Options options_{.batch_crops = 8};
  Metrics metrics_;
  DeviceHealth health_{options_, {}};
  LatencyWindow latency_window_{absl::Now()};
  Scheduler scheduler_{options_, metrics_, health_, latency_window_};
  const std::unique_ptr<const Tracker> tracker_ = CreateTracker(scheduler_.InterleaveModel(model_));
  SessionState state_ = ValueOrThrow(tracker_->CreateState(
      ValueOrThrow(conversion::FromProto(source_.MakeOpenRequest().rig())), {}));
  int frame_number_ = 0;
};

TEST_F(SimulatedDevice, ReachesSameStateAsCpuAcrossSnapshot) {
  SessionState expected = state_;
  const auto cpu_tracker = CreateTracker(GetDefaultModel());
  for (int number = 0; number < 6; ++number) {
    StepTimings timings;
    const auto frames = MakeFrames(number);
    expected = cpu_tracker->RunStep({{{&expected, frames.get()}}}, timings).at(0).value().state;
  }
  RunSteps(3);
  state_ = RoundTripSnapshot();
  RunSteps(3);
  EXPECT_TRUE(RoundTripSnapshot() == expected);
}

TEST_F(SimulatedDevice, SteadyStepWaitsOnceAndTransfersLittleBeyondPixels) {
  constexpr int kStepCount = 5;
  RunSteps(3);
  executor_->TakeCounters();
  RunSteps(kStepCount);
  const auto counters = executor_->TakeCounters();
  EXPECT_EQ(counters.wait_count, kStepCount);
  EXPECT_EQ(counters.downloaded_bytes, 0);
  EXPECT_EQ(counters.uploaded_bytes, kStepCount * kViewCount * 480 * 270 * 3);
  EXPECT_LT(counters.input_bytes + counters.output_bytes, 4000 * kStepCount * kViewCount);
}

TEST_F(SimulatedDevice, NeedsNoCaptureAfterWarmUp) {
  CaptureGraphs(model_, options_.batch_crops);
  EXPECT_GT(executor_->TakeCounters().capture_count, 0);
  RunSteps(3);
  RoundTripSnapshot();
  EXPECT_EQ(executor_->TakeCounters().capture_count, 0);
}

TEST_F(SimulatedDevice, SnapshotOfFailedDeviceHasLatestDownloadedMemories) {
  RunSteps(3);
  const SessionState checkpoint = RoundTripSnapshot();
  RunSteps(3);
  executor_->fails_downloads = true;
  state_ = RoundTripSnapshot();
  EXPECT_EQ(state_.clock->frame, 5);
  for (int view = 0; view < kViewCount; ++view) {
    EXPECT_TRUE(state_.GetTargets()[0].views[view].memory ==
                checkpoint.GetTargets()[0].views[view].memory);
  }
  RunSteps(2);
}

TEST_F(SimulatedDevice, FailedMemoryUpdateKeepsEarlierMemory) {
  RunSteps(1);
  const models::TemplateMemory initial = state_.GetTargets()[0].views[0].memory;
  executor_->fails_launches = true;
  RunSteps(3);
  const models::TemplateMemory& memory = state_.GetTargets()[0].views[0].memory;
  EXPECT_NE(memory.temporal, initial.temporal);
  EXPECT_TRUE(memory == initial);
  EXPECT_GT(metrics_.failed_memory_updates.Value(), 0);
}

TEST_F(SimulatedDevice, FailedTemplateEncodingFailsItsStep) {
  executor_->fails_launches = true;
  StepTimings timings;
  const auto frames = MakeFrames(0);
  EXPECT_TRUE(
      absl::IsInternal(tracker_->RunStep({{{&state_, frames.get()}}}, timings)[0].status()));
}

}  // namespace
}  // namespace epipole::server
