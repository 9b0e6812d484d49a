#include "core/tracking/health/view_comparison.h"

#include <Eigen/Geometry>
#include <algorithm>

#include "core/geometry/ground_plane.h"

namespace epipole {
namespace {

constexpr double kPersonGate = 7;  // Squared Mahalanobis distance.
constexpr double kMaxPersonDistanceM = 2;
constexpr double kMinPersonHeightPx = 30;
constexpr double kMinPersonFractionInView = 0.9;

// In object sizes. A distance between the two is no evidence.
constexpr double kMaxAgreeingRayDistance = 0.2;
constexpr double kMinDisagreeingRayDistance = 0.25;
constexpr double kMinRayAngleSine = 0.05;

double ComputePersonDistance(const Gaussian3d& a, const Gaussian3d& b) {
  const Eigen::Vector3d difference = a.mean - b.mean;
  if (!(difference.squaredNorm() < kMaxPersonDistanceM * kMaxPersonDistanceM)) return INFINITY;
  return difference.dot((a.covariance + b.covariance).inverse() * difference);
}

// Matches greedily, one to one.
ViewComparison ComparePeople(const std::array<const LocatedView*, 2>& views) {
  std::vector<std::tuple<double, size_t, size_t>> edges;
  for (size_t i = 0; i < views[0]->boxes.size(); ++i) {
    for (size_t j = 0; j < views[1]->boxes.size(); ++j) {
      const double distance =
          ComputePersonDistance(views[0]->boxes[i].person, views[1]->boxes[j].person);
      if (distance < kPersonGate) edges.emplace_back(distance, i, j);
    }
  }
  std::ranges::sort(edges);
  ViewComparison comparison;
  std::array<std::bitset<PairHistory::kMaxBoxes>, 2> is_matched;
  for (const auto& [distance, i, j] : edges) {
    if (is_matched[0][i] || is_matched[1][j]) continue;
    is_matched[0].set(i);
    is_matched[1].set(j);
    ++comparison.agreeing;
    comparison.cost += distance / kPersonGate;
    comparison.matched[0].push_back(&views[0]->boxes[i]);
    comparison.matched[1].push_back(&views[1]->boxes[j]);
  }
  for (const int side : {0, 1}) {
    for (size_t i = 0; i < views[side]->boxes.size(); ++i) {
      const LocatedBox& box = views[side]->boxes[i];
      if (!is_matched[side][i] && ProjectFeet(*views[1 - side]->camera, box))
        comparison.unmatched[side].push_back(&box);
    }
    const size_t other_count = views[1 - side]->boxes.size() - is_matched[1 - side].count();
    comparison.disagreeing =
        std::max(comparison.disagreeing,
                 static_cast<double>(std::min(comparison.unmatched[side].size(), other_count)));
  }
  return comparison;
}

ViewComparison CompareObjects(const LocatedView& first, const LocatedView& second) {
  ViewComparison comparison;
  for (const LocatedBox& a : first.boxes) {
    for (const LocatedBox& b : second.boxes) {
      if (a.observed.target_index != b.observed.target_index) continue;
      const auto distance = MeasureRayDistance(*first.camera, a, *second.camera, b);
      if (!distance) continue;
      const bool agrees = std::abs(*distance) < kMaxAgreeingRayDistance;
      if (!agrees && std::abs(*distance) < kMinDisagreeingRayDistance) continue;
      if (agrees) comparison.cost += std::pow(*distance / kMaxAgreeingRayDistance, 2);
      ++(agrees ? comparison.agreeing : comparison.disagreeing);
      (agrees ? comparison.matched : comparison.unmatched)[0].push_back(&a);
      (agrees ? comparison.matched : comparison.unmatched)[1].push_back(&b);
    }
  }
  return comparison;
}

}  // namespace

LocatedView LocateBoxes(const Camera& camera, std::span<const ObservedBox> boxes) {
  const Calibration& calibration = *camera.calibration;
  LocatedView view{&camera};
  view.boxes.reserve(boxes.size());
  for (const ObservedBox& observed : boxes) {
    if (observed.target_index < 0) {
      auto measurement =
          BoxMeasurement::Create({observed.box}, calibration, {}, camera.Bounds(), /*skew_s=*/0);
      if (!measurement) continue;
      measurement->ComputeSingleViewEstimate();
      view.boxes.push_back(
          {observed, measurement->single_view_estimate(), measurement->single_view_likelihood()});
    } else if (const auto ray = calibration.BackProject(observed.box.Centre())) {
      const auto projection = calibration.ProjectWithJacobian(calibration.Position() + *ray);
      if (!projection) continue;
      view.boxes.push_back(
          {observed, {}, {}, *ray, observed.box.SqrtArea() / projection->pixels_per_metre});
    }
  }
  return view;
}

std::optional<Eigen::Vector2d> ProjectFeet(const Camera& camera, const LocatedBox& person) {
  const Eigen::Vector3d& mean = person.person.mean;
  const auto feet = camera.calibration->Project({mean.x(), mean.y(), 0});
  if (!feet) return std::nullopt;
  const auto head = camera.calibration->Project(mean);
  if (!head) return std::nullopt;
  const Box body = Box::FromCentre((*feet + *head) / 2, (*feet - *head).cwiseAbs().cwiseMax(1));
  if (body.size.maxCoeff() < kMinPersonHeightPx ||
      ComputeOverlapRatio(body, camera.Bounds()) < kMinPersonFractionInView) {
    return std::nullopt;
  }
  return feet;
}

size_t GetCoverageCell(const Camera& camera, const Eigen::Vector2d& pixel) {
  const Eigen::Array2i cell = (kCoverageSide * pixel.array() / camera.Bounds().size.array())
                                  .max(0)
                                  .min(kCoverageSide - 1)
                                  .cast<int>();
  return cell.y() * kCoverageSide + cell.x();
}

std::optional<double> MeasureRayDistance(const Camera& first_camera, const LocatedBox& first,
                                         const Camera& second_camera, const LocatedBox& second) {
  const Eigen::Vector3d baseline =
      second_camera.calibration->Position() - first_camera.calibration->Position();
  const Eigen::Vector3d normal = first.direction.cross(second.direction);
  if (!(normal.norm() > kMinRayAngleSine)) return std::nullopt;
  const double first_depth = baseline.cross(second.direction).dot(normal) / normal.squaredNorm();
  const double second_depth = baseline.cross(first.direction).dot(normal) / normal.squaredNorm();
  if (!(first_depth > 0 && second_depth > 0)) return INFINITY;
  return baseline.dot(normal.normalized()) /
         std::sqrt(first_depth * first.angular_size * second_depth * second.angular_size);
}

ViewComparison CompareViews(const LocatedView& first, const LocatedView& second) {
  if (first.boxes.empty()) return {};
  return first.boxes.front().observed.target_index < 0 ? ComparePeople({&first, &second})
                                                       : CompareObjects(first, second);
}

}  // namespace epipole
