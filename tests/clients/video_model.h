#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "clients/cpp/video_frames.h"

// A model of an encoder and a decoder. A packet's `data` is its index in decoding order.
namespace epipole::client {

struct ModelVideo {
  std::vector<v1::VideoPacket> packets;  // Their `pts` are a permutation of their indexes.
  int reorder_depth = 0;
};

// Returns a video with random GOP lengths, open and closed GOPs, and B-frames in random order. Only
// its first packet has a configuration.
inline ModelVideo MakeModelVideo(int min_length, std::mt19937& random) {
  const int max_b_frames = static_cast<int>(random() % 5);
  const auto key_frame_interval = 1 + random() % 20;
  ModelVideo video;
  while (std::ssize(video.packets) < min_length) {
    const auto first = std::ssize(video.packets);
    std::vector<int64_t> group(first == 0 ? 1 : 1 + random() % (max_b_frames + 1));
    std::ranges::generate(group, [pts = first + std::ssize(group)]() mutable { return --pts; });
    std::shuffle(group.begin() + 1, group.end(), random);
    for (auto pts = group.begin(); pts != group.end(); ++pts) {
      v1::VideoPacket& packet = video.packets.emplace_back();
      packet.set_data(std::to_string(video.packets.size() - 1));
      packet.set_pts(*pts);
      packet.set_key_frame(pts == group.begin() &&
                           (first == 0 || random() % key_frame_interval == 0));
      const auto depth = std::count_if(group.begin(), pts, [&](int64_t p) { return p > *pts; });
      video.reorder_depth = std::max(video.reorder_depth, static_cast<int>(depth));
    }
  }
  video.packets.front().set_configuration("parameter sets");
  return video;
}

inline std::vector<v1::Video> PopAllVideos(VideoFrameQueue& queue) {
  std::vector<v1::Video> videos;
  while (std::optional<v1::Video> video = queue.Pop()) videos.push_back(*std::move(video));
  return videos;
}

inline std::vector<v1::Video> SplitIntoFrames(const ModelVideo& video) {
  VideoFrameQueue queue(v1::VIDEO_CODEC_H264, video.reorder_depth);
  for (const v1::VideoPacket& packet : video.packets) queue.Push(packet);
  queue.Finish();
  return PopAllVideos(queue);
}

// It has a picture only if it has a configuration, and every packet from a key frame that is not
// displayed later, exactly once and in order.
class ModelDecoder {
 public:
  explicit ModelDecoder(int reorder_depth) : reorder_depth_(reorder_depth) {}

  // Returns whether the picture `display_pts` is available.
  bool Decode(const v1::Video& video) {
    for (const v1::VideoPacket& packet : video.packets()) {
      if (!packet.data().empty()) DecodePacket(packet);
      while (delayed_.size() > (packet.end_of_stream() ? 0 : reorder_depth_)) {
        released_.insert(delayed_.extract(delayed_.begin()));
      }
    }
    return released_.contains(video.display_pts());
  }

  // Whether a packet was repeated or reordered, or one was missing without `follows_loss`.
  bool has_undeclared_gap() const { return has_undeclared_gap_; }

 private:
  void DecodePacket(const v1::VideoPacket& packet) {
    const int index = std::stoi(packet.data());
    if (last_index_ && index != *last_index_ + 1) {
      has_undeclared_gap_ |= index <= *last_index_ || !packet.follows_loss();
    }
    last_index_ = index;
    is_configured_ |= !packet.configuration().empty();
    if (packet.follows_loss()) {
      start_pts_.reset();
      delayed_.clear();
    }
    if (!start_pts_ && packet.key_frame() && is_configured_) start_pts_ = packet.pts();
    if (start_pts_ && packet.pts() >= *start_pts_) delayed_.insert(packet.pts());
  }

  size_t reorder_depth_;
  bool is_configured_ = false;
  bool has_undeclared_gap_ = false;
  std::optional<int> last_index_;
  std::optional<int64_t> start_pts_;
  std::set<int64_t> delayed_;
  std::set<int64_t> released_;
};

}  // namespace epipole::client
