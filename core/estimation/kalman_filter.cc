#include "core/estimation/kalman_filter.h"

#include <Eigen/LU>

namespace epipole {
namespace {

using Eigen::Matrix3d;
using Matrix6d = Eigen::Matrix<double, 6, 6>;

// Lengths are in target sizes.
constexpr double kInitialSpeedPerStep = 0.3;
constexpr double kInitialAccelerationPerStep = 0.05;
constexpr double kMinAcceleration = 0.5;  // Per second squared.
constexpr double kJitterPerStep = 0.02;
constexpr double kManoeuvreDisplacement = 0.4;
constexpr double kMaxSigma = 30;
constexpr double kProcessNoiseRate = 0.15;
constexpr double kVelocityDecaySeconds = 1.5;

Matrix3d MakeIsotropicCovariance(double sigma) { return Matrix3d::Identity() * sigma * sigma; }

// The covariance that a constant acceleration of this covariance adds over a step.
Matrix6d ComputeProcessCovariance(const Matrix3d& acceleration, double step_s) {
  Eigen::Matrix<double, 6, 3> noise_gain;
  noise_gain << Matrix3d::Identity() * step_s * step_s / 2, Matrix3d::Identity() * step_s;
  return noise_gain * acceleration * noise_gain.transpose();
}

}  // namespace

ConstantVelocityFilter ConstantVelocityFilter::Create(const PointEstimate& position, double size_m,
                                                      double step_s) {
  ConstantVelocityFilter filter{.covariance = Matrix6d::Zero(),
                                .process_noise = MakeIsotropicCovariance(
                                    kInitialAccelerationPerStep * size_m / (step_s * step_s)),
                                .size_m = size_m};
  filter.state << position.point, Eigen::Vector3d::Zero();
  filter.covariance.topLeftCorner<3, 3>() = position.covariance;
  filter.covariance.bottomRightCorner<3, 3>() =
      MakeIsotropicCovariance(kInitialSpeedPerStep * size_m / step_s);
  return filter;
}

void ConstantVelocityFilter::Predict(double step_s) {
  Matrix6d transition = Matrix6d::Identity();
  transition.topRightCorner<3, 3>() = Matrix3d::Identity() * step_s;
  state = transition * state;
  covariance = transition * covariance * transition.transpose() +
               ComputeProcessCovariance(
                   process_noise + MakeIsotropicCovariance(kMinAcceleration * size_m), step_s);
  covariance.topLeftCorner<3, 3>() += MakeIsotropicCovariance(kJitterPerStep * size_m);
  const double excess =
      GetPosition().covariance.trace() / MakeIsotropicCovariance(kMaxSigma * size_m).trace();
  if (excess > 1) covariance /= excess;
}

ConstantVelocityFilter ConstantVelocityFilter::WithManoeuvreNoise(double step_s) const {
  ConstantVelocityFilter inflated = *this;
  const double displacement = kManoeuvreDisplacement * size_m;
  inflated.covariance +=
      ComputeProcessCovariance(MakeIsotropicCovariance(displacement / (step_s * step_s)), step_s);
  inflated.covariance.topLeftCorner<3, 3>() += MakeIsotropicCovariance(displacement);
  return inflated;
}

void ConstantVelocityFilter::Correct(const PointEstimate& position, double step_s) {
  const PointEstimate prior = GetPosition();
  const Eigen::Matrix<double, 6, 3> gain = covariance.leftCols<3>() * prior.covariance.inverse();
  const Eigen::Vector<double, 6> correction = gain * (position.point - prior.point);
  state += correction;
  covariance += gain * (position.covariance - prior.covariance) * gain.transpose();
  covariance = ((covariance + covariance.transpose()) / 2).eval();

  // In a consistent filter, the velocity corrections have the covariance of the process noise.
  const Eigen::Vector3d acceleration = correction.tail<3>() / step_s;
  process_noise += kProcessNoiseRate * (acceleration * acceleration.transpose() - process_noise);
}

void ConstantVelocityFilter::Coast(double step_s) {
  state.tail<3>() *= std::exp(-step_s / kVelocityDecaySeconds);
}

}  // namespace epipole
