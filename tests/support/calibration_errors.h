#pragma once

#include <span>
#include <string_view>

#include "core/geometry/rig.h"

namespace epipole {

struct CalibrationError {
  std::string_view name;
  std::string_view cause;  // A substring of the expected finding.
  void (*inject)(Camera&);
};

std::span<const CalibrationError> GetCalibrationErrors();

// Applies `error` to the camera with index `camera`, or to all if it is negative.
Rig InjectError(const CalibrationError& error, int camera, Rig rig);

}  // namespace epipole
