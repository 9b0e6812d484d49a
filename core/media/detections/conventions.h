// Infers the conventions that a rig's detections files do not state, and converts them to
// Epipole's.
#pragma once

#include <span>

#include "core/media/detections/detection_table.h"

namespace epipole {

// One camera's detections of people, in pixels, with probabilities as scores.
struct CameraDetections {
  DetectionsByFrame frames;  // A frame whose rows are all of other classes has an empty entry.
  std::vector<std::string> warnings;  // The conventions that were inferred.
};

// Reads one file for each of `cameras`. Corner boxes without a header need a calibrated camera.
absl::StatusOr<std::vector<CameraDetections>> ReadDetections(
    std::span<const std::filesystem::path> files, std::span<const Camera> cameras);

}  // namespace epipole
