#pragma once

#include <bitset>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/tracking/state.h"
#include "core/types/frame_set.h"

namespace epipole {

// One camera's input to a step.
struct CameraInput {
  const Camera* camera = nullptr;
  const Frame* frame = nullptr;  // Null if the camera sent no frame, or a blank or frozen one.
  double skew_s = 0;

  // Motion cannot be extrapolated over a larger skew, so the camera is then excluded from fusion.
  static constexpr double kMaxSkewSeconds = 0.6;
  double GetCompensatedSkew() const { return std::abs(skew_s) <= kMaxSkewSeconds ? skew_s : 0; }
};

using InitBoxes = std::vector<std::optional<Box>>;  // One for each camera.

// A frame set, validated and matched to a session. It points into both.
struct StepInput {
  std::vector<CameraInput> views;
  std::vector<InitBoxes> init_boxes;  // One for each target.
  double step_s = 0;
  std::vector<const std::vector<Detection>*> detections;  // For each camera, or null.
  // Copies of the excluded cameras, without calibration. In objects mode, `views` points at them.
  std::vector<std::shared_ptr<const Camera>> uncalibrated_copies;
  std::bitset<kMaxCameras> discarded;  // Cameras whose frame is blank or frozen.
  std::vector<std::string> warnings;

  // Empty if the camera sent no frame.
  std::optional<double> GetSkew(size_t camera) const {
    return views[camera].frame || discarded[camera] ? std::optional(views[camera].skew_s)
                                                    : std::nullopt;
  }
};

absl::Status ValidateViewsPerStep(int views);

// Applies a frame set's changes to `state` and advances its clock. Discard `state` on an error.
absl::StatusOr<StepInput> ApplyFrameSet(const FrameSet& frames, SessionState& state);

}  // namespace epipole
