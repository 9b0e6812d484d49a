#include "core/media/sources/frame_synchroniser.h"

#include <algorithm>
#include <numeric>

namespace epipole::live {
namespace {

constexpr size_t kMaxIntervals = 60;
constexpr size_t kMinIntervals = 3;
// Keeps the reference fixed among cameras of equal rate.
constexpr double kReferencePeriodRatio = 0.9;

std::optional<double> EstimatePeriod(const std::deque<double>& intervals_s) {
  std::vector intervals(std::from_range, intervals_s);
  if (intervals.size() < kMinIntervals) return std::nullopt;
  // The interquartile mean ignores an outage and the burst after it.
  std::ranges::sort(intervals);
  const ptrdiff_t trim_count = (std::ssize(intervals) + 1) / 4;
  return std::accumulate(intervals.begin() + trim_count, intervals.end() - trim_count, 0.0) /
         static_cast<double>(std::ssize(intervals) - 2 * trim_count);
}

}  // namespace

FrameSynchroniser::FrameSynchroniser(const std::vector<double>& offsets_s) {
  for (const double offset_s : offsets_s) queues_.push_back({offset_s});
}

void FrameSynchroniser::AddFrame(size_t camera, LiveFrame frame, double now_s) {
  CameraQueue& queue = queues_[camera];
  if (queue.newest_s && frame.time_s > *queue.newest_s) {
    queue.intervals_s.push_back(frame.time_s - *queue.newest_s);
    if (queue.intervals_s.size() > kMaxIntervals) queue.intervals_s.pop_front();
    queue.period_s = EstimatePeriod(queue.intervals_s);
  }
  queue.newest_s = frame.time_s;
  queue.arrival_s = now_s;
  queue.frames.push_back(std::move(frame));
  while (queue.frames.size() > kMaxQueuedFrames ||
         queue.frames.front().time_s < *queue.newest_s - 1.5 * kCameraTimeoutSeconds) {
    queue.frames.pop_front();
  }
}

bool FrameSynchroniser::IsAlive(size_t camera, double now_s) const {
  const CameraQueue& queue = queues_[camera];
  return queue.newest_s &&
         now_s < queue.arrival_s + GetPeriod(camera).value_or(0) + kCameraTimeoutSeconds;
}

std::optional<LiveFrame> FrameSynchroniser::PopNearest(CameraQueue& queue, double time_s,
                                                       double tolerance_s) {
  const auto get_skew = [&](const LiveFrame& frame) {
    return frame.time_s + queue.offset_s - time_s;
  };
  std::optional<LiveFrame> nearest;
  while (!queue.frames.empty() && get_skew(queue.frames.front()) <= tolerance_s &&
         (!nearest || get_skew(queue.frames.front()) < -get_skew(*nearest))) {
    nearest = std::move(queue.frames.front());
    queue.frames.pop_front();
  }
  if (nearest && get_skew(*nearest) < -kCameraTimeoutSeconds) return std::nullopt;
  return nearest;
}

std::optional<FrameSynchroniser::SynchronisedFrames> FrameSynchroniser::PopFrames(double now_s) {
  // The fastest camera is the time reference.
  const CameraQueue* reference = nullptr;
  double period_s = INFINITY;
  double max_period_s = 0;
  double next_due_s = INFINITY;  // The earliest expected time of a frame not yet received.
  for (size_t i = 0; i < queues_.size(); ++i) {
    if (!IsAlive(i, now_s)) continue;
    const double camera_period_s = GetPeriod(i).value_or(kCameraTimeoutSeconds);
    max_period_s = std::max(max_period_s, camera_period_s);
    next_due_s = std::min(next_due_s, *queues_[i].newest_s + queues_[i].offset_s + camera_period_s);
    if (camera_period_s < kReferencePeriodRatio * period_s)
      std::tie(reference, period_s) = std::pair(&queues_[i], camera_period_s);
  }
  if (reference == nullptr) return std::nullopt;

  const double tolerance_s = period_s / 2;
  const double complete_s = std::max(
      next_due_s - tolerance_s, *reference->newest_s + reference->offset_s - kCameraTimeoutSeconds);
  // A slow camera's frame completes several groups at once, and none of those is stale.
  const double stale_before_s = complete_s - std::min(max_period_s, kCameraTimeoutSeconds);
  std::optional<double> time_s;
  for (const LiveFrame& frame : reference->frames) {
    const double frame_time_s = frame.time_s + reference->offset_s;
    if (frame_time_s > last_output_time_s_ && frame_time_s <= complete_s &&
        (!time_s || *time_s <= stale_before_s))
      time_s = frame_time_s;
  }
  if (!time_s) return std::nullopt;
  SynchronisedFrames group{last_output_time_s_ = *time_s};
  for (CameraQueue& queue : queues_)
    group.frames.push_back(PopNearest(queue, *time_s, tolerance_s));
  return group;
}

}  // namespace epipole::live
