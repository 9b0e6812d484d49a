#include "core/tracking/mot/camera_bias.h"

#include <Eigen/LU>
#include <algorithm>

namespace epipole {
namespace {

constexpr double kMinResidualSigmaM = 0.05;
constexpr double kMaxResidualSigmaM = 0.4;
constexpr double kMaxResidualSigmas = 2.5;  // A larger residual is probably a wrong association.
// The estimate averages over this many independent measurements, and over at least this time.
constexpr double kBiasWindowMeasurements = 25;
constexpr double kMinBiasTimeConstantSeconds = 2;
constexpr double kDecorrelationSeconds = 0.3;
// A shift common to all cameras is unobservable; this term decays it towards zero.
constexpr double kBiasRegularisation = 0.05;

}  // namespace

void BiasEstimator::AddResidual(const Eigen::Vector3d& direction, double residual, double variance,
                                double redundancy) {
  if (!(redundancy > 0.02 && redundancy <= 1 && std::isfinite(residual))) return;
  const double max_residual = kMaxResidualSigmas * std::sqrt(redundancy * variance);
  const double clamped = std::clamp(residual, -max_residual, max_residual);
  gradient_ += direction * (clamped / variance);
  hessian_ += direction * direction.transpose() / variance;
  const double horizontal_weight = direction.head<2>().squaredNorm();
  excess_variance_ +=
      horizontal_weight * (clamped * clamped - redundancy * variance) / (variance * variance);
  excess_weight_ += horizontal_weight * horizontal_weight * redundancy / (variance * variance);
  redundancy_ += redundancy;
}

void BiasEstimator::UpdateBias(double step_s, CameraBias& bias) const {
  if (!(excess_weight_ > 0)) return;
  const double rate = std::min(
      {redundancy_ / kBiasWindowMeasurements * std::min(1.0, step_s / kDecorrelationSeconds),
       step_s / kMinBiasTimeConstantSeconds, 0.5});
  const double regulariser = kBiasRegularisation * hessian_.trace() / 3;
  const Eigen::Vector3d step =
      (hessian_ + 4 * regulariser * Eigen::Matrix3d::Identity()).inverse() *
      (gradient_ - regulariser * bias.shift);
  const double variance =
      bias.residual_sigma_m * bias.residual_sigma_m + rate * excess_variance_ / excess_weight_;
  if (!step.allFinite() || !std::isfinite(variance)) return;
  bias.shift =
      (bias.shift + rate * step).cwiseMax(-CameraBias::kMaxShiftM).cwiseMin(CameraBias::kMaxShiftM);
  bias.residual_sigma_m =
      std::clamp(std::sqrt(std::max(variance, 0.0)), kMinResidualSigmaM, kMaxResidualSigmaM);
}

}  // namespace epipole
