#pragma once

#include <filesystem>
#include <opencv2/core/mat.hpp>
#include <span>

#include "core/calibration/checks/calibration_check.h"

namespace epipole {

// Writes a PNG with a top-down plot of a calibrated rig, and a grid on z = 0 drawn over each
// camera's frame. A frame may be empty.
absl::Status WriteCalibrationPlot(const Rig& rig, std::span<const cv::Mat> frames,
                                  std::span<const Finding> findings,
                                  const std::filesystem::path& file);

}  // namespace epipole
