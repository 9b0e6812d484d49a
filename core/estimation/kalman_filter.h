#pragma once

#include <Eigen/Core>
#include <cstdint>

#include "core/geometry/triangulation.h"

namespace epipole {

// A constant-velocity Kalman filter that estimates its own process noise covariance. Its noise
// constants are in units of the target's size, so it is independent of scale.
struct ConstantVelocityFilter {
  Eigen::Vector<double, 6> state;  // Position in metres, then velocity.
  Eigen::Matrix<double, 6, 6> covariance;
  Eigen::Matrix3d process_noise;  // Covariance of the acceleration.
  double size_m = 0;

  static ConstantVelocityFilter Create(const PointEstimate& position, double size_m, double step_s);

  PointEstimate GetPosition() const { return {state.head<3>(), covariance.topLeftCorner<3, 3>()}; }
  Eigen::Vector3d GetVelocity() const { return state.tail<3>(); }

  void Predict(double step_s);
  // A copy with the additional covariance of an abrupt manoeuvre.
  ConstantVelocityFilter WithManoeuvreNoise(double step_s) const;
  // `position` is a posterior: it already combines GetPosition() with the measurements.
  void Correct(const PointEstimate& position, double step_s);
  // For a step without a measurement: decays the velocity.
  void Coast(double step_s);

  bool operator==(const ConstantVelocityFilter&) const = default;
};

// Steps and seconds since the last measurement.
struct MissCounter {
  int64_t steps = 0;
  double seconds = 0;

  void RecordMiss(double step_s) { *this = {steps + 1, seconds + step_s}; }
  bool operator==(const MissCounter&) const = default;
};

}  // namespace epipole
