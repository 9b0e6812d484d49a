// A two-mode motion model: constant velocity, with occasional manoeuvres.
#pragma once

#include "core/estimation/gaussian.h"
#include "core/tracking/mot/track.h"

namespace epipole {

// The predicted state of one track in this step.
class TrackPrediction {
 public:
  TrackPrediction(const GroundTrack& track, double step_s);

  // Fuses the position `point` that a model predicted, with standard deviation `sigma_m`.
  void ApplyPredictedOffset(const Eigen::Vector2d& point, double sigma_m);

  const GroundTrack& track() const { return *track_; }
  Eigen::Vector2d Velocity() const { return state_.tail<2>(); }
  // The time that a detection in this step covers: the step, plus any preceding steps in which the
  // track's cameras sent no frame.
  double GetMeasurementIntervalSeconds() const {
    return step_s_ + (track_->misses.steps == 0 ? track_->misses.seconds : 0);
  }
  double GetExistenceProbability() const;
  const Gaussian3d& GetEstimate(bool manoeuvre) const { return estimates_[manoeuvre ? 1 : 0]; }

  struct Likelihood {
    double density;  // Over x, y and height.
    bool manoeuvre;  // Whether the manoeuvre mode is the more likely.
  };
  Likelihood ComputeLikelihood(const Gaussian3d& measured) const;

  // These return the track's motion and height after this step.
  GroundTrack UpdateWithMiss() const;
  GroundTrack UpdateWithDetection(const InformationForm& information, bool manoeuvre) const;
  static GroundTrack InitiateTrack(const InformationForm& information);

 private:
  void UpdateEstimates();

  const GroundTrack* track_;
  double step_s_;
  Eigen::Vector4d state_;
  std::array<Eigen::Matrix4d, 2> covariances_;  // Constant velocity, then manoeuvre.
  std::array<Gaussian3d, 2> estimates_;
};

}  // namespace epipole
