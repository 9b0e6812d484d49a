#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/media/sources/frame_source.h"
#include "core/media/video/packet_backlog.h"
#include "core/types/scene.h"

namespace epipole {

// Sets an uncalibrated camera's size to `size`. Rejects a `size` that differs from the calibration.
absl::Status ApplyFrameSize(const cv::Size& size, Camera& camera);

// Reads a scene's recordings in parallel and groups their frames by capture time.
class SceneReader {
 public:
  using Images = std::vector<std::optional<TimedImage>>;  // One for each camera.

  // Reads the first frames, which give uncalibrated cameras their sizes.
  static absl::StatusOr<SceneReader> Open(const Scene& scene,
                                          VideoOutput output = VideoOutput::kPixels);

  const Rig& rig() const { return rig_; }
  double fps() const;
  int64_t reported_frame_count() const;  // 0 if unknown.

  // Returns nullopt when every recording has ended.
  absl::StatusOr<std::optional<Images>> ReadNext();
  // Advances so that ReadNext returns `frame`. Skipped images in directories are not decoded.
  // The next encoded picture gets the skipped packets from its key frame on; if those exceed the
  // limits of PacketBacklog, the error is ResourceExhausted.
  absl::Status SkipTo(int64_t frame);
  // Returns the sources' warnings since the last call, as "camera 'ID': ...".
  std::vector<std::string> TakeWarnings();

 private:
  struct SourceState {
    std::filesystem::path path;
    std::unique_ptr<FrameSource> source;
    bool read_inline;  // Too cheap to need a thread.
    std::optional<TimedImage> next;
    bool ended = false;
    PacketBacklog backlog;
  };

  absl::Status ReadPendingFrames();
  absl::StatusOr<std::optional<Images>> GroupNextFrames();

  Rig rig_;
  std::vector<SourceState> states_;
  int64_t next_frame_ = 0;
};

}  // namespace epipole
