#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>

#include "core/base/status.h"

namespace epipole::synth {

struct SceneOptions {
  bool people = false;
  int cameras = 3;
  int width = 640;
  int height = 360;
  int frames = 150;
  double fps = 30;
  int count = 4;  // Objects or people with distinct appearances.
  int distractors = 2;
  int occluders = 3;
  int targets = 1;      // Objects listed in init.json.
  bool images = false;  // Write directories of JPEG files instead of videos.
};

// Renders a scene and its labels atomically into a new or empty `output_directory`. The result
// depends only on `options` and `seed`. An error from `on_frame` aborts it.
absl::Status WriteRandomScene(const SceneOptions& options, int64_t seed,
                              const std::filesystem::path& output_directory,
                              const std::function<absl::Status()>& on_frame = absl::OkStatus);

}  // namespace epipole::synth
