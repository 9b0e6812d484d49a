#include "core/geometry/lens.h"

namespace epipole {

absl::StatusOr<Lens> Lens::Create(LensModel model, std::span<const double> coefficients) {
  const bool fisheye = model == LensModel::kFisheye;
  const size_t max_coefficients = fisheye ? 4 : 8;
  Lens lens;
  lens.model_ = model;
  for (size_t i = 0; i < coefficients.size(); ++i) {
    if (!std::isfinite(coefficients[i]))
      return InvalidArgument("dist[", i, "] is not a finite number");
    if (i < max_coefficients) {
      lens.k_[i] = coefficients[i];
    } else if (coefficients[i] != 0) {
      return InvalidArgument("dist[", i, "] is not zero, but a ", fisheye ? "fisheye" : "pinhole",
                             " camera has at most ", max_coefficients, " coefficients");
    }
  }

  constexpr double kStep = 0.002;
  const double limit = fisheye ? 3.0 : 1.5;
  lens.max_angle_ = 0;
  while (lens.max_angle_ < limit && lens.ComputeDistortedRadius(lens.max_angle_ + kStep) >
                                        lens.ComputeDistortedRadius(lens.max_angle_)) {
    lens.max_angle_ += kStep;
  }
  lens.max_tangent_ = std::tan(lens.max_angle_);
  return lens;
}

double Lens::ComputeDistortedRadius(double angle) const {
  if (model_ == LensModel::kFisheye) {
    const double s = angle * angle;
    return angle * (1 + s * (k_[0] + s * (k_[1] + s * (k_[2] + s * k_[3]))));
  }
  const double radius = std::tan(angle);
  return radius * ComputeRadialFactor(radius * radius);
}

double Lens::ComputeRadialFactor(double squared_radius) const {
  const double s = squared_radius;
  return (1 + s * (k_[0] + s * (k_[1] + s * k_[4]))) / (1 + s * (k_[5] + s * (k_[6] + s * k_[7])));
}

Eigen::Vector2d Lens::ComputeTangentialOffset(const Eigen::Vector2d& undistorted) const {
  const double x = undistorted.x();
  const double y = undistorted.y();
  const double s = undistorted.squaredNorm();
  return {2 * k_[2] * x * y + k_[3] * (s + 2 * x * x), k_[2] * (s + 2 * y * y) + 2 * k_[3] * x * y};
}

std::optional<Eigen::Vector2d> Lens::Distort(const Eigen::Vector3d& direction) const {
  const Eigen::Vector2d lateral = direction.head<2>();
  if (model_ == LensModel::kPinhole) {
    const Eigen::Vector2d normalised = lateral / direction.z();
    const double squared_radius = normalised.squaredNorm();
    if (!(direction.z() > 0 && squared_radius <= max_tangent_ * max_tangent_)) return std::nullopt;
    return normalised * ComputeRadialFactor(squared_radius) + ComputeTangentialOffset(normalised);
  }
  const double angle = std::atan2(lateral.norm(), direction.z());
  if (!(angle <= max_angle_) || direction.isZero(0)) return std::nullopt;
  return lateral.normalized() * ComputeDistortedRadius(angle);
}

// Newton's method on the radial term. May not converge near the edge of a strongly distorted image.
std::optional<Eigen::Vector3d> Lens::UndistortByNewton(const Eigen::Vector2d& distorted) const {
  constexpr double kDifferenceStep = 1e-6;
  Eigen::Vector2d normalised = distorted;
  for (int iteration = 0; iteration < 12; ++iteration) {
    const double squared_radius = normalised.squaredNorm();
    if (!(squared_radius <= max_tangent_ * max_tangent_)) break;
    const double factor = ComputeRadialFactor(squared_radius);
    const Eigen::Vector2d residual =
        distorted - normalised * factor - ComputeTangentialOffset(normalised);
    if (residual.squaredNorm() < 1e-20)
      return Eigen::Vector3d(normalised.x(), normalised.y(), 1).normalized();
    const double derivative =
        2 * (ComputeRadialFactor(squared_radius + kDifferenceStep) - factor) / kDifferenceStep;
    normalised += (residual - normalised * (derivative * normalised.dot(residual) /
                                            (factor + derivative * squared_radius))) /
                  factor;
  }
  return std::nullopt;
}

std::optional<Eigen::Vector3d> Lens::Undistort(const Eigen::Vector2d& distorted) const {
  if (model_ == LensModel::kPinhole) {
    if (auto direction = UndistortByNewton(distorted)) return direction;
  }
  // Bisection inverts the radial part, which is monotonic; the small tangential part is iterated.
  Eigen::Vector2d radial = distorted;
  for (int iteration = 0; iteration < 50; ++iteration) {
    double low = 0;
    double high = max_angle_;
    for (int i = 0; i < 44; ++i) {
      const double middle = (low + high) / 2;
      (ComputeDistortedRadius(middle) < radial.norm() ? low : high) = middle;
    }
    Eigen::Vector3d direction;
    direction << radial.normalized() * std::sin(low), std::cos(low);
    const auto redistorted = Distort(direction);
    if (!redistorted) break;
    if ((distorted - *redistorted).norm() < 1e-8) return direction;
    radial += distorted - *redistorted;
  }
  return std::nullopt;
}

}  // namespace epipole
