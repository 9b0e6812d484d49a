#pragma once

#include <Eigen/Core>

namespace epipole {

// The estimated position bias of one camera relative to the others. Calibrations often disagree by
// a few tenths of a metre on the ground, which would otherwise duplicate tracks.
struct CameraBias {
  static constexpr double kMaxShiftM = 0.6;

  Eigen::Vector3d shift = Eigen::Vector3d::Zero();  // Added to the camera's position.
  double residual_sigma_m = 0.15;                   // Error that remains after the shift.

  bool operator==(const CameraBias&) const = default;
};

// Accumulates the residuals of one camera's boxes against the fused positions.
class BiasEstimator {
 public:
  // Adds one measurement, whose value increases with a camera shift along `direction`. `redundancy`
  // is the fraction of `variance` that the fused position has not absorbed.
  void AddResidual(const Eigen::Vector3d& direction, double residual, double variance,
                   double redundancy);
  void UpdateBias(double step_s, CameraBias& bias) const;

 private:
  Eigen::Vector3d gradient_ = Eigen::Vector3d::Zero();
  Eigen::Matrix3d hessian_ = Eigen::Matrix3d::Zero();
  double excess_variance_ = 0;  // Squared residuals minus their expected values.
  double excess_weight_ = 0;
  double redundancy_ = 0;
};

}  // namespace epipole
