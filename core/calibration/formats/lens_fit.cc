#include "core/calibration/formats/lens_fit.h"

#include <Eigen/Dense>
#include <numbers>

namespace epipole::calibration {
namespace {

constexpr double kMaxFitErrorPerDiagonal = 0.0025;

struct LensSample {
  Eigen::Vector2d undistorted, distorted;
};

// Samples radial lines, out to the distorted radius `max_radius`.
std::vector<LensSample> SampleDistortion(DistortionFunction distort, double max_radius) {
  constexpr int kAzimuthCount = 12, kMaxStepCount = 200;
  constexpr double kMaxAngle = 1.55;
  const double angle_step = std::min(max_radius, kMaxAngle) / 40;
  std::vector<LensSample> samples;
  for (int i = 0; i < kAzimuthCount; ++i) {
    const double azimuth = 2 * std::numbers::pi * i / kAzimuthCount;
    double radius = 0;
    for (int step = 1; step <= kMaxStepCount && step * angle_step <= kMaxAngle; ++step) {
      const Eigen::Vector2d point =
          std::tan(step * angle_step) * Eigen::Vector2d(std::cos(azimuth), std::sin(azimuth));
      const Eigen::Vector2d distorted = distort(point);
      if (!(distorted.norm() > radius) || radius > max_radius) break;
      radius = distorted.norm();
      samples.push_back({point, distorted});
    }
  }
  return samples;
}

// Both models are linear in a scale and in the scaled coefficients. Returns those terms, with the
// coefficients in OpenCV's order.
Eigen::Matrix<double, 2, 6> ComputeLensTerms(LensModel model, const Eigen::Vector2d& point) {
  const bool is_fisheye = model == LensModel::kFisheye;
  const Eigen::Vector2d p = is_fisheye ? point.normalized() * std::atan(point.norm()) : point;
  const double s = p.squaredNorm(), xy = 2 * p.x() * p.y();
  Eigen::Matrix<double, 2, 6> terms;
  if (is_fisheye) {
    terms << p, p * s, p * s * s, p * s * s * s, p * s * s * s * s, Eigen::Vector2d::Zero();
  } else {
    terms << p, p * s, p * s * s, Eigen::Vector2d(xy, s + 2 * p.y() * p.y()),
        Eigen::Vector2d(s + 2 * p.x() * p.x(), xy), p * s * s * s;
  }
  return terms;
}

}  // namespace

absl::StatusOr<double> FitLens(DistortionFunction distort, ParsedCamera& camera) {
  Eigen::Matrix3d& k = camera.calibration.intrinsics;
  const Eigen::Array2d size(camera.width, camera.height), centre = k.topRightCorner<2, 1>();
  const Eigen::Array2d focal(k(0, 0), k(1, 1));
  const std::vector<LensSample> samples =
      SampleDistortion(distort, (centre.max(size - centre) / focal).matrix().norm());
  if (samples.empty()) return InvalidArgument("its parameters do not define a lens");

  double best_error = INFINITY, best_scale = 1;
  for (const LensModel model : {LensModel::kFisheye, LensModel::kPinhole}) {
    Eigen::MatrixXd terms(2 * samples.size(), 6);
    Eigen::VectorXd targets(2 * samples.size());
    for (Eigen::Index i = 0; i < std::ssize(samples); ++i) {
      terms.middleRows<2>(2 * i) = ComputeLensTerms(model, samples[i].undistorted);
      targets.segment<2>(2 * i) = samples[i].distorted;
    }
    const Eigen::VectorXd solution = terms.colPivHouseholderQr().solve(targets);
    const double scale = solution[0];
    const Eigen::VectorXd coefficients = solution.tail(5) / scale;
    const auto lens = Lens::Create(model, {coefficients.data(), 5});
    if (!lens.ok()) continue;
    double error = 0;
    for (const auto& [undistorted, distorted] : samples) {
      const auto fitted = lens->Distort(undistorted.homogeneous());
      error = fitted
                  ? std::max(error, ((scale * *fitted - distorted).array() * focal).matrix().norm())
                  : INFINITY;
    }
    if (!(error < best_error)) continue;
    best_error = error;
    best_scale = scale;
    camera.calibration.lens = *lens;
  }
  k.topLeftCorner<2, 2>() *= best_scale;
  const double max_error = kMaxFitErrorPerDiagonal * size.matrix().norm();
  if (best_error <= max_error) return best_error;
  return InvalidArgument("the closest OpenCV lens differs by ", absl::SixDigits(best_error),
                         " pixels, and the limit is ", absl::SixDigits(max_error),
                         "; calibrate it as OPENCV or OPENCV_FISHEYE");
}

}  // namespace epipole::calibration
