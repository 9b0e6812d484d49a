#include "core/geometry/triangulation.h"

#include <Eigen/LU>
#include <ranges>

namespace epipole {
namespace {

constexpr double kInlierChiSquare = 9.2;  // 99% of a two-dimensional Gaussian.
constexpr double kMaxDepthError = 0.5;    // As a fraction of the distance.

double ComputeChiSquare(const Observation& observation, const Eigen::Vector3d& point) {
  const auto pixel = observation.camera->Project(point);
  return pixel ? (*pixel - observation.pixel).cwiseQuotient(observation.sigma).squaredNorm()
               : INFINITY;
}

// Returns the closest point of two rays, weighted by the observations' sigmas.
std::optional<Eigen::Vector3d> TriangulatePair(const Observation& a, const Eigen::Vector3d& ray_a,
                                               const Observation& b, const Eigen::Vector3d& ray_b) {
  const Eigen::Vector3d baseline = b.camera->Position() - a.camera->Position();
  const double cosine = ray_a.dot(ray_b);
  const double depth = (baseline.dot(ray_a) - cosine * baseline.dot(ray_b)) / (1 - cosine * cosine);
  if (!(depth > 0) || !std::isfinite(depth)) return std::nullopt;
  const auto refined = RefinePoint(std::array{a, b}, a.camera->Position() + depth * ray_a);
  return refined ? std::optional(refined->point) : std::nullopt;
}

}  // namespace

std::optional<PointEstimate> RefinePoint(std::span<const Observation> observations,
                                         const Eigen::Vector3d& initial_point,
                                         const std::optional<PointEstimate>& prior) {
  const Eigen::Matrix3d prior_information =
      prior ? prior->covariance.inverse().eval() : Eigen::Matrix3d::Zero().eval();
  PointEstimate estimate{.point = initial_point};
  for (int iteration = 0; iteration < 10; ++iteration) {
    Eigen::Matrix3d information = prior_information;
    Eigen::Vector3d gradient = Eigen::Vector3d::Zero();
    if (prior) gradient = prior_information * (prior->point - estimate.point);
    for (const auto& [camera, pixel, sigma, magnification] : observations) {
      const auto projection = camera->ProjectWithJacobian(estimate.point);
      if (!projection) return std::nullopt;
      const Eigen::Matrix<double, 2, 3> whitened_jacobian =
          sigma.cwiseInverse().asDiagonal() * projection->jacobian;
      information += whitened_jacobian.transpose() * whitened_jacobian;
      gradient += whitened_jacobian.transpose() * (pixel - projection->pixel).cwiseQuotient(sigma);
      if (!magnification) continue;
      const Eigen::Vector3d to_camera = camera->Position() - estimate.point;
      const Eigen::Vector3d scale_jacobian =
          to_camera / to_camera.squaredNorm() / magnification->log_sigma;
      information += scale_jacobian * scale_jacobian.transpose();
      gradient += scale_jacobian *
                  std::log(magnification->pixels_per_metre / projection->pixels_per_metre) /
                  magnification->log_sigma;
    }
    estimate.covariance = information.inverse();
    const Eigen::Vector3d step = estimate.covariance * gradient;
    if (!step.allFinite() || !(estimate.covariance.diagonal().minCoeff() > 0)) return std::nullopt;
    estimate.point += step;
    if (step.dot(gradient) < 1e-4) break;
  }
  return estimate;
}

std::optional<Triangulation> Triangulate(std::span<const Observation> observations) {
  std::vector<std::optional<Eigen::Vector3d>> rays;
  for (const Observation& observation : observations) {
    rays.push_back(observation.camera->BackProject(observation.pixel));
  }
  Eigen::Vector3d best = Eigen::Vector3d::Zero();
  std::vector<int> inliers;
  double best_score = 0;
  for (size_t a = 0; a < observations.size(); ++a) {
    for (size_t b = a + 1; b < observations.size(); ++b) {
      if (!rays[a] || !rays[b]) continue;
      const auto point = TriangulatePair(observations[a], *rays[a], observations[b], *rays[b]);
      if (!point) continue;
      std::vector<int> candidate_inliers;
      double score = 0;
      for (int i = 0; i < std::ssize(observations); ++i) {
        const double margin = kInlierChiSquare - ComputeChiSquare(observations[i], *point);
        if (!(margin > 0)) continue;
        candidate_inliers.push_back(i);
        score += margin;
      }
      if (candidate_inliers.size() < 2 || score <= best_score) continue;
      best = *point;
      best_score = score;
      inliers = std::move(candidate_inliers);
    }
  }
  if (inliers.empty()) return std::nullopt;

  const std::vector selected(
      std::from_range, inliers | std::views::transform([&](int i) { return observations[i]; }));
  const auto estimate = RefinePoint(selected, best);
  if (!estimate || std::sqrt(estimate->covariance.trace()) >
                       kMaxDepthError * (estimate->point - selected[0].camera->Position()).norm()) {
    return std::nullopt;
  }
  return Triangulation{*estimate, inliers};
}

}  // namespace epipole
