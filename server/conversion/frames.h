#pragma once

#include <memory>

#include "core/base/status.h"
#include "core/tracking/step_input.h"
#include "epipole/v1/frames.pb.h"

namespace epipole::conversion {

// Returns the bytes that decoding would allocate, from the image headers. Fails if a size exceeds
// the limits.
absl::StatusOr<size_t> ComputeDecodedBytes(const v1::FrameSet& proto);

absl::Status ValidateFrameSetPixels(int64_t pixel_count);

struct JpegDecoding {
  bool on_gpu = false;       // Those that nvJPEG rejects are left to the CPU.
  bool is_deferred = false;  // The CPU leaves it to the step, which decodes only regions.
};

// Decodes the images, once all their sizes have passed the limits. Raw pixels are not copied: the
// frames keep `proto` alive. A video gives a frame with an empty image or, if decode-only, none.
absl::StatusOr<std::vector<CameraFrame>> DecodeFrames(
    const std::shared_ptr<const v1::FrameSet>& proto, JpegDecoding jpeg = {});

// The frames that advance a video decoder, even if `proto` is invalid: at most one for each camera.
std::vector<const v1::Frame*> FindVideoFrames(const v1::FrameSet& proto);

// Converts all fields of `proto` except its frames. `needs_floor` applies to the check of its rig.
absl::StatusOr<FrameSet> ParseTargetUpdates(const v1::FrameSet& proto, bool needs_floor);

// Raw pixels, or a JPEG if a quality is given.
v1::Frame ToProto(const std::string& camera, const cv::Mat& grey_or_bgr, double capture_time_s,
                  std::optional<int> jpeg_quality = std::nullopt);
v1::Frame ToProto(const std::string& camera, std::span<const Detection> detections,
                  double capture_time_s);
v1::TargetBoxes ToProto(const TargetBoxes& target);

}  // namespace epipole::conversion
