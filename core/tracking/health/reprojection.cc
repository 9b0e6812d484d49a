#include "core/tracking/health/reprojection.h"

#include <Eigen/LU>

namespace epipole {
namespace {

constexpr double kBorderPx = 2;
constexpr double kMaxSizeRatio = 1.6;
// A weak prior at `centre`, which fixes the depth when the reference views leave it undetermined.
constexpr double kPositionRegularisation = 1e-3;

struct LinearisedObservation {
  LinearisedProjection projection;
  Box expected;
  Eigen::Vector2d velocity_px_s;
  // Its terms in the normal equations for a correction of the centre.
  Eigen::Matrix3d hessian = Eigen::Matrix3d::Zero();
  Eigen::Vector3d gradient = Eigen::Vector3d::Zero();
};

// The centre of a box truncated by the border is not the target's centre.
bool IsInsideBorder(const Box& box, const Box& bounds) {
  return box.top_left.minCoeff() >= kBorderPx &&
         (bounds.size - box.BottomRight()).minCoeff() >= kBorderPx;
}

std::optional<LinearisedObservation> LineariseObservation(const Eigen::Vector3d& centre,
                                                          const Eigen::Vector3d& velocity,
                                                          const CameraObservation& observation) {
  if (observation.camera == nullptr) return std::nullopt;
  const auto projection = observation.camera->ProjectWithJacobian(
      centre + velocity * observation.skew_s - observation.shift);
  if (!projection) return std::nullopt;
  const auto& jacobian = projection->jacobian;
  LinearisedObservation view{
      *projection,
      Box::FromCentre(projection->pixel, observation.extent_m * projection->pixels_per_metre),
      jacobian * velocity};
  if (view.expected.IsEmpty() ||
      !IsInsideBorder(observation.associated_box.value_or(view.expected), observation.bounds)) {
    return std::nullopt;
  }
  if (!observation.associated_box) return view;
  const double weight = 1 / view.expected.Area();
  view.hessian = weight * jacobian.transpose() * jacobian;
  view.gradient =
      weight * jacobian.transpose() * (observation.associated_box->Centre() - projection->pixel);
  return view;
}

}  // namespace

void ComputeLeaveOneOutResiduals(const Eigen::Vector3d& centre, const Eigen::Vector3d& velocity,
                                 std::span<const CameraObservation> observations,
                                 CameraResiduals& residuals) {
  std::vector<std::optional<LinearisedObservation>> views;
  views.reserve(observations.size());
  Eigen::Matrix3d hessian = Eigen::Matrix3d::Zero();
  Eigen::Vector3d gradient = Eigen::Vector3d::Zero();
  int associated_count = 0;
  for (const CameraObservation& observation : observations) {
    const auto& view = views.emplace_back(LineariseObservation(centre, velocity, observation));
    if (!view || !observation.associated_box) continue;
    hessian += view->hessian;
    gradient += view->gradient;
    ++associated_count;
  }
  hessian.diagonal().array() += kPositionRegularisation * hessian.trace();

  for (size_t camera = 0; camera < views.size(); ++camera) {
    const auto& view = views[camera];
    const CameraObservation& observation = observations[camera];
    const bool is_associated = observation.associated_box.has_value();
    const int reference_count = associated_count - (is_associated ? 1 : 0);
    if (!view || reference_count < 1) continue;
    // One reference view does not determine a point, so two cameras split the residual.
    const bool can_leave_out = reference_count > 1;
    const Eigen::Vector3d correction =
        can_leave_out
            ? Eigen::Vector3d((hessian - view->hessian).inverse() * (gradient - view->gradient))
            : Eigen::Vector3d(hessian.inverse() * gradient);
    const Eigen::Vector2d expected =
        view->projection.pixel + view->projection.jacobian * correction;
    if (!expected.allFinite()) continue;
    LeaveOneOutResidual residual{
        view->expected.size, view->velocity_px_s, {}, is_associated, reference_count};
    if (is_associated)
      residual.residuals_px.emplace_back(observation.associated_box->Centre() - expected);
    for (const Box& box : observation.candidates) {
      const double ratio = box.SqrtArea() / view->expected.SqrtArea();
      if (ratio > kMaxSizeRatio || ratio < 1 / kMaxSizeRatio) continue;
      residual.residuals_px.emplace_back(box.Centre() - expected);
    }
    if (!residual.residuals_px.empty()) residuals[camera].push_back(std::move(residual));
  }
}

}  // namespace epipole
