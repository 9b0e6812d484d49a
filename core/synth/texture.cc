#include "core/synth/texture.h"

#include <Eigen/Geometry>
#include <algorithm>

namespace epipole::synth {
namespace {

using Eigen::Array3d;
using Eigen::Vector3d;

// A fixed value from 0 to 1 for each cell of a unit grid.
double HashCell2d(double x, double y) {
  const double wave = 43758.5 * std::sin(12.9898 * std::floor(x) + 78.233 * std::floor(y));
  return wave - std::floor(wave);
}

// The same in three dimensions.
double HashCell3d(const Eigen::Array3i& cell) {
  const Eigen::Array<uint32_t, 3, 1> coordinates = cell.cast<uint32_t>();
  uint32_t hash =
      coordinates.x() * 0x8da6b343U + coordinates.y() * 0xd8163841U + coordinates.z() * 0xcb1ab31fU;
  hash = (hash ^ hash >> 15) * 0x2c1b3c6dU;
  return (hash ^ hash >> 13) * 0x297a2d39U / 0x1p32;
}

// Trilinear interpolation of HashCell3d.
double ComputeValueNoise(const Array3d& point) {
  const Array3d cell = point.floor();
  const Array3d fraction = point - cell;
  double sum = 0;
  for (int i = 0; i < 8; ++i) {
    const Eigen::Array3i corner(i & 1, i >> 1 & 1, i >> 2);
    sum +=
        HashCell3d(cell.cast<int>() + corner) * (corner == 1).select(fraction, 1 - fraction).prod();
  }
  return sum;
}

enum class Pattern { kPlain, kMottled, kStriped, kChequered, kSpotted, kPatched, kCount };

// Returns a value from 0 to 1. `point` is in pattern coordinates.
double EvaluatePattern(Pattern pattern, const Array3d& point) {
  const auto smooth_step = [](double value) { return std::clamp(0.5 + 5 * value, 0.0, 1.0); };
  const Array3d wave = 4 * (point / 2 - (point / 2).round()).abs() - 1;
  switch (pattern) {
    case Pattern::kMottled:
      return std::clamp(3 * ComputeValueNoise(point) - 1, 0.0, 1.0);
    case Pattern::kStriped:
      return smooth_step(wave.x());
    case Pattern::kChequered:
      return smooth_step(2 * wave.x() * wave.y());
    case Pattern::kSpotted:
      return smooth_step(0.9 - wave.matrix().norm());
    case Pattern::kPatched:
      return HashCell3d(point.floor().cast<int>());
    default:
      return 0;
  }
}

}  // namespace

Colour ShadeTiledFloor(const Vector3d& point) {
  const Eigen::Array2d tile = point.head<2>() / 0.6;
  const double seam_distance = (tile - tile.round()).abs().minCoeff();
  const double shade = 0.85 + 0.15 * HashCell2d(tile.x(), tile.y()) +
                       0.04 * HashCell2d(point.x() * 30, point.y() * 30);
  return Colour(0.5, 0.54, 0.56) * shade * std::min(1.0, 0.8 + 6 * seam_distance);
}

Colour ShadePanelledWall(const Vector3d& point) {
  return Colour(0.3, 0.37, 0.45) *
         (0.8 + 0.3 * HashCell2d(std::atan2(point.y(), point.x()) * 9, point.z() * 1.4));
}

Colour ShadeStone(const Vector3d& point) {
  return Colour(0.8, 0.78, 0.72) * (0.9 + 0.1 * HashCell2d(point.z() * 4, 0));
}

Colour SampleColour(Random& random, double max_saturation) {
  const Colour hue =
      0.5 + 0.5 * (Colour(0, 2.1, 4.2) + random.SampleSymmetric(std::numbers::pi)).cos();
  const double saturation = max_saturation * std::min(1.0, random.SampleUniform(0, 1.3));
  return std::sqrt(random.SampleUniform(0.02, 1)) * (1 - saturation + saturation * hue);
}

Texture SampleTexture(Random& random, double size, double max_saturation) {
  const auto pattern = static_cast<Pattern>(random.SampleIndex(static_cast<int>(Pattern::kCount)));
  const Colour first = SampleColour(random, max_saturation);
  const Colour other = SampleColour(random, max_saturation);
  const Colour second = first + random.SampleUniform(0.3, 1) * (other - first);
  const Eigen::Quaterniond rotation{random.SampleNormal(), random.SampleNormal(),
                                    random.SampleNormal(), random.SampleNormal()};
  const double scale = std::exp(random.SampleSymmetric(0.7)) / size;
  const Eigen::Matrix3d to_pattern = rotation.normalized().matrix() * scale;
  const Array3d shift{random.SampleSymmetric(99), random.SampleSymmetric(99),
                      random.SampleSymmetric(99)};
  const double noise_amplitude = random.SampleUniform(0, 0.35);
  return [=](const Vector3d& point) -> Colour {
    const Array3d pattern_point = (to_pattern * point).array() + shift;
    return (first + EvaluatePattern(pattern, pattern_point) * (second - first)) *
           (1 + noise_amplitude * (ComputeValueNoise(3.1 * pattern_point) - 0.5));
  };
}

}  // namespace epipole::synth
