#pragma once

#include <deque>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "core/base/status.h"
#include "core/media/video/frame_emitter.h"
#include "core/media/video/video_decoder.h"

namespace epipole::live {

// Decodes one connection's packets on its own thread, so that it does not delay arrival times.
class DecoderThread {
 public:
  // The callbacks of `emitter` run on the thread.
  DecoderThread(VideoDecoder decoder, FrameEmitter emitter);
  ~DecoderThread();

  // Does not block. If the backlog exceeds 0.5 s, packets are dropped up to the next key frame.
  void Push(AvPacketPtr packet);

 private:
  void Run();
  bool HasWork() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return stopping_ || !packets_.empty(); }

  VideoDecoder decoder_;
  FrameEmitter emitter_;
  absl::Mutex mutex_;
  std::deque<AvPacketPtr> packets_ ABSL_GUARDED_BY(mutex_);
  // Set while waiting for a key frame.
  std::optional<int64_t> gap_start_us_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace epipole::live
