#include "clients/cpp/video_frames.h"

#include <algorithm>
#include <utility>

namespace epipole::client {
namespace {

// The limit of both H.264 and H.265.
constexpr int kMaxReorderDepth = 16;
// About two seconds. A server decodes this many without much delay, and a video with intra refresh
// would show a partial picture if its decoder restarted after every dropped frame.
constexpr int kMaxCatchUpPackets = 64;

bool ExceedsRetentionLimits(const v1::Video& video, size_t max_bytes) {
  return std::cmp_greater(video.packets_size(), kMaxRetainedPackets) ||
         video.ByteSizeLong() > max_bytes;
}

}  // namespace

VideoFrameQueue::VideoFrameQueue(v1::VideoCodec codec, int reorder_depth)
    : codec_(codec),
      initial_depth_(std::clamp(reorder_depth, 0, kMaxReorderDepth)),
      reorder_depth_(initial_depth_) {}

void VideoFrameQueue::Push(v1::VideoPacket packet, bool is_displayed) {
  const int64_t pts = packet.pts();
  const size_t later_count =
      std::ranges::count_if(recent_pts_, [&](int64_t other) { return other > pts; });
  const bool is_late = released_pts_ && pts < *released_pts_;
  if (later_count > kMaxReorderDepth || (packet.key_frame() && (is_late || later_count > 0))) {
    Finish();
    reorder_depth_ = initial_depth_;
  } else {
    reorder_depth_ = std::max(reorder_depth_, later_count);
  }
  recent_pts_.push_back(pts);
  if (recent_pts_.size() > kMaxReorderDepth + 1) recent_pts_.pop_front();

  const bool ends_video = packet.end_of_stream();
  *next_.add_packets() = std::move(packet);
  delayed_.emplace(pts, is_displayed);
  if (ends_video) Finish();
  while (delayed_.size() > reorder_depth_) ReleasePicture();
}

void VideoFrameQueue::Finish() {
  if (recent_pts_.empty()) return;
  v1::Video& last = next_.packets().empty() && !ready_.empty() ? ready_.back() : next_;
  if (last.packets().empty()) last.add_packets()->set_pts(recent_pts_.back());
  last.mutable_packets()->rbegin()->set_end_of_stream(true);
  while (!delayed_.empty()) ReleasePicture();
  recent_pts_.clear();
  released_pts_.reset();
}

void VideoFrameQueue::ReleasePicture() {
  const auto [pts, is_displayed] = delayed_.extract(delayed_.begin()).value();
  if (!is_displayed || (released_pts_ && pts < *released_pts_)) return;
  released_pts_ = pts;
  next_.set_codec(codec_);
  next_.set_display_pts(pts);
  ready_.push_back(std::exchange(next_, {}));
}

std::optional<v1::Video> VideoFrameQueue::Pop() {
  if (ready_.empty()) return std::nullopt;
  v1::Video video = std::move(ready_.front());
  ready_.pop_front();
  return video;
}

int FindLastUsableKeyFrame(const v1::Video& video) {
  for (int index = video.packets_size() - 1; index > 0; --index) {
    const v1::VideoPacket& packet = video.packets(index);
    // Without `display_pts`, allow for the most leading pictures and the longest decoder delay.
    const bool is_released = video.has_display_pts()
                                 ? packet.pts() <= video.display_pts()
                                 : index + 2 * kMaxReorderDepth < video.packets_size();
    if (packet.key_frame() && is_released) return index;
  }
  return 0;
}

int FindDecodingStart(const v1::Video& video) {
  for (int index = FindLastUsableKeyFrame(video) - 1; index > 0; --index) {
    if (video.packets(index).key_frame()) return index;
  }
  return 0;
}

void DiscardFirstPackets(int count, v1::Video& video) {
  if (count <= 0) return;
  std::string configuration;
  for (int index = 0; index < count; ++index) {
    const v1::VideoPacket& packet = video.packets(index);
    if (!packet.configuration().empty()) configuration = packet.configuration();
    if (packet.end_of_stream()) configuration.clear();
  }
  video.mutable_packets()->DeleteSubrange(0, count);
  v1::VideoPacket& first = *video.mutable_packets(0);
  first.set_follows_loss(true);
  if (first.configuration().empty()) first.set_configuration(std::move(configuration));
}

void MergeDroppedVideo(v1::Video dropped, v1::Video& next, size_t max_bytes) {
  if (dropped.codec() != next.codec() || dropped.packets().empty()) return;
  const int own_count = std::max(1, next.packets_size());
  for (v1::VideoPacket& packet : *next.mutable_packets()) {
    *dropped.add_packets() = std::move(packet);
  }
  next.mutable_packets()->Swap(dropped.mutable_packets());
  if (next.packets_size() > kMaxCatchUpPackets || ExceedsRetentionLimits(next, max_bytes)) {
    DiscardFirstPackets(FindDecodingStart(next), next);
  }
  if (ExceedsRetentionLimits(next, max_bytes)) {
    DiscardFirstPackets(FindLastUsableKeyFrame(next), next);
  }
  if (ExceedsRetentionLimits(next, max_bytes)) {
    DiscardFirstPackets(next.packets_size() - own_count, next);
  }
}

}  // namespace epipole::client
