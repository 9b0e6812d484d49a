#include "core/media/video/capture_clock.h"

#include <algorithm>

namespace epipole::live {
namespace {

constexpr double kDelayWindowSeconds = 4;  // Clocks drift, so old delays must expire.
constexpr double kClockJumpSeconds = 3;

}  // namespace

double CaptureClock::EstimateCaptureTime(std::optional<double> timestamp_s, double now_s) {
  if (!timestamp_s) return now_s;
  const double delay_s = now_s - *timestamp_s;
  if (!window_start_s_ || delay_s > min_delay_s_ + kClockJumpSeconds) {
    window_start_s_ = now_s;
    min_delay_s_ = previous_min_delay_s_ = delay_s;
  } else if (now_s > *window_start_s_ + kDelayWindowSeconds) {
    window_start_s_ = now_s;
    previous_min_delay_s_ = min_delay_s_;
    min_delay_s_ = delay_s;
  }
  min_delay_s_ = std::min(min_delay_s_, delay_s);
  return *timestamp_s + std::min(min_delay_s_, previous_min_delay_s_);
}

}  // namespace epipole::live
