#pragma once

#include <deque>
#include <optional>
#include <set>

#include "epipole/v1/frames.pb.h"

namespace epipole::client {

// Turns one camera's packets, in decoding order, into one v1::Video per picture, in display order.
// Each has `display_pts`, and the unsent packets that a decoder needs to release that picture.
//
//   VideoFrameQueue queue(v1::VIDEO_CODEC_H264, parameters->video_delay);
//   queue.Push(packet);  // For each packet; then queue.Finish().
//   while (std::optional<v1::Video> video = queue.Pop()) *frame.mutable_video() =
//   *std::move(video);
class VideoFrameQueue {
 public:
  // `reorder_depth` is the number of packets by which the decoder delays a picture: FFmpeg's
  // `video_delay`, which is 0 without B-frames. It grows if the timestamps show a greater depth;
  // pictures that arrive too late until then get no Video.
  VideoFrameQueue(v1::VideoCodec codec, int reorder_depth);

  // Unless `is_displayed`, the packet is only a reference for others and gets no Video. A `pts`
  // that goes back further than reordering explains starts a new video, as after Finish. A repeated
  // `pts` gets a Video each time.
  void Push(v1::VideoPacket packet, bool is_displayed = true);
  // Ends the video, which releases its remaining pictures. A further Push starts a new one. The
  // last packet gets `end_of_stream`; if it has been popped, an empty packet is added for that.
  void Finish();
  // Returns the next picture, or nullopt if it needs more packets.
  std::optional<v1::Video> Pop();

  int reorder_depth() const { return static_cast<int>(reorder_depth_); }

 private:
  void ReleasePicture();

  v1::VideoCodec codec_;
  size_t initial_depth_;
  size_t reorder_depth_;
  std::deque<int64_t> recent_pts_;  // Of this video's latest packets, in decoding order.
  std::multiset<std::pair<int64_t, bool>> delayed_;  // The `pts` and `is_displayed` of pictures.
  std::optional<int64_t> released_pts_;
  v1::Video next_;  // Collects the packets of the next displayed picture.
  std::deque<v1::Video> ready_;
};

// The most that a client keeps of one camera's video, for a replay or from dropped frames.
inline constexpr size_t kMaxRetainedPackets = 2048;
inline constexpr size_t kMaxRetainedVideoBytes = 64 << 20;

// Returns the index of the last key frame from which the picture of `video`, and every later one,
// can be decoded, or 0 if there is none.
int FindLastUsableKeyFrame(const v1::Video& video);
// Returns the index of the key frame before that one, or 0 if there is none. With intra refresh, a
// key frame only starts a refresh, which is complete at the next one.
int FindDecodingStart(const v1::Video& video);
// Removes `count` packets, which must not be all. The next one gets `follows_loss`, and their
// latest `configuration`.
void DiscardFirstPackets(int count, v1::Video& video);

// Moves the packets of `dropped`, which will not be sent, to the start of `next`, the same camera's
// following Video. Above 64 packets, those before FindDecodingStart are discarded. Above
// kMaxRetainedPackets or `max_bytes`, so are those before the last usable key frame. If that is not
// enough, the camera resumes at its next key frame.
void MergeDroppedVideo(v1::Video dropped, v1::Video& next,
                       size_t max_bytes = kMaxRetainedVideoBytes);

}  // namespace epipole::client
