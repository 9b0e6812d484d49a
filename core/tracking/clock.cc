#include "core/tracking/clock.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_format.h"

namespace epipole {
namespace {

constexpr double kMinStepSeconds = 1e-5;
constexpr double kMaxStepSeconds = 60;
// A step is a jump if it exceeds its expected duration by this time and by this factor. The
// trackers predict across a shorter gap.
constexpr double kMinJumpSeconds = 4;
constexpr double kMinJumpFactor = 4;
constexpr double kClockTakeoverSeconds = 2;
// A walking person covers the distance to a neighbour in this time.
constexpr double kSlowStepSeconds = 0.7;

// Returns the median of the sorted `times`, so that one late camera does not change it. Of two
// middle values that cannot be fused, returns the one nearer to `expected_s`.
double SelectStepTime(std::span<const std::pair<double, int>> times,
                      std::optional<double> expected_s) {
  const double lower = times[(times.size() - 1) / 2].first;
  const double upper = times[times.size() / 2].first;
  if (!expected_s || upper - lower <= CameraInput::kMaxSkewSeconds) return upper;
  return std::abs(lower - *expected_s) < std::abs(upper - *expected_s) ? lower : upper;
}

// Whether only cameras with a wrong clock have a capture time. Their clock replaces the session's
// only after the others have been silent for a while.
bool HasOnlySkewedCameras(std::span<const std::pair<double, int>> times, SessionState& state) {
  const auto is_skewed = [&](int camera) {
    return state.health[camera].exclusion == CameraFault::kClockSkew;
  };
  const auto cameras = times | std::views::values;
  const bool are_all_skewed = std::ranges::all_of(cameras, is_skewed);
  bool has_timed_out = false;
  for (int camera = 0; camera < std::ssize(state.rig.cameras); ++camera) {
    if (!is_skewed(camera)) continue;
    double& alone_s = state.health[camera].agreeing_s;
    alone_s = are_all_skewed ? alone_s + state.clock->step_s : 0;
    has_timed_out |= alone_s > kClockTakeoverSeconds;
  }
  return are_all_skewed && !has_timed_out;
}

// Tracks that were observed across a gap continue. The others have been missed for its duration.
void AgeMissedTracks(double gap_s, SessionState& state) {
  const auto add_gap = [&](MissCounter& misses) {
    if (misses.steps > 0) misses.seconds = std::min(misses.seconds + gap_s, kMaxMagnitude);
  };
  if (auto* mot = std::get_if<MotState>(&state.tracks)) {
    for (GroundTrack& track : mot->tracks) add_gap(track.misses);
  } else {
    for (Target& target : state.sot().targets) add_gap(target.misses);
  }
}

// In objects mode, a low rate is a fault only if the client did not choose it.
void CheckStepRate(int64_t frame_gap, SessionState& state, StepInput& input) {
  constexpr int kSaturation = SessionState::Clock::kMaxSlowSteps;
  int& count = state.clock->slow_step_count;
  if (count == kSaturation) return;
  const bool is_slow = input.step_s > kSlowStepSeconds &&
                       (frame_gap > 1 || std::holds_alternative<MotState>(state.tracks));
  count = std::clamp(count + (is_slow ? 2 : -1), 0, kSaturation);
  if (count < kSaturation) return;
  input.warnings.push_back(absl::StrFormat(
      "steps are %.1f s apart, which is too slow to keep the ids of moving targets; %s",
      input.step_s,
      frame_gap > 1 ? "frames are being skipped, so use fewer cameras or a faster machine"
                    : "send at least 2 frames per second"));
}

}  // namespace

absl::Status AdvanceClock(const FrameSet& frames, SessionState& state, StepInput& input) {
  const std::optional<SessionState::Clock> last = state.clock;
  if (frames.number < 0 || (last && frames.number <= last->frame)) {
    return InvalidArgument("the frame number is ", frames.number, "; it must be above ",
                           last ? last->frame : -1);
  }
  std::vector<std::pair<double, int>> times;
  for (const CameraFrame& frame : frames.frames) {
    if (!frame.capture_time_s) continue;
    const int index = *state.rig.FindCamera(frame.camera);
    times.emplace_back(*frame.capture_time_s + input.views[index].camera->time_offset_s, index);
  }
  std::ranges::sort(times);

  const double period_s = 1 / state.rig.fps;
  const int64_t frame_gap = frames.number - (last ? last->frame : 0);
  const double nominal_s = static_cast<double>(frame_gap) * period_s;
  double time_s = last ? last->time_s + nominal_s : nominal_s;
  if (!times.empty() && !(last && HasOnlySkewedCameras(times, state)))
    time_s = SelectStepTime(times, last ? std::optional(time_s) : std::nullopt);
  for (const auto& [capture_time_s, index] : times)
    input.views[index].skew_s = capture_time_s - time_s;
  if (!last) {
    input.step_s = std::min(period_s, kMaxStepSeconds);
    state.clock = {frames.number, time_s, input.step_s};
    return absl::OkStatus();
  }

  double step_s = time_s - last->time_s;
  double jump_s = 0;
  const double expected_s = std::max(nominal_s, last->step_s);
  const bool is_jump = step_s < -kMinJumpSeconds ||
                       step_s > std::max(expected_s + kMinJumpSeconds, kMinJumpFactor * expected_s);
  if (last->pending_jump_s != 0 && is_jump && (step_s > 0) != (last->pending_jump_s > 0)) {
    step_s = last->step_s;  // The clock is back after one wrong timestamp.
  } else if (last->pending_jump_s > 0) {
    AgeMissedTracks(last->pending_jump_s, state);
  } else if (is_jump) {
    jump_s = std::clamp(step_s - expected_s, -kMaxStepSeconds, kMaxStepSeconds);
    input.warnings.push_back(
        absl::StrFormat("the capture time jumps by %.1f s at frame %d; expected about %.2f s",
                        step_s, frames.number, expected_s));
    step_s = expected_s;
  }
  if (step_s < kMinStepSeconds) step_s = last->step_s;  // The timestamp repeats or decreases.
  input.step_s = std::min(step_s, kMaxStepSeconds);
  state.clock = {frames.number, time_s, input.step_s, jump_s, last->slow_step_count};
  CheckStepRate(frame_gap, state, input);
  return absl::OkStatus();
}

}  // namespace epipole
