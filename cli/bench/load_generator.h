#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "cli/bench/bench_clip.h"
#include "cli/common/backend.h"

namespace epipole::cli {

struct BenchLoad {
  int sessions = 1;
  int frames = 300;            // Measured frame sets per session.
  int warm_up_frames = 0;      // Frame sets before those.
  int stride = 1;              // Camera frames per frame set.
  std::optional<double> fps;   // The cameras' rate, for live sessions. If unset, it is unlimited.
  bool one_at_a_time = false;  // Each session has at most one pending frame set.
};

// The totals of one or more sessions.
struct BenchmarkStats {
  double steps = 0;
  double skipped = 0;
  double sent_bytes = 0;
  // These counts show that targets were tracked during the measurement.
  double targets = 0;
  double visible_views = 0;
  double searched_views = 0;  // They had a frame, and their box is not inferred from other views.
  std::vector<double> latencies_ms;
  absl::Time last_response_time = absl::InfinitePast();

  void AddResult(const v1::FrameResult& result);
  void Add(const BenchmarkStats& other);
};

// Runs the sessions concurrently, and returns the statistics of each. Calls `on_start` when all
// have warmed up, and before any sends a measured frame set.
absl::StatusOr<std::vector<BenchmarkStats>> GenerateLoad(const Backend& backend,
                                                         const BenchClip& clip,
                                                         const BenchLoad& load,
                                                         const std::function<void()>& on_start);

}  // namespace epipole::cli
