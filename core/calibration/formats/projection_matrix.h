#pragma once

#include <Eigen/Core>

#include "core/geometry/camera.h"

namespace epipole::calibration {

using ProjectionMatrix = Eigen::Matrix<double, 3, 4>;

// Decomposes K [R | t], at any scale and sign, with a proper rotation R.
absl::StatusOr<Calibration> DecomposeProjection(ProjectionMatrix projection);

}  // namespace epipole::calibration
