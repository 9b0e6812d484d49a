#pragma once

#include <algorithm>
#include <optional>
#include <span>

#include "absl/time/time.h"

namespace epipole::server {

struct SessionLoad {
  int crop_count = 0;  // Of the session's current or latest step; 0 if the session is idle.
  absl::Duration latency;
  bool supports_failover = true;
  uint32_t failover_count = 0;
};

// Returns the index of the session that an overloaded server hands off: the heaviest that supports
// failover and, among equals, the one with the fewest failovers. Returns nullopt if there is none,
// or if a heavier session has to stay and this one's latency is within `overload_latency`.
inline std::optional<size_t> SelectSessionToShed(std::span<const SessionLoad> sessions,
                                                 absl::Duration overload_latency) {
  const auto selected = std::ranges::max_element(sessions, {}, [](const SessionLoad& session) {
    return std::tuple(session.supports_failover, session.crop_count,
                      -int64_t{session.failover_count});
  });
  if (selected == sessions.end() || !selected->supports_failover) return std::nullopt;
  const bool is_heaviest =
      selected->crop_count == std::ranges::max(sessions, {}, &SessionLoad::crop_count).crop_count;
  if (!is_heaviest && selected->latency <= overload_latency) return std::nullopt;
  return selected - sessions.begin();
}

}  // namespace epipole::server
