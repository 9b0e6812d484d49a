#pragma once

#include <optional>
#include <span>
#include <string>

#include "core/base/status.h"
#include "core/calibration/formats/import.h"
#include "core/types/scene.h"

namespace epipole {

// `inputs` is one scene directory, one video or image directory, or CAMERA=SOURCE pairs.
// `calibration` replaces the scene's cameras.json or, if its path is empty, applies to it.
// Detection files require `is_mot`.
absl::StatusOr<Scene> FindScene(std::span<const std::string> inputs,
                                std::optional<CalibrationSource> calibration, bool is_mot = false);

}  // namespace epipole
