#pragma once

#include <optional>

namespace epipole::live {

// Maps a stream's timestamps to the local clock. The network only adds delay, so the minimum recent
// delay is the clock offset, and the result keeps the camera's frame intervals.
class CaptureClock {
 public:
  // Returns the local capture time of a frame that arrived at `now_s`.
  double EstimateCaptureTime(std::optional<double> timestamp_s, double now_s);

 private:
  std::optional<double> window_start_s_;  // The start of the window of `min_delay_s_`.
  double min_delay_s_ = 0;
  double previous_min_delay_s_ = 0;
};

}  // namespace epipole::live
