#include "server/scheduling/scheduler.h"

#include <gtest/gtest.h>

#include <future>

namespace epipole::server {
namespace {

// Returns a result with the number of each frame set.
struct EchoTracker final : Tracker {
  using Tracker::Tracker;
  absl::StatusOr<SessionState> CreateState(Rig, const TrackerOptions&) const override {
    return SessionState();
  }
  absl::Status RestoreState(SessionState&, bool) const override { return absl::OkStatus(); }
  int EstimateCropCount(const SessionState&, const FrameSet&) const override { return 1; }
  std::vector<absl::StatusOr<StepOutput>> RunStep(std::span<const StepRequest> requests,
                                                  StepTimings&) const override {
    EXPECT_FALSE(is_caller_thread);
    std::vector<absl::StatusOr<StepOutput>> outputs;
    for (const StepRequest& request : requests)
      outputs.emplace_back(StepOutput{.result = {request.frames->number}});
    return outputs;
  }

  static inline thread_local bool is_caller_thread = false;
};

TEST(Scheduler, RunsMoreStandaloneStepsThanQueueSlotsOnStepThreads) {
  const Options options{.max_sessions = 1};
  Metrics metrics;
  DeviceHealth health(options, {});
  LatencyWindow latency_window(absl::Now());
  const EchoTracker tracker(LoadedModel{});
  Scheduler scheduler(options, metrics, health, latency_window);
  std::vector<std::future<absl::StatusOr<StepOutput>>> outputs(32);
  for (int i = 0; i < std::ssize(outputs); ++i) {
    outputs[i] = std::async(std::launch::async, [&, i] {
      EchoTracker::is_caller_thread = true;
      return scheduler.RunStandaloneStep(
          {&tracker, std::make_shared<SessionState>(), std::make_shared<FrameSet>(i)});
    });
  }
  for (int i = 0; i < std::ssize(outputs); ++i) EXPECT_EQ(outputs[i].get().value().result.frame, i);
}

}  // namespace
}  // namespace epipole::server
