#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "core/base/thread_pool.h"
#include "server/monitoring/metrics.h"
#include "server/options.h"
#include "server/session/request_queue.h"

namespace epipole::server {

// What the video decoders of all sessions share.
struct VideoResources {
  VideoResources(const Options& server_options, Metrics& server_metrics);

  const Options& options;
  Metrics& metrics;
  const size_t memory_bytes;
  MemoryBudget memory{memory_bytes};
  ThreadPool threads;  // Last, because its tasks own decoders.
};

// One stream's decoders: one for each camera that sends video. They are not part of the session's
// state. The caller must serialise the calls, none of which blocks.
class VideoDecoders {
 public:
  using Callback = std::move_only_function<void(VideoPictures)>;

  explicit VideoDecoders(VideoResources& resources) : resources_(resources) {}

  // Advances the decoders by the packets of `frames`, valid or not, and calls `callback` on a video
  // thread. Cameras decode concurrently, in short tasks that interleave with other sessions'. Those
  // in `dropped_cameras` drop their packets. Call it again only from or after the callback.
  void Decode(const std::shared_ptr<const v1::FrameSet>& frames,
              const std::set<std::string>& dropped_cameras, Callback callback);
  // Only the cameras of these rigs have decoders: the others' are freed, and their video ignored.
  void SetCameras(const Rig& rig, const v1::Rig& pending_rig = {});
  // Frees all decoders. Running tasks stop after their current packet, without their callback.
  void Stop();

 private:
  struct CameraDecoder;
  struct Job;

  VideoResources& resources_;
  // So that one stream cannot take all of the shared budget.
  const std::shared_ptr<MemoryBudget> memory_ =
      std::make_shared<MemoryBudget>(resources_.memory_bytes / 2);
  std::map<std::string, std::shared_ptr<CameraDecoder>> cameras_;
  const std::shared_ptr<std::atomic<bool>> is_stopped_ = std::make_shared<std::atomic<bool>>();
};

}  // namespace epipole::server
