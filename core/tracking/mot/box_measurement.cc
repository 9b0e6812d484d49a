#include "core/tracking/mot/box_measurement.h"

#include <algorithm>
#include <numbers>

namespace epipole {
namespace {

using Eigen::Vector2d;
using Eigen::Vector3d;

// The errors of a box at the person's distance, in metres and, for pixels and calibration, radians.
constexpr double kBoxLateralSigmaM = 0.11;
constexpr double kFeetSigmaM = 0.08;
constexpr double kHeadSigmaM = 0.06;
constexpr double kOverheadSigmaM = 0.12;  // From overhead, any limb may be the box's end.
constexpr double kPixelSigma = 1.5;
constexpr double kAngleSigma = 0.001;
constexpr double kTruncatedLateralSigmaM = 0.15;
constexpr double kVerticalBiasRatio = 0.4;  // Of a camera's residual_sigma_m.
constexpr double kUnknownSpeedSigma = 0.6;
// A few boxes have a much larger lateral error, such as around two people or an outstretched arm.
constexpr double kLateralOutlierProbability = 0.04;
constexpr double kLateralOutlierSigmaFactor = 2.5;

constexpr double kHalfWidthM = 0.27;
constexpr double kToeOffsetM = 0.06;
constexpr double kHiddenFeetProbability = 0.06;
constexpr double kOccludedFeetProbability = 0.5;
constexpr double kHiddenHeadProbability = 0.02;
constexpr double kTruncatedEndProbability = 0.85;
constexpr double kHiddenSpanM = 1.2;
constexpr double kEndpointOutlierDensity = 0.004;  // Raised arms, jumps and shadows.

constexpr double kBirthDensityPerM2 = 0.004;
constexpr double kClutterDensity = 0.05;        // At a detection score of 0.5.
constexpr double kDuplicateClutterFactor = 25;  // Detectors emit extra boxes for body parts.
constexpr double kMinClutterOdds = 0.02;

double Square(double x) { return x * x; }

double EvaluateNormalPdf(double residual, double variance) {
  const double squared = residual * residual / variance;
  return squared > 50 ? 0 : std::exp(-squared / 2) / std::sqrt(2 * std::numbers::pi * variance);
}

// Distance along the bearing, and height.
struct RangeHeightGaussian {
  Vector2d mean;
  Eigen::Matrix2d covariance;
};

// Whether the box's lower and upper edges along `axis` lie on the border of `searched_region`.
std::pair<bool, bool> FindTruncatedEdges(const Box& box, const Box& searched_region, int axis) {
  const double margin = 2 + 0.015 * box.size[axis];
  return {std::abs(box.top_left[axis] - searched_region.top_left[axis]) < margin,
          std::abs(box.BottomRight()[axis] - searched_region.BottomRight()[axis]) < margin};
}

}  // namespace

// Indexed by the visible endpoints: the feet in bit 0, and the head in bit 1.
struct BoxMeasurement::VisibilityHypotheses {
  std::array<double, 4> densities{};
  std::array<RangeHeightGaussian, 4> posteriors;

  MeasurementLikelihood SelectMostLikely() const {
    const auto best = std::ranges::max_element(densities) - densities.begin();
    return {densities[0] + densities[1] + densities[2] + densities[3], (best & 1) != 0,
            (best & 2) != 0};
  }
};

std::optional<BoxMeasurement> BoxMeasurement::Create(const Detection& detection,
                                                     const Calibration& camera,
                                                     const CameraBias& bias,
                                                     const Box& searched_region, double skew_s) {
  const Box& box = detection.box;
  if (Intersect(box, searched_region).IsEmpty()) return std::nullopt;
  const Vector3d origin = camera.Position();
  const Vector2d centre = box.Centre();
  const auto ray = camera.BackProject(centre);
  if (!ray) return std::nullopt;
  const double horizontal_norm = ray->head<2>().norm();
  const Vector2d direction =
      horizontal_norm > 1e-9 ? Vector2d(ray->head<2>() / horizontal_norm) : Vector2d::UnitX();
  // Perpendicular to the ray, in its vertical plane.
  const Vector3d rise(-ray->z() * direction.x(), -ray->z() * direction.y(), horizontal_norm);
  constexpr double kDifferenceStep = 1e-4;
  const auto perturbed = camera.Project(origin + *ray + kDifferenceStep * rise);
  if (!perturbed) return std::nullopt;
  const Vector2d up = (*perturbed - centre) / kDifferenceStep;  // In pixels per radian.

  const int axis = std::abs(up.y()) >= std::abs(up.x()) ? 1 : 0;
  const Vector2d to_head = up * (box.size[axis] / 2 / std::abs(up[axis]));
  const auto feet_ray = camera.BackProject(centre - to_head);
  const auto head_ray = camera.BackProject(centre + to_head);
  if (!feet_ray || !head_ray) return std::nullopt;
  const double length = 2 * to_head.norm() / up.norm();
  const double width = box.size[1 - axis] / up.norm();
  const double range = kNominalHeightM / std::max(length, 2.5 * width);
  const double angular_variance =
      Square(range) * (Square(kPixelSigma) / up.squaredNorm() + Square(kAngleSigma));
  const double position_variance =
      Square(kUnknownSpeedSigma * skew_s) + Square(bias.residual_sigma_m);

  BoxMeasurement measurement;
  measurement.detection_ = detection;
  measurement.origin_ = (origin + bias.shift).head<2>();
  measurement.direction_ = direction;
  measurement.bearing_ = std::atan2(direction.y(), direction.x());
  measurement.skew_s_ = skew_s;
  measurement.feet_pixel_ = centre - to_head;
  measurement.size_distance_m_ = range * horizontal_norm;
  measurement.size_distance_variance_ = Square(0.5 * range);
  measurement.lateral_variance_ = Square(kBoxLateralSigmaM) + angular_variance + position_variance;
  if (const auto [near, far] = FindTruncatedEdges(box, searched_region, 1 - axis); near != far) {
    // The rest of the body is outside the image.
    const bool far_is_left = (up[axis] > 0) == (axis == 1);
    measurement.lateral_offset_m_ =
        (far == far_is_left ? 1 : -1) * std::max(0.0, kHalfWidthM - range * width / 2);
    measurement.lateral_variance_ += Square(kTruncatedLateralSigmaM);
  }

  const auto [truncated_near, truncated_far] = FindTruncatedEdges(box, searched_region, axis);
  const auto make_endpoint = [&](const Vector3d& end_ray, bool is_head) {
    const Vector2d in_plane = Vector2d(end_ray.head<2>().dot(direction), -end_ray.z()).normalized();
    const double cosine = in_plane.x();
    const double sine = in_plane.y();
    const double steepness = Square(Square(sine));
    const double body_offset = is_head
                                   ? -(kHalfWidthM - kToeOffsetM) * steepness
                                   : kToeOffsetM * sine + (kHalfWidthM - kToeOffsetM) * steepness;
    const bool truncated = (up[axis] < 0) == is_head ? truncated_near : truncated_far;
    const double hidden_prior = is_head ? kHiddenHeadProbability : kHiddenFeetProbability;
    return EndpointConstraint{sine, is_head ? cosine : 0,
                              (origin.z() + bias.shift.z()) * cosine + body_offset,
                              Square(is_head ? kHeadSigmaM : kFeetSigmaM) + angular_variance +
                                  Square(sine) * (Square(kOverheadSigmaM) + position_variance) +
                                  Square(kVerticalBiasRatio * cosine * bias.residual_sigma_m),
                              truncated ? kTruncatedEndProbability : hidden_prior};
  };
  measurement.feet_ = make_endpoint(*feet_ray, false);
  measurement.head_ = make_endpoint(*head_ray, true);
  if (!std::isnormal(measurement.feet_.variance * measurement.head_.variance *
                     measurement.size_distance_variance_)) {
    return std::nullopt;
  }
  return measurement;
}

void BoxMeasurement::AccountForOverlap(const BoxMeasurement& other) {
  const Box& box = other.detection_.box;
  const double fraction = ComputeOverlapRatio(detection_.box, box);
  if (fraction == 0 || &other == this) return;
  if (other.detection_.score > detection_.score)
    duplicate_fraction_ = std::max(duplicate_fraction_, fraction);
  const bool is_nearer = other.feet_.sine > feet_.sine;
  if (!is_nearer || other.detection_.score < kMinOccluderScore) return;
  occluded_fraction_ = std::min(1.0, occluded_fraction_ + fraction);
  if ((feet_pixel_ - box.top_left).minCoeff() > 0 &&
      (box.BottomRight() - feet_pixel_).minCoeff() > 0) {
    feet_.hidden_probability = std::max(feet_.hidden_probability, kOccludedFeetProbability);
  }
}

[[gnu::flatten]] BoxMeasurement::VisibilityHypotheses BoxMeasurement::EvaluateHypotheses(
    const Gaussian3d& estimate, const Vector2d& origin) const {
  // To (lateral, range, height) coordinates.
  const auto to_local = [x = direction_.x(), y = direction_.y()](const Vector3d& v) {
    return Vector3d(x * v.y() - y * v.x(), x * v.x() + y * v.y(), v.z());
  };
  const Vector3d mean = to_local(estimate.mean - Vector3d(origin.x(), origin.y(), 0));
  Eigen::Matrix3d covariance;
  for (int i = 0; i < 3; ++i) covariance.col(i) = to_local(estimate.covariance.col(i));
  for (int i = 0; i < 3; ++i) covariance.row(i) = to_local(covariance.row(i));

  VisibilityHypotheses hypotheses;
  const double lateral_residual = lateral_offset_m_ - mean.x();
  const double total_variance = covariance(0, 0) + lateral_variance_;
  const double lateral_density =
      (1 - kLateralOutlierProbability) * EvaluateNormalPdf(lateral_residual, total_variance) +
      kLateralOutlierProbability *
          EvaluateNormalPdf(
              lateral_residual,
              covariance(0, 0) + Square(kLateralOutlierSigmaFactor) * lateral_variance_);
  const Vector2d lateral_covariance = covariance.block<2, 1>(1, 0);
  hypotheses.posteriors[0] = {
      mean.tail<2>() + lateral_covariance * (lateral_residual / total_variance),
      covariance.block<2, 2>(1, 1) -
          lateral_covariance * lateral_covariance.transpose() / total_variance};

  struct EndpointUpdate {
    double visible, hidden;         // Densities.
    RangeHeightGaussian posterior;  // Given that the endpoint is visible.
  };
  const auto update_with_endpoint = [](const EndpointConstraint& endpoint, double beyond,
                                       const RangeHeightGaussian& prior) {
    const Vector2d jacobian(endpoint.sine, endpoint.height_coefficient);
    const Vector2d cross_covariance = prior.covariance * jacobian;
    const double innovation_variance = jacobian.dot(cross_covariance) + endpoint.variance;
    const double above_ray = jacobian.dot(prior.mean) - endpoint.value;
    const double sigmas = beyond * above_ray / std::sqrt(innovation_variance);
    const double is_beyond = std::clamp(0.5 + 0.3 * sigmas, 0.0, 1.0);
    const double within_body = std::clamp(3 - std::abs(above_ray) / 0.7, 0.0, 1.0);
    return EndpointUpdate{
        (1 - endpoint.hidden_probability) * EvaluateNormalPdf(above_ray, innovation_variance),
        within_body *
            (endpoint.hidden_probability * is_beyond / kHiddenSpanM + kEndpointOutlierDensity),
        {prior.mean - cross_covariance * (above_ray / innovation_variance),
         prior.covariance - cross_covariance * cross_covariance.transpose() / innovation_variance}};
  };
  const EndpointUpdate head_update = update_with_endpoint(head_, 1, hypotheses.posteriors[0]);
  const EndpointUpdate feet_update = update_with_endpoint(feet_, -1, hypotheses.posteriors[0]);
  const EndpointUpdate feet_after_head = update_with_endpoint(feet_, -1, head_update.posterior);
  const EndpointUpdate head_after_feet = update_with_endpoint(head_, 1, feet_update.posterior);
  hypotheses.posteriors[1] = feet_update.posterior;
  hypotheses.posteriors[2] = head_update.posterior;
  hypotheses.posteriors[3] = feet_after_head.posterior;
  hypotheses.densities = {
      feet_update.hidden * head_update.hidden, feet_update.visible * head_after_feet.hidden,
      head_update.visible * feet_after_head.hidden, head_update.visible * feet_after_head.visible};
  for (int i = 0; i < 4; ++i) {
    const bool is_in_front = hypotheses.posteriors[i].mean.x() > -kHalfWidthM;
    hypotheses.densities[i] *= is_in_front ? lateral_density : 0;
  }
  return hypotheses;
}

double BoxMeasurement::ComputeGatingDistance(const Gaussian3d& estimate,
                                             const Vector2d& velocity) const {
  const double x = direction_.x();
  const double y = direction_.y();
  const Eigen::Matrix3d& c = estimate.covariance;
  const Vector2d offset = estimate.mean.head<2>() + velocity * skew_s_ - origin_;
  const double distance = x * offset.x() + y * offset.y();
  const double distance_variance = x * x * c(0, 0) + 2 * x * y * c(0, 1) + y * y * c(1, 1);
  const auto get_distance = [&](const EndpointConstraint& endpoint) {
    return Square(endpoint.sine * distance + endpoint.height_coefficient * estimate.mean.z() -
                  endpoint.value) /
           (endpoint.variance + Square(endpoint.sine) * distance_variance +
            Square(endpoint.height_coefficient) * c(2, 2) +
            2 * endpoint.sine * endpoint.height_coefficient * (x * c(0, 2) + y * c(1, 2)));
  };
  const double lateral_distance = Square(x * offset.y() - y * offset.x() - lateral_offset_m_) /
                                  (c(0, 0) + c(1, 1) - distance_variance + lateral_variance_);
  const bool has_no_end =
      std::min(feet_.hidden_probability, head_.hidden_probability) >= kTruncatedEndProbability;
  return lateral_distance + (has_no_end ? 0 : std::min(get_distance(feet_), get_distance(head_)));
}

MeasurementLikelihood BoxMeasurement::ComputeLikelihood(const Gaussian3d& estimate,
                                                        const Vector2d& velocity) const {
  return EvaluateHypotheses(estimate, origin_ - velocity * skew_s_).SelectMostLikely();
}

[[gnu::flatten]] InformationForm BoxMeasurement::ToInformationForm(
    const MeasurementLikelihood& likelihood, const Vector2d& velocity) const {
  const Vector2d origin = origin_ - velocity * skew_s_;
  const auto make_constraint = [&](const Vector2d& direction, double height_coefficient,
                                   double value, double variance) {
    return InformationForm::FromLinearMeasurement(
        {direction.x(), direction.y(), height_coefficient}, value + direction.dot(origin),
        variance);
  };
  InformationForm information =
      make_constraint({-direction_.y(), direction_.x()}, 0, lateral_offset_m_, lateral_variance_) +
      make_constraint(direction_, 0, size_distance_m_, size_distance_variance_);
  for (const auto& [is_visible, endpoint] :
       {std::pair(likelihood.feet_visible, feet_), std::pair(likelihood.head_visible, head_)}) {
    if (is_visible)
      information =
          information + make_constraint(endpoint.sine * direction_, endpoint.height_coefficient,
                                        endpoint.value, endpoint.variance);
  }
  return information;
}

void BoxMeasurement::AccumulateResiduals(const MeasurementLikelihood& likelihood,
                                         const Gaussian3d& fused, const Vector2d& velocity,
                                         BiasEstimator& estimator) const {
  Vector3d offset = fused.mean;
  offset.head<2>() += velocity * skew_s_ - origin_;
  const auto add_residual = [&](const Vector2d& direction, double height_coefficient, double rise,
                                double value, double variance) {
    const Vector3d jacobian(direction.x(), direction.y(), height_coefficient);
    estimator.AddResidual({direction.x(), direction.y(), rise}, jacobian.dot(offset) - value,
                          variance, 1 - jacobian.dot(fused.covariance * jacobian) / variance);
  };
  add_residual({-direction_.y(), direction_.x()}, 0, 0, lateral_offset_m_, lateral_variance_);
  for (const auto& [is_visible, endpoint] :
       {std::pair(likelihood.feet_visible, feet_), std::pair(likelihood.head_visible, head_)}) {
    if (is_visible)
      add_residual(endpoint.sine * direction_, endpoint.height_coefficient,
                   std::sqrt(1 - Square(endpoint.sine)), endpoint.value, endpoint.variance);
  }
}

void BoxMeasurement::ComputeSingleViewEstimate() {
  const Vector2d lateral(-direction_.y(), direction_.x());
  const Vector2d initial_position =
      origin_ + size_distance_m_ * direction_ + lateral_offset_m_ * lateral;
  const VisibilityHypotheses hypotheses = EvaluateHypotheses(
      {{initial_position.x(), initial_position.y(), kNominalHeightM},
       Vector3d(size_distance_variance_, size_distance_variance_, Square(kHeightSigmaM))
           .asDiagonal()},
      origin_);
  single_view_likelihood_ = hypotheses.SelectMostLikely();
  birth_density_ = kBirthDensityPerM2 * single_view_likelihood_.density * 2 * std::numbers::pi *
                   size_distance_variance_;
  clutter_density_ =
      kClutterDensity * (kMinClutterOdds + (1 - detection_.score) / (detection_.score + 1e-3));
  clutter_density_ *= 1 + kDuplicateClutterFactor * Square(duplicate_fraction_);

  RangeHeightGaussian mixture{Vector2d::Zero(), Eigen::Matrix2d::Zero()};
  const auto get_weight = [&](int i) {
    return single_view_likelihood_.density > 0
               ? hypotheses.densities[i] / single_view_likelihood_.density
               : i == 0;
  };
  for (int i = 0; i < 4; ++i) mixture.mean += get_weight(i) * hypotheses.posteriors[i].mean;
  for (int i = 0; i < 4; ++i) {
    const Vector2d difference = hypotheses.posteriors[i].mean - mixture.mean;
    mixture.covariance +=
        get_weight(i) * (hypotheses.posteriors[i].covariance + difference * difference.transpose());
  }
  Eigen::Matrix<double, 3, 2> to_world;
  to_world << direction_.x(), 0, direction_.y(), 0, 0, 1;
  single_view_estimate_ = {to_world * mixture.mean,
                           to_world * mixture.covariance * to_world.transpose()};
  single_view_estimate_.mean.head<2>() += origin_ + lateral_offset_m_ * lateral;
  single_view_estimate_.covariance.topLeftCorner<2, 2>() +=
      lateral_variance_ * lateral * lateral.transpose();
}

std::optional<bool> BoxMeasurement::HasPlausibleHeight() const {
  if (detection_.score < 0.7 || feet_.hidden_probability > kHiddenFeetProbability ||
      head_.hidden_probability > kHiddenHeadProbability || head_.height_coefficient < 0.5) {
    return std::nullopt;
  }
  const double height_m =
      (head_.value - head_.sine * feet_.value / feet_.sine) / head_.height_coefficient;
  return feet_.sine > 0 && height_m > 0.6 && height_m < 2.8;
}

}  // namespace epipole
