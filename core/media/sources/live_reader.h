#pragma once

#include <deque>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "core/media/sources/frame_synchroniser.h"
#include "core/media/sources/scene_reader.h"

namespace epipole::live {

class CameraStream;

// Reads synchronised frames from live cameras. A slow consumer gets the newest frames.
class LiveReader {
 public:
  struct Step {
    int64_t number;  // Counts periods of the fastest camera, so skipped frames leave a gap.
    SceneReader::Images images;
  };

  // Waits until each camera has sent its first frames or has failed. A camera that is down is
  // retried in the background, if its calibration gives its image size. `trusted_pems` is empty, or
  // has each camera's certificates to trust besides the trust store's.
  static absl::StatusOr<std::unique_ptr<LiveReader>> Open(
      const Scene& scene, std::span<const std::string> trusted_pems = {},
      VideoOutput output = VideoOutput::kPixels);
  ~LiveReader();

  const Rig& rig() const { return rig_; }
  bool IsUp(size_t camera) const;

  // Returns nullopt if no new frames arrive within `timeout`. While every camera is down, returns
  // one step without images per second.
  std::optional<Step> ReadNext(absl::Duration timeout);
  // Ends the wait of the current or the next ReadNext. May be called on any thread.
  void InterruptRead();
  // Returns the failures, recoveries and other warnings since the last call.
  std::vector<std::string> TakeWarnings();

 private:
  struct CameraStatus {
    std::string name;  // For messages.
    std::optional<cv::Size> size;
    absl::Status failure;  // The latest error since its last valid frame.
  };
  // The synchroniser drops frames, so their packets are kept here.
  struct CameraPackets {
    std::deque<EncodedPicture> queued;  // In display order.
    PacketBacklog backlog;              // Of the pictures before `queued`.

    void QueuePicture(EncodedPicture picture);
    std::optional<EncodedPicture> TakePicture(int64_t pts);
  };

  LiveReader(const Scene& scene, std::span<const std::string> trusted_pems, VideoOutput output);
  absl::Status AwaitFirstFrames();
  bool AllCamerasResponded() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  bool CanEndRead() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return ready_group_ || is_interrupted_;
  }
  void OnFrame(size_t camera, LiveFrame frame);
  void RecordFailure(size_t camera, const absl::Status& failure)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::optional<TimedImage> MakeImage(size_t camera, const LiveFrame& frame);
  int64_t AdvanceFrameNumber(double time_s);

  Rig rig_;  // Constant after Open returns.
  mutable absl::Mutex mutex_;
  std::vector<CameraStatus> camera_statuses_ ABSL_GUARDED_BY(mutex_);
  std::vector<CameraPackets> camera_packets_ ABSL_GUARDED_BY(mutex_);
  FrameSynchroniser synchroniser_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::string> warnings_ ABSL_GUARDED_BY(mutex_);
  bool is_open_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_reading_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_interrupted_ ABSL_GUARDED_BY(mutex_) = false;
  // Popped by a camera's thread while `is_reading_`, so that the reader wakes once for each step.
  std::optional<FrameSynchroniser::SynchronisedFrames> ready_group_ ABSL_GUARDED_BY(mutex_);
  int64_t frame_number_ = -1;
  double frame_time_s_ = 0;
  double last_step_s_ = 0;  // When the last step was returned.
  std::vector<std::unique_ptr<CameraStream>> streams_;
};

}  // namespace epipole::live
