#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "core/media/video/live_frame.h"

namespace epipole::live {

// Groups the cameras' newest frames by capture time.
class FrameSynchroniser {
 public:
  // A camera that is silent or lags for this long is not waited for.
  static constexpr double kCameraTimeoutSeconds = 0.6;
  static constexpr size_t kMaxQueuedFrames = 160;  // For each camera.

  struct SynchronisedFrames {
    double time_s;
    std::vector<std::optional<LiveFrame>> frames;  // One for each camera.
  };

  // `offsets_s` is added to each camera's times for matching only, not in the returned frames.
  explicit FrameSynchroniser(const std::vector<double>& offsets_s);

  void AddFrame(size_t camera, LiveFrame frame, double now_s);
  // Returns the next group, or nullopt if none is newer than the last. Drops stale frames.
  std::optional<SynchronisedFrames> PopFrames(double now_s);

  // Returns the camera's frame interval in seconds, or nullopt until it has sent four frames.
  std::optional<double> GetPeriod(size_t camera) const { return queues_[camera].period_s; }

 private:
  struct CameraQueue {
    double offset_s;
    std::deque<LiveFrame> frames;
    std::deque<double> intervals_s;
    std::optional<double> period_s;
    std::optional<double> newest_s;
    double arrival_s = 0;
  };

  bool IsAlive(size_t camera, double now_s) const;
  static std::optional<LiveFrame> PopNearest(CameraQueue& queue, double time_s, double tolerance_s);

  std::vector<CameraQueue> queues_;
  double last_output_time_s_ = -INFINITY;
};

}  // namespace epipole::live
