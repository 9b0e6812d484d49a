#pragma once

#include <chrono>
#include <functional>
#include <span>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/model_registry/model_registry.h"
#include "core/tracking/state.h"
#include "core/tracking/step_input.h"
#include "core/types/step_result.h"

namespace epipole {

struct StepRequest {
  const SessionState* state;
  const FrameSet* frames;
  int views_per_step = 0;  // If not 0, overrides the session's view budget.
};

struct StepOutput {
  SessionState state;
  StepResult result;
};

using StepOutputs = std::vector<absl::StatusOr<StepOutput>>;  // One for each request.

// The time spent in each stage of a step.
struct StepTimings {
  double decode_s = 0;
  double model_s = 0;  // Includes cropping.
  double memory_s = 0;
  double consensus_s = 0;
  std::vector<int> batch_sizes;  // Crops in each call to the model.
};

// Calls `function` and adds its duration to `total_s`.
template <typename Function>
auto MeasureTime(double& total_s, const Function& function) {
  const absl::Cleanup add_elapsed = [&total_s, start = std::chrono::steady_clock::now()] {
    total_s += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  return function();
}

using StepFunction = std::function<StepOutputs(std::span<const StepRequest>)>;
// If `run_step` throws for a batch, runs each request alone, so that only the cause fails.
StepOutputs RunWithFaultIsolation(std::span<const StepRequest> requests,
                                  const StepFunction& run_step);

// Converts an exception to a status for the client, without LibTorch's backtrace.
absl::Status ExceptionToStatus(const std::exception& error);

// The settings of a new session. A tracker rejects those that do not apply to it.
struct TrackerOptions {
  // For objects; see SotState.
  bool consensus = true;
  bool return_bev_heatmap = false;
  int views_per_step = 0;
  // For people. If empty, it is computed from the rig.
  std::optional<GroundArea> area;
  TrackLifecycle lifecycle;
};

// Tracks any number of sessions with one model. It keeps no session state: each method takes a
// state of the model's mode. Thread-safe.
class Tracker {
 public:
  explicit Tracker(LoadedModel model) : model_(std::move(model)) {}
  virtual ~Tracker() = default;
  const LoadedModel& model() const { return model_; }

  virtual absl::StatusOr<SessionState> CreateState(Rig rig,
                                                   const TrackerOptions& options) const = 0;
  // Validates a deserialised state and adapts it to the model. If `weights_changed`, call
  // RebuildTarget for each of its targets before the next step.
  virtual absl::Status RestoreState(SessionState& state, bool weights_changed) const = 0;
  // Encodes the templates of state.GetTargets()[index] again. Throws if the model does.
  virtual void RebuildTarget(SessionState& /*state*/, size_t /*index*/) const {}

  // Whether RunStep decodes the JPEG regions that it needs. Otherwise it takes decoded images.
  virtual bool DecodesRegions() const { return false; }
  // The upper bound of StepRequest::views_per_step, or 0 if the session takes no view budget.
  virtual int GetMaxViewBudget(const SessionState& /*state*/) const { return 0; }
  // The work of a step, in crops sent to the model.
  virtual int EstimateCropCount(const SessionState& state, const FrameSet& frames) const = 0;

  // Advances each session by one frame set, batching inference across them. An output depends only
  // on its own request, and is DATA_LOSS for a corrupt JPEG.
  virtual StepOutputs RunStep(std::span<const StepRequest> requests,
                              StepTimings& timings) const = 0;

 private:
  LoadedModel model_;
};

// `decode_threads` limits the threads that decode JPEG regions in one step.
std::unique_ptr<const Tracker> CreateTracker(LoadedModel model, int decode_threads = 1);

inline TrackingMode GetMode(const SessionState& state) {
  return std::holds_alternative<SotState>(state.tracks) ? TrackingMode::kObjects
                                                        : TrackingMode::kPeople;
}

}  // namespace epipole
