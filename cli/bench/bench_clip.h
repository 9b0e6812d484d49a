#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "clients/cpp/session.h"

namespace epipole::cli {

// A short clip that is rendered and encoded once, then looped forwards and backwards. Or a scene's
// own video packets, which play once.
class BenchClip {
 public:
  struct Options {
    std::optional<std::string> scene;  // If set, replaces the rendering options.
    int cameras = 4;
    std::pair<int, int> size = {1920, 1080};
    int targets = 1;
    int people = 0;  // If > 0, replaces `targets`.
    bool detections = false;
    bool ceiling = false;
    bool no_consensus = false;
    int views_per_step = 0;
    std::optional<int> jpeg_quality;
    std::string video;  // h264, h265, copy, or empty for still images.
    int64_t max_copied_frames = 0;
  };
  // With `regions`, frames are stored raw, and are cropped and encoded when they are sent.
  static absl::StatusOr<BenchClip> Create(Options options, bool regions);

  const v1::OpenSession& open_request() const { return open_request_; }
  // The number of camera frames, unless the clip loops.
  std::optional<int64_t> GetFrameLimit() const {
    return is_copy_ ? std::optional(std::ssize(frames_)) : std::nullopt;
  }
  // Video also has the packets of the `stride` - 1 frames before `number`.
  v1::FrameSet MakeFrameSet(int64_t number, int stride, client::Session& session) const;

 private:
  absl::Status ReadScene(const Options& options);
  void RenderBalls(const Options& options);
  void SimulatePeople(const Options& options);
  absl::Status EncodeVideo(v1::VideoCodec codec);
  int64_t GetLoopLength() const { return 2 * (std::ssize(frames_) - 1); }
  const v1::FrameSet& GetLoopFrameSet(int64_t number) const;
  void AddCopiedFrames(int64_t number, int stride, v1::FrameSet& frames) const;
  void AddEncodedFrames(int64_t number, int stride, v1::FrameSet& frames) const;

  bool regions_ = false;
  bool is_copy_ = false;
  client::JpegEncoder jpeg_encoder_;
  v1::OpenSession open_request_;
  std::vector<v1::FrameSet> frames_;
  // If `packets_` is not empty, it replaces the images of `frames_`: one loop for each camera.
  v1::VideoCodec codec_ = v1::VIDEO_CODEC_UNSPECIFIED;
  std::vector<std::vector<v1::VideoPacket>> packets_;
};

}  // namespace epipole::cli
