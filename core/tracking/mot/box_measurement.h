// The measurement model of one box. Its centre gives a bearing, and its two endpoints give rays
// through the feet and the top of the head. All three are linear in x, y and height, with errors in
// metres, so a distant box has a large variance along its ray.
#pragma once

#include <optional>

#include "core/estimation/gaussian.h"
#include "core/tracking/mot/camera_bias.h"
#include "core/types/frame_set.h"

namespace epipole {

// A measurement's likelihood given an estimate, and its endpoints' most likely visibility.
struct MeasurementLikelihood {
  double density = 0;
  bool feet_visible = false;
  bool head_visible = false;
};

class BoxMeasurement {
 public:
  static constexpr double kMinOccluderScore = 0.3;

  // `searched_region` is the part of the image given to the detector. Empty if the box is outside
  // it or cannot be back-projected.
  static std::optional<BoxMeasurement> Create(const Detection& detection, const Calibration& camera,
                                              const CameraBias& bias, const Box& searched_region,
                                              double skew_s);

  // Accounts for another box in the same image, which may occlude the feet or be a duplicate.
  void AccountForOverlap(const BoxMeasurement& other);
  // Call once, after AccountForOverlap has been called for every neighbour.
  void ComputeSingleViewEstimate();

  // These four take the person's velocity, to compensate for the frame's skew.
  // Returns the squared Mahalanobis distance of the bearing plus that of the better endpoint. Much
  // faster than ComputeLikelihood.
  double ComputeGatingDistance(const Gaussian3d& estimate, const Eigen::Vector2d& velocity) const;
  MeasurementLikelihood ComputeLikelihood(const Gaussian3d& estimate,
                                          const Eigen::Vector2d& velocity) const;
  InformationForm ToInformationForm(const MeasurementLikelihood& likelihood,
                                    const Eigen::Vector2d& velocity) const;
  // `fused` must include this measurement.
  void AccumulateResiduals(const MeasurementLikelihood& likelihood, const Gaussian3d& fused,
                           const Eigen::Vector2d& velocity, BiasEstimator& estimator) const;

  const Detection& detection() const { return detection_; }
  double bearing() const { return bearing_; }
  const Eigen::Vector2d& direction() const { return direction_; }
  double occluded_fraction() const { return occluded_fraction_; }
  // Whether the box implies a height from 0.6 to 2.8 m. Empty for a partial or low-score box.
  std::optional<bool> HasPlausibleHeight() const;

  // From this box alone. The estimate is moment-matched over all visibility hypotheses.
  const MeasurementLikelihood& single_view_likelihood() const { return single_view_likelihood_; }
  const Gaussian3d& single_view_estimate() const { return single_view_estimate_; }
  // The density of this box under the new-track hypothesis and under the false-positive hypothesis.
  double birth_density() const { return birth_density_; }
  double clutter_density() const { return clutter_density_; }

 private:
  // sine * distance + height_coefficient * height = value, if the box ends where the body does.
  struct EndpointConstraint {
    double sine, height_coefficient, value, variance;
    double hidden_probability;  // That the body extends past this end of the box.
  };
  struct VisibilityHypotheses;

  VisibilityHypotheses EvaluateHypotheses(const Gaussian3d& estimate,
                                          const Eigen::Vector2d& origin) const;

  Detection detection_;
  Eigen::Vector2d origin_;  // The camera's ground position.
  Eigen::Vector2d direction_;
  double bearing_ = 0;
  double lateral_offset_m_ = 0;  // To the left of the bearing.
  double lateral_variance_ = 0;
  EndpointConstraint feet_{}, head_{};
  double size_distance_m_ = 0;  // Distance estimated from the box size alone.
  double size_distance_variance_ = 0;
  double skew_s_ = 0;
  Eigen::Vector2d feet_pixel_;
  double occluded_fraction_ = 0;
  double duplicate_fraction_ = 0;  // Largest overlap with a higher-scoring box.

  MeasurementLikelihood single_view_likelihood_;
  Gaussian3d single_view_estimate_;
  double birth_density_ = 0;
  double clutter_density_ = 0;
};

}  // namespace epipole
