#include "core/tracking/mot/prediction.h"

#include <algorithm>
#include <numbers>

namespace epipole {
namespace {

using Eigen::Matrix2d;
using Eigen::Matrix4d;

// Process noise is in m^2/s^3.
constexpr double kWalkingProcessNoise = 0.2;
constexpr double kManoeuvreProcessNoise = 5;
constexpr double kManoeuvreProbability = 0.06;
// At a high frame rate, a turn is observable only after this time.
constexpr double kMinManoeuvreSeconds = 0.3;
constexpr double kWalkingNoiseDecaySeconds = 2;
constexpr double kPositionNoiseM2PerSecond = 0.005;
constexpr double kInitialWalkingSpeedSigma = 0.9;
constexpr double kMissedVelocityDecaySeconds = 3;  // Applies while the track is missed.

constexpr double kPostureSigmaM = 0.04;
constexpr double kManoeuvrePostureSigmaM = 0.12;
constexpr double kHeightNoiseM2PerSecond = 0.0005;
// Detector errors are correlated over about this time, so more frequent frames are down-weighted.
constexpr double kErrorCorrelationSeconds = 0.12;
constexpr double kHeightErrorCorrelationSeconds = 1;

constexpr double kMinExistenceProbability = 0.15;
constexpr double kMaxExistenceProbability = 0.97;

Matrix4d ComputeProcessCovariance(double process_noise, double seconds) {
  const Matrix2d block = process_noise * seconds * Matrix2d::Identity();
  Matrix4d noise;
  noise << block * seconds * seconds / 3, block * seconds / 2, block * seconds / 2, block;
  return noise;
}

// Updates `state` and `state_covariance`, given the position's posterior `mean` and `covariance`.
void ConditionOnPosition(const Eigen::Vector2d& mean, const Matrix2d& covariance,
                         Eigen::Vector4d& state, Matrix4d& state_covariance) {
  const Matrix2d prior_covariance = state_covariance.topLeftCorner<2, 2>();
  const Eigen::Matrix<double, 4, 2> gain =
      state_covariance.leftCols<2>() * prior_covariance.inverse();
  state += gain * (mean - state.head<2>());
  state_covariance += gain * (covariance - prior_covariance) * gain.transpose();
  state_covariance = (state_covariance + state_covariance.transpose()).eval() / 2;
}

}  // namespace

TrackPrediction::TrackPrediction(const GroundTrack& track, double step_s)
    : track_(&track), step_s_(step_s) {
  Matrix4d transition = Matrix4d::Identity();
  transition.topRightCorner<2, 2>().diagonal().setConstant(step_s);
  if (track.misses.steps > 0) {
    transition.bottomRightCorner<2, 2>() *= std::exp(-step_s / kMissedVelocityDecaySeconds);
  }
  state_ = transition * track.state;
  covariances_[0] = transition * track.covariance * transition.transpose() +
                    ComputeProcessCovariance(track.process_noise, step_s);
  covariances_[0].diagonal().head<2>().array() += kPositionNoiseM2PerSecond * step_s;
  covariances_[1] =
      2 * covariances_[0] +
      ComputeProcessCovariance(kManoeuvreProcessNoise, std::max(step_s, kMinManoeuvreSeconds));
  UpdateEstimates();
}

void TrackPrediction::UpdateEstimates() {
  for (int manoeuvre = 0; manoeuvre < 2; ++manoeuvre) {
    Gaussian3d& estimate = estimates_[manoeuvre];
    estimate = {{state_.x(), state_.y(), track_->height_m}, Eigen::Matrix3d::Zero()};
    estimate.covariance.topLeftCorner<2, 2>() = covariances_[manoeuvre].topLeftCorner<2, 2>();
    estimate.covariance(2, 2) =
        track_->height_variance + std::pow(manoeuvre ? kManoeuvrePostureSigmaM : kPostureSigmaM, 2);
  }
}

// The constant-velocity mode follows the model; the manoeuvre mode is inflated to cover its errors.
void TrackPrediction::ApplyPredictedOffset(const Eigen::Vector2d& point, double sigma_m) {
  covariances_[0] = covariances_[1];
  const Matrix2d covariance = covariances_[0].topLeftCorner<2, 2>();
  const Matrix2d gain =
      covariance * (covariance + sigma_m * sigma_m * Matrix2d::Identity()).inverse();
  const Eigen::Vector4d prior_state = state_;
  ConditionOnPosition(state_.head<2>() + gain * (point - state_.head<2>()),
                      covariance - gain * covariance, state_, covariances_[0]);
  covariances_[1] += (state_ - prior_state) * (state_ - prior_state).transpose();
  UpdateEstimates();
}

double TrackPrediction::GetExistenceProbability() const {
  return std::clamp(Sigmoid(track_->existence), kMinExistenceProbability, kMaxExistenceProbability);
}

TrackPrediction::Likelihood TrackPrediction::ComputeLikelihood(const Gaussian3d& measured) const {
  const Eigen::Vector3d innovation = measured.mean - estimates_[0].mean;
  const auto density = [&](const Gaussian3d& expected) {
    const Eigen::Matrix3d innovation_covariance = measured.covariance + expected.covariance;
    return std::exp(-innovation.dot(innovation_covariance.inverse() * innovation) / 2) /
           std::sqrt(std::pow(2 * std::numbers::pi, 3) * innovation_covariance.determinant());
  };
  const double steady = (1 - kManoeuvreProbability) * density(estimates_[0]);
  const double manoeuvre = kManoeuvreProbability * density(estimates_[1]);
  return {steady + manoeuvre, manoeuvre > steady};
}

GroundTrack TrackPrediction::UpdateWithMiss() const {
  GroundTrack track = *track_;
  track.state = state_;
  track.covariance = covariances_[0];
  track.process_noise = std::lerp(kWalkingProcessNoise, track.process_noise,
                                  std::exp(-step_s_ / kWalkingNoiseDecaySeconds));
  track.height_variance += kHeightNoiseM2PerSecond * step_s_;
  return track;
}

GroundTrack TrackPrediction::UpdateWithDetection(const InformationForm& information,
                                                 bool manoeuvre) const {
  GroundTrack track = UpdateWithMiss();
  const Gaussian3d& expected = GetEstimate(manoeuvre);
  const Gaussian3d posterior =
      (InformationForm::FromMoments(expected) +
       information * std::min(1.0, GetMeasurementIntervalSeconds() / kErrorCorrelationSeconds))
          .ToMoments();
  track.covariance = covariances_[manoeuvre ? 1 : 0];
  ConditionOnPosition(posterior.mean.head<2>(), posterior.covariance.topLeftCorner<2, 2>(),
                      track.state, track.covariance);
  if (manoeuvre) track.process_noise = std::min(2 * track.process_noise, kManoeuvreProcessNoise);

  const double height_gain = track_->height_variance / expected.covariance(2, 2);
  const double rate =
      std::min(1.0, std::max(step_s_, kErrorCorrelationSeconds) / kHeightErrorCorrelationSeconds);
  track.height_m += rate * height_gain * (posterior.mean.z() - expected.mean.z());
  track.height_variance +=
      rate * height_gain * height_gain * (posterior.covariance(2, 2) - expected.covariance(2, 2));
  return track;
}

GroundTrack TrackPrediction::InitiateTrack(const InformationForm& information) {
  const Gaussian3d measured = information.ToPosterior();
  GroundTrack track{
      .state = {measured.mean.x(), measured.mean.y(), 0, 0},
      .covariance = kInitialWalkingSpeedSigma * kInitialWalkingSpeedSigma * Matrix4d::Identity(),
      .process_noise = kWalkingProcessNoise,
      .height_m = measured.mean.z(),
      .height_variance = measured.covariance(2, 2) + kPostureSigmaM * kPostureSigmaM};
  track.covariance.topLeftCorner<2, 2>() = measured.covariance.topLeftCorner<2, 2>();
  return track;
}

}  // namespace epipole
