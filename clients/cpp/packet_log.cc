#include "clients/cpp/packet_log.h"

#include <algorithm>
#include <ranges>

#include "clients/cpp/video_frames.h"

namespace epipole::client {
namespace {

// Without a codec, a Video is rejected before it reaches a decoder.
bool HasDecodableVideo(const v1::Frame& frame) {
  return frame.video().codec() != v1::VIDEO_CODEC_UNSPECIFIED;
}

}  // namespace

size_t PacketLog::GetMaxCameraBytes() const {
  return std::min(kMaxRetainedVideoBytes, max_bytes_ / cameras_.size());
}

void PacketLog::AddRequest(int64_t index, const v1::FrameSet& frames) {
  for (const v1::Frame& frame : frames.frames() | std::views::filter(HasDecodableVideo)) {
    cameras_[frame.camera()].push_back({index});
  }
}

void PacketLog::RetainPackets(int64_t index, const v1::FrameSet& frames) {
  for (const v1::Frame& frame : frames.frames() | std::views::filter(HasDecodableVideo)) {
    Segments& segments = cameras_.at(frame.camera());
    std::ranges::find_if(segments, [&](const Segment& segment) {
      return segment.index == index && !segment.retained;
    })->retained = frame.video();
    Compact(segments);
  }
}

// Merges adjacent retained segments, and enforces the limits on all of them together.
void PacketLog::Compact(Segments& segments) const {
  const size_t max_bytes = GetMaxCameraBytes();
  for (size_t next = 1; next < segments.size();) {
    Segment& earlier = segments[next - 1];
    Segment& later = segments[next];
    if (earlier.retained && later.retained && earlier.sent == later.sent) {
      MergeDroppedVideo(*std::move(earlier.retained), *later.retained, max_bytes);
      segments.erase(segments.begin() + static_cast<ptrdiff_t>(next - 1));
    } else {
      ++next;
    }
  }
  size_t packet_count = 0;
  size_t bytes = 0;
  for (Segment& segment : segments | std::views::reverse) {
    if (!segment.retained) continue;
    v1::Video& video = *segment.retained;
    if (packet_count + video.packets_size() > kMaxRetainedPackets ||
        bytes + video.ByteSizeLong() > max_bytes) {
      DiscardFirstPackets(FindLastUsableKeyFrame(video), video);
    }
    packet_count += video.packets_size();
    bytes += video.ByteSizeLong();
    if (packet_count <= kMaxRetainedPackets && bytes <= max_bytes) continue;
    // The last packet stays, because it tells the decoder about the loss.
    DiscardFirstPackets(video.packets_size() - 1, video);
  }
}

std::shared_ptr<const v1::TrackRequest> PacketLog::PrependUnsentPackets(
    int64_t index, std::shared_ptr<const v1::TrackRequest> request) {
  std::shared_ptr<v1::TrackRequest> extended;
  for (const auto& [frame_index, frame] : std::views::enumerate(request->frames().frames())) {
    if (!HasDecodableVideo(frame)) continue;
    Segments& segments = cameras_[frame.camera()];
    const bool starts_decoder = keeps_sent_packets_ && !segments.front().sent;
    std::optional<v1::Video> unsent;
    for (Segment& segment : segments) {
      if (segment.index > index) break;
      if (std::exchange(segment.sent, true) || !segment.retained) continue;
      v1::Video video = *segment.retained;
      if (unsent) MergeDroppedVideo(*std::move(unsent), video, GetMaxCameraBytes());
      unsent = std::move(video);
    }
    if (!keeps_sent_packets_) std::erase_if(segments, std::mem_fn(&Segment::sent));
    if (!unsent || unsent->packets().empty()) continue;

    if (!extended) extended = std::make_shared<v1::TrackRequest>(*request);
    v1::Video& video =
        *extended->mutable_frames()->mutable_frames(static_cast<int>(frame_index))->mutable_video();
    MergeDroppedVideo(*std::move(unsent), video, GetMaxCameraBytes());
    // A new decoder that starts at a key frame has lost nothing.
    if (starts_decoder && !video.packets().empty() && video.packets(0).key_frame()) {
      video.mutable_packets(0)->set_follows_loss(false);
    }
  }
  std::erase_if(cameras_, [](const auto& camera) { return camera.second.empty(); });
  return extended ? std::move(extended) : std::move(request);
}

void PacketLog::RemoveOtherCameras(int64_t index, const v1::Rig& rig) {
  for (auto& [camera, segments] : cameras_) {
    if (std::ranges::contains(rig.cameras(), camera, &v1::Camera::id)) continue;
    std::erase_if(segments, [&](const Segment& segment) { return segment.index <= index; });
  }
  std::erase_if(cameras_, [](const auto& camera) { return camera.second.empty(); });
}

void PacketLog::TrimToKeyFrames() {
  for (Segments& segments : cameras_ | std::views::values) {
    Compact(segments);
    if (std::optional<v1::Video>& video = segments.front().retained) {
      DiscardFirstPackets(FindDecodingStart(*video), *video);
    }
  }
}

void PacketLog::Rewind() {
  for (Segments& segments : cameras_ | std::views::values) {
    for (Segment& segment : segments) segment.sent = false;
    Compact(segments);
  }
}

size_t PacketLog::CountBytes() const {
  size_t total = 0;
  for (const Segment& segment : cameras_ | std::views::values | std::views::join) {
    total += segment.retained ? segment.retained->ByteSizeLong() : 0;
  }
  return total;
}

}  // namespace epipole::client
