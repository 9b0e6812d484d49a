#pragma once

#include <algorithm>
#include <utility>

#include "absl/time/time.h"

namespace epipole::server {

// Adapts a live session's view budget to the load (additive increase, multiplicative decrease), so
// that few frame sets are skipped.
class ViewBudgetController {
 public:
  struct StepSample {
    absl::Time received_time;
    absl::Time finished_time;
    bool delayed_next_step;
    int max_views;  // The camera count, or the session's own budget.
  };

  // 0 means unlimited.
  int budget() const { return budget_; }

  void Update(const StepSample& step) {
    const absl::Duration period =
        step.received_time - std::exchange(last_received_, step.received_time);
    const int views = budget_ > 0 ? std::min(budget_, step.max_views) : step.max_views;
    if (step.delayed_next_step) {
      budget_ = std::max(1, views * 2 / 3);
      underloaded_steps_ = 0;
      if (std::exchange(last_increased_, false))
        probe_interval_steps_ = std::min(2 * probe_interval_steps_, kMaxProbeIntervalSteps);
    } else if (budget_ > 0) {
      const absl::Duration latency = step.finished_time - step.received_time;
      const bool is_underloaded = latency < kUnderloadFraction * period;
      const bool extra_view_fits = latency * (views + 1) / views < kUnderloadFraction * period;
      underloaded_steps_ = std::max(0, underloaded_steps_ + (is_underloaded ? 1 : -1));
      if (underloaded_steps_ < (extra_view_fits ? kMinProbeIntervalSteps : probe_interval_steps_))
        return;
      budget_ = views + 1 >= step.max_views ? 0 : views + 1;
      underloaded_steps_ = 0;
      if (std::exchange(last_increased_, true))
        probe_interval_steps_ = std::max(probe_interval_steps_ / 2, kMinProbeIntervalSteps);
    }
  }

 private:
  // The cost of another view can only be probed, because it may run on an idle core.
  static constexpr double kUnderloadFraction = 0.75;
  static constexpr int kMinProbeIntervalSteps = 10;
  static constexpr int kMaxProbeIntervalSteps = 320;

  int budget_ = 0;
  int underloaded_steps_ = 0;
  int probe_interval_steps_ = kMinProbeIntervalSteps;  // Underloaded steps before an increase.
  bool last_increased_ = false;
  absl::Time last_received_ = absl::InfinitePast();
};

}  // namespace epipole::server
