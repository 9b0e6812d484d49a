#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "core/geometry/rig.h"
#include "core/types/colour_descriptor.h"
#include "core/types/frame.h"

namespace epipole {

// One person in one image.
struct Detection {
  static constexpr double kDefaultScore = 0.9;  // For a detector that gives none.

  Box box;
  double score = kDefaultScore;  // The probability that it is a person.
  std::optional<ColourDescriptor> colour_descriptor;
};

struct CameraFrame {
  std::string camera;
  Frame frame;
  std::optional<double> capture_time_s;
  std::optional<std::vector<Detection>> detections;  // Replaces the frame's pixels.
};

struct TargetBoxes {
  std::string id;
  std::vector<std::pair<std::string, Box>> boxes;  // By camera id.
};

// One step's input. The changes apply in the order listed, and their boxes refer to these frames.
struct FrameSet {
  int64_t number = 0;
  std::vector<CameraFrame> frames;
  std::optional<Rig> rig;
  std::vector<std::string> remove;
  std::vector<TargetBoxes> add;
  std::vector<TargetBoxes> correct;
};

absl::Status ValidateInitBox(const Box& box, const Camera& camera);
absl::Status ValidateDetection(const Detection& detection);

}  // namespace epipole
