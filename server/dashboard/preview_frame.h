#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "server/session/session_record.h"

namespace epipole::server {

// A camera frame, downscaled and encoded for the dashboard.
struct PreviewImage {
  // Scales `frame` so that the camera's full image would be at most `width` pixels wide.
  static PreviewImage Create(const CameraFrame& frame, const Camera& camera, int width);
  absl::StatusOr<CameraFrame> DecodeAtOriginalSize() const;

  std::string camera;
  std::optional<double> capture_time_s;
  Box extent;  // The region of the camera's image that `jpeg` covers.
  std::string jpeg;
};

// A session immediately after a step or, if it has no result yet, before its first step.
struct StepSnapshot {
  SessionRecord record;
  std::shared_ptr<const FrameSet> frames;  // Null if there are none.
};

// What the dashboard draws for a StepSnapshot. It references neither the state nor the frames.
struct PreviewFrame {
  static PreviewFrame Create(const StepSnapshot& snapshot,
                             const std::function<int(const std::string&)>& get_width);

  const PreviewImage* FindImage(const std::string& camera) const;
  size_t GetByteSize() const;

  int64_t serial = 0;  // Unique within the process.
  int64_t frame = 0;
  std::string json;                  // The cameras and targets, as the page's scripts read them.
  std::vector<PreviewImage> images;  // In the rig's order.
};

}  // namespace epipole::server
