#pragma once

#include <filesystem>
#include <span>

#include "core/types/scene.h"

namespace epipole::calibration {

// Converts a scene that is `calibrated_as_stored` to the pixels that a player shows, so that boxes
// have the same meaning with every calibration format. `recordings` has one path for each camera.
// Leaves the scene unchanged unless all of them are videos or image directories that can be
// converted.
void ApplyRotationTags(std::span<const std::filesystem::path> recordings, Scene& scene);

}  // namespace epipole::calibration
