// COLMAP's camera models.
#pragma once

#include <span>
#include <string_view>

#include "core/calibration/formats/field_reader.h"

namespace epipole::calibration {

// The parameters are `focal_count` focal lengths, the principal point, and the coefficients.
struct ColmapModel {
  std::string_view name;
  size_t focal_count;
  size_t coefficient_count;
  LensModel lens = LensModel::kPinhole;
  // Set if Lens has no equivalent. Takes undistorted normalised coordinates and the coefficients.
  Eigen::Vector2d (*distort)(const Eigen::Vector2d&, std::span<const double>) = nullptr;

  size_t GetParameterCount() const { return focal_count + 2 + coefficient_count; }
};

absl::StatusOr<const ColmapModel*> FindColmapModel(std::string_view name);
absl::StatusOr<const ColmapModel*> FindColmapModel(int id);

// Sets K and the lens of `camera`, which has its size. Returns the lens's error in pixels, which is
// 0 unless it is an approximation.
absl::StatusOr<double> SetColmapIntrinsics(const ColmapModel& model,
                                           std::span<const double> parameters,
                                           ParsedCamera& camera);

}  // namespace epipole::calibration
