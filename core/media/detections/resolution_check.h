// Detects boxes that are in the pixels of another image size than their calibration's.
#pragma once

#include <span>

#include "core/media/detections/conventions.h"

namespace epipole {

// Fails, naming the likely cause, if rescaling or recentring a camera's boxes makes them agree with
// other cameras or gives them plausible heights, or if many lie beyond the image. Adds a warning to
// `detections` if the evidence is weak. Skips rigs with an uncalibrated camera. The spans are
// parallel.
absl::Status CheckBoxResolution(std::span<const std::filesystem::path> files,
                                std::span<const Camera> cameras, double fps,
                                std::span<CameraDetections> detections);

}  // namespace epipole
