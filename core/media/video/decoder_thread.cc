#include "core/media/video/decoder_thread.h"

#include <utility>

namespace epipole::live {
namespace {

constexpr int64_t kMaxBacklogUs = 500'000;
constexpr size_t kMaxPackets = 256;
// Streams with gradual intra refresh have no key frames.
constexpr int64_t kKeyFrameTimeoutUs = 10'000'000;

}  // namespace

DecoderThread::DecoderThread(VideoDecoder decoder, FrameEmitter emitter)
    : decoder_(std::move(decoder)),
      emitter_(std::move(emitter)),
      thread_(&DecoderThread::Run, this) {}

DecoderThread::~DecoderThread() {
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
  }
  thread_.join();
}

void DecoderThread::Push(AvPacketPtr packet) {
  const absl::MutexLock lock(mutex_);
  const bool is_behind = packets_.size() == kMaxPackets ||
                         (!packets_.empty() && packet->pts - packets_.front()->pts > kMaxBacklogUs);
  if (is_behind && !gap_start_us_) gap_start_us_ = packet->pts;
  if (gap_start_us_) {
    if ((packet->flags & AV_PKT_FLAG_KEY) == 0 && packet->pts - *gap_start_us_ < kKeyFrameTimeoutUs)
      return;
    packets_.clear();
    gap_start_us_.reset();
  }
  packets_.push_back(std::move(packet));
}

void DecoderThread::Run() {
  while (true) {
    AvPacketPtr packet;
    {
      const absl::MutexLock lock(mutex_, absl::Condition(this, &DecoderThread::HasWork));
      if (stopping_) return;
      packet = std::move(packets_.front());
      packets_.pop_front();
    }
    for (const Picture& picture : decoder_.Decode(*packet))
      emitter_.EmitPicture(picture, packet->pts);
  }
}

}  // namespace epipole::live
