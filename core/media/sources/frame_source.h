#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <opencv2/core/mat.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/geometry/camera.h"
#include "core/media/video/encoded_picture.h"
#include "core/types/frame_set.h"

namespace epipole {

struct TimedImage {
  cv::Mat pixels;  // 8-bit grey or BGR.
  double time_s;   // From the start of the recording.
  // Set only by detection files, which have no pixels, and only for processed frames.
  std::optional<std::vector<Detection>> detections;
  // The frames just before this one that could not be decoded. They keep their frame numbers.
  int64_t lost_frame_count = 0;
  // With VideoOutput::kPackets, a video sets one of these: its packets instead of `pixels`, or why
  // it was decoded nonetheless. Every picture's packets must reach the decoder; see PacketBacklog.
  std::optional<EncodedPicture> encoded;
  std::string decoding_reason;

  // Empty if it has neither pixels nor packets.
  cv::Size size() const { return encoded ? encoded->size : pixels.size(); }
};

// One camera's recording.
class FrameSource {
 public:
  virtual ~FrameSource() = default;
  // Returns nullopt at the end.
  virtual absl::StatusOr<std::optional<TimedImage>> ReadNext() = 0;
  virtual double fps() const = 0;
  virtual int64_t reported_frame_count() const = 0;  // 0 if unknown.
  // Drops the frames before `time_s` if that needs no decoding. Returns the number dropped.
  virtual int64_t DropBefore(double /*time_s*/) { return 0; }
  // Returns the warnings since the last call, without the "warning: camera 'ID': " prefix.
  virtual std::vector<std::string> TakeWarnings() { return {}; }
};

bool IsVideoFile(const std::filesystem::path& path);
// In natural order, without hidden files. Empty if `directory` is not a directory.
std::vector<std::filesystem::path> ListImages(const std::filesystem::path& directory);

// Opens videos, image directories and detection files. `fps` applies to those without timestamps.
// Directories that share an image numbering are aligned by it, so that a missing image does not
// shift later frames. `cameras` is empty or has one entry for each path. With
// `calibrated_as_stored`, videos' rotation tags are ignored.
absl::StatusOr<std::vector<std::unique_ptr<FrameSource>>> OpenSources(
    std::span<const std::filesystem::path> paths, double fps, std::span<const Camera> cameras = {},
    bool calibrated_as_stored = false, VideoOutput output = VideoOutput::kPixels);

// `recording` is a video or an image directory. Returns 8-bit grey or BGR. An anamorphic video
// has its stored size, unless `calibrated_size` is its display size.
absl::StatusOr<cv::Mat> ReadFirstFrame(const std::filesystem::path& recording,
                                       bool calibrated_as_stored = false,
                                       cv::Size calibrated_size = {});

}  // namespace epipole
