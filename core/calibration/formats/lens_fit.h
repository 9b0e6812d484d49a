// Approximates other tools' lens models with those of Lens.
#pragma once

#include "absl/functional/function_ref.h"
#include "core/calibration/formats/field_reader.h"

namespace epipole::calibration {

// Maps undistorted to distorted normalised coordinates. Returns NaN outside the model's domain.
using DistortionFunction = absl::FunctionRef<Eigen::Vector2d(const Eigen::Vector2d&)>;

// Sets the lens of `camera`, and scales its focal lengths, to match `distort` over its image.
// Returns the largest error in pixels, or fails if that is over 0.25% of the image diagonal.
absl::StatusOr<double> FitLens(DistortionFunction distort, ParsedCamera& camera);

}  // namespace epipole::calibration
