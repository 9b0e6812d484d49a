#include "core/calibration/checks/rig_prior.h"

#include <Eigen/Geometry>
#include <algorithm>
#include <cmath>

namespace epipole {
namespace {

using Eigen::Vector3d;

constexpr size_t kMaxRayPairs = 8;  // Per pairing stride, as intersection hypotheses.
// A point or axis fitted to the cameras gains this much log-likelihood even for random poses.
constexpr double kFittedPointPenalty = 4;
constexpr double kFittedUpAxisPenalty = 6;
constexpr double kOutlierCameraFraction = 0.15;  // Cameras not aimed at the common point.
constexpr double kBelowGroundLogLikelihood = -6;
// In units of the longer box side: boxes are loose and cameras unsynchronised.
constexpr double kBoxSigma = 0.3;

struct Ray {
  Vector3d origin;
  Vector3d direction;
  double sigma = 0;  // In radians.
};

double LogAddExp(double a, double b) {
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

// Density ratios against a uniform distribution: of a sine near 0, and of a direction near another.
double ComputeSineDensityRatio(double sine, double sigma) {
  return 0.8 / sigma * std::exp(-sine * sine / (2 * sigma * sigma));
}
double ComputeDirectionDensityRatio(double cosine, double sigma) {
  return 2 / (sigma * sigma) * std::exp((cosine - 1) / (sigma * sigma));
}

double ComputeRollLikelihoodRatio(const Calibration& camera, const Vector3d& up) {
  const Vector3d up_in_camera = camera.rotation * up;
  const auto level_density = [](double sine) {
    return 0.7 * ComputeSineDensityRatio(sine, 0.05) + 0.3 * ComputeSineDensityRatio(sine, 0.25);
  };
  const double upright = level_density(up_in_camera.x()) * (up_in_camera.y() < 0.1 ? 1.7 : 0.1);
  const double sideways = 0.1 * level_density(up_in_camera.y());
  return (upright + sideways) * (up_in_camera.z() < 0.1 ? 1.6 : 0.25);
}

std::optional<Vector3d> FindClosestPoint(const Ray& a, const Ray& b) {
  const Vector3d baseline = b.origin - a.origin;
  const double cosine = a.direction.dot(b.direction);
  const double depth_a = baseline.dot(a.direction - cosine * b.direction) / (1 - cosine * cosine);
  const double depth_b = baseline.dot(cosine * a.direction - b.direction) / (1 - cosine * cosine);
  if (!(depth_a > 0 && depth_b > 0 && std::isfinite(depth_a + depth_b))) return std::nullopt;
  // Weighted towards the ray of the nearer camera, so that both rays have the same angular error.
  const double fraction = depth_a / (depth_a + depth_b);
  return (1 - fraction) * (a.origin + depth_a * a.direction) +
         fraction * (b.origin + depth_b * b.direction);
}

// `score_ray` takes a ray, the cosine of its angular error, and its distance to the point relative
// to that of the two rays that generated the point.
template <typename ScoreRay>
std::optional<RayIntersection> FindBestIntersection(const std::vector<Ray>& rays,
                                                    const ScoreRay& score_ray) {
  const size_t count = rays.size();
  std::optional<RayIntersection> best;
  for (const size_t step : {size_t{1}, count / 2}) {
    for (size_t first = 0; first < count && count > 1;
         first += (count + kMaxRayPairs - 1) / kMaxRayPairs) {
      const Ray &a = rays[first], &b = rays[(first + step) % count];
      const auto point = FindClosestPoint(a, b);
      if (!point) continue;
      RayIntersection intersection{*point, 0};
      const double distance = std::sqrt((*point - a.origin).norm() * (*point - b.origin).norm());
      for (const Ray& ray : rays) {
        const Vector3d to_point = *point - ray.origin;
        const double ray_score =
            score_ray(ray, to_point.normalized().dot(ray.direction), to_point.norm() / distance);
        intersection.log_likelihood += ray_score;
        intersection.is_inlier.push_back(ray_score > 0);
      }
      if (!best || intersection.log_likelihood > best->log_likelihood)
        best = std::move(intersection);
    }
  }
  return best;
}

// Returns candidate up directions derived from the camera poses.
std::array<Vector3d, 5> EstimateUpDirections(std::span<const Calibration> cameras) {
  Vector3d up_sum = Vector3d::Zero(), backward_sum = Vector3d::Zero(),
           normal_sum = Vector3d::Zero();
  for (size_t i = 0; i < cameras.size(); ++i) {
    const Eigen::Matrix3d& rotation = cameras[i].rotation;
    up_sum -= rotation.row(1);
    backward_sum -= rotation.row(2);
    // Perpendicular to the x axes of both cameras.
    const Vector3d normal =
        rotation.row(0).cross(cameras[(i + 1) % cameras.size()].rotation.row(0));
    normal_sum += normal.dot(rotation.row(1) + rotation.row(2)) < 0 ? normal : -normal;
  }
  // Cameras in a row have parallel x axes, and the row is also horizontal.
  Vector3d row_normal = (cameras.back().Position() - cameras[0].Position())
                            .cross(cameras[0].rotation.row(0).transpose());
  if (row_normal.dot(up_sum) < 0) row_normal *= -1;
  return {up_sum.normalized(), (up_sum + backward_sum).normalized(), normal_sum.normalized(),
          -normal_sum.normalized(), row_normal.normalized()};
}

}  // namespace

double ComputeRollLogLikelihood(std::span<const Calibration> cameras, const Vector3d& up) {
  // In most rigs almost no camera is rolled.
  double level_rig_term = std::log(0.85), rolled_rig_term = std::log(0.15);
  // The origin is usually on the ground, but may be at any height.
  double origin_term = std::log(0.7);
  double height_term = 0;
  for (size_t i = 0; i < cameras.size(); ++i) {
    const double ratio = ComputeRollLikelihoodRatio(cameras[i], up);
    level_rig_term += std::log(0.02 + 0.98 * ratio);
    rolled_rig_term += std::log(0.3 + 0.7 * ratio);
    const Vector3d position = cameras[i].Position();
    origin_term += std::log(position.dot(up) > 0 ? 1.9 : 0.1);
    if (i == 0) continue;
    const double slope = (position - cameras[i - 1].Position()).normalized().dot(up);
    height_term += std::log(0.3 + 0.3 * ComputeSineDensityRatio(slope, 0.08) +
                            0.4 * ComputeSineDensityRatio(slope, 0.3));
  }
  return LogAddExp(level_rig_term, rolled_rig_term) + LogAddExp(origin_term, std::log(0.3)) +
         height_term;
}

std::optional<RayIntersection> IntersectOpticalAxes(std::span<const Calibration> cameras) {
  std::vector<Ray> rays;
  for (const Calibration& camera : cameras)
    rays.push_back({camera.Position(), camera.rotation.row(2)});
  auto intersection =
      FindBestIntersection(rays, [](const Ray& /*ray*/, double cosine, double range) {
        const double range_weight = std::exp(-std::pow(std::log(range) / 0.5, 2) / 2);
        return std::log(kOutlierCameraFraction +
                        range_weight * (0.6 * ComputeDirectionDensityRatio(cosine, 0.12) +
                                        0.4 * ComputeDirectionDensityRatio(cosine, 0.35)));
      });
  if (!intersection) return intersection;
  // Parallel axes converge at a distant point for any poses, which is not evidence.
  Vector3d sum = Vector3d::Zero();
  double count = 0;
  for (size_t i = 0; i < rays.size(); ++i) {
    if (!intersection->is_inlier[i]) continue;
    sum += (intersection->point - rays[i].origin).normalized();
    ++count;
  }
  const double spread = count > 0 ? 1 - sum.norm() / count : 0;
  intersection->log_likelihood =
      intersection->log_likelihood * std::min(1.0, spread / 0.06) - kFittedPointPenalty;
  return intersection;
}

std::optional<RayIntersection> IntersectBoxRays(std::span<const Calibration> cameras,
                                                const BoxCorrespondence& boxes) {
  std::vector<Ray> rays;
  for (const auto& [index, box] : boxes) {
    const Calibration& camera = cameras[index];
    rays.push_back({camera.Position(), camera.BackProject(box.Centre()).value_or(Vector3d::Zero()),
                    kBoxSigma * box.size.maxCoeff() / camera.intrinsics(0, 0)});
  }
  return FindBestIntersection(rays, [](const Ray& ray, double cosine, double /*range*/) {
    return std::log(0.1 + 20 * std::exp((cosine - 1) / (ray.sigma * ray.sigma)));
  });
}

double ComputeRigLogLikelihood(std::span<const Calibration> cameras, bool has_ground_plane,
                               std::span<const BoxCorrespondence> correspondences) {
  double score = ComputeRollLogLikelihood(cameras, Vector3d::UnitZ());
  if (has_ground_plane) {
    for (const Calibration& camera : cameras)
      score += camera.Position().z() < 0 ? kBelowGroundLogLikelihood : 0;
  } else {
    // Another axis may be up, or none.
    score = LogAddExp(score + std::log(0.4), std::log(0.45));
    for (const Vector3d& up : {Vector3d(0, 0, -1), Vector3d(0, 1, 0), Vector3d(0, -1, 0)}) {
      score = LogAddExp(score, ComputeRollLogLikelihood(cameras, up) + std::log(0.05));
    }
    for (const Vector3d& up : EstimateUpDirections(cameras)) {
      if (!up.isZero())
        score = LogAddExp(score, ComputeRollLogLikelihood(cameras, up) - kFittedUpAxisPenalty);
    }
  }
  const auto axes = IntersectOpticalAxes(cameras);
  score += LogAddExp(std::log(0.3), axes ? std::log(0.7) + axes->log_likelihood : -INFINITY);
  for (const BoxCorrespondence& boxes : correspondences) {
    const auto intersection = IntersectBoxRays(cameras, boxes);
    score += intersection ? intersection->log_likelihood
                          : static_cast<double>(boxes.size()) * std::log(0.1);
  }
  return score;
}

}  // namespace epipole
