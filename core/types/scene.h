#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/geometry/rig.h"

namespace epipole {

// A rig, and the recording or URL of each of its cameras.
struct Scene {
  Rig rig;
  std::vector<std::filesystem::path> sources;  // One for each camera.
  std::optional<std::filesystem::path> targets_file;
  std::optional<std::filesystem::path> calibration;
  std::vector<std::string> messages;  // Calibration conversions, reported to the user.
  // The calibration refers to the stored pixels of a video, so its rotation tag is ignored.
  bool calibrated_as_stored = false;
  std::vector<std::filesystem::path> calibration_files;  // All files that it was read from.
  // Each camera's name in the calibration, which may differ from its id. May be empty.
  std::vector<std::string> calibration_names;
};

}  // namespace epipole
