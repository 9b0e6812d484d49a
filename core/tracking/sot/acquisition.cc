#include "core/tracking/sot/acquisition.h"

#include <Eigen/Geometry>
#include <algorithm>

#include "core/tracking/sot/measurement.h"
#include "core/tracking/sot/view_scheduler.h"

namespace epipole {
namespace {

constexpr size_t kMaxQueriesPerView = 24;
constexpr double kMinDepth = 0.05;  // In baselines.
constexpr double kMaxDepth = 50;
constexpr double kMinSidePixels = 6;
constexpr double kQueryStride = 0.4;  // In search region sizes.

constexpr double kCrossViewLogOdds = 3;  // Offsets the change of viewpoint.
constexpr double kPositionSigma = 0.15;  // In box sizes.
constexpr double kSharedExtentSigma = 0.15;
constexpr double kAreaSigma = 0.4;
constexpr double kOnGroundLogOdds = 2;
constexpr double kOccupiedCost = 4;
constexpr double kMinAcquisitionLogOdds = 1;

// The width in metres, along a direction of the world, of the ellipse within a box.
double ComputeExtentAlong(const Box& box, const LinearisedProjection& projection,
                          const Eigen::Vector3d& direction) {
  return box.size.cwiseProduct((projection.jacobian * direction).normalized()).norm() /
         projection.pixels_per_metre;
}

bool TouchesBorder(const Box& box, const Box& bounds) {
  return ComputeOverlapRatio(Box::FromCentre(box.Centre(), box.size * 1.04), bounds) < 0.999;
}

// Relates a view without a template to the source views, in which the target is observed.
struct CrossViewGeometry {
  const Target& target;
  const StepContext& context;
  std::span<const int> sources;

  static double Square(double x) { return x * x; }
  const Calibration& GetCalibration(int view) const {
    return *context.views[view].camera->calibration;
  }

  int FindNearestSourceView(int view, const Eigen::Vector3d& point) const {
    const auto direction = [&](int v) {
      return (GetCalibration(v).Position() - point).normalized().eval();
    };
    return std::ranges::max(sources, {}, [&](int a) { return direction(a).dot(direction(view)); });
  }

  // The target's box in `source_view`, as it would appear in `view` if the target is at `point`.
  std::optional<Box> TransferBox(int view, int source_view, const Eigen::Vector3d& point) const {
    const auto projection = GetCalibration(view).ProjectWithJacobian(point);
    const auto source_projection = GetCalibration(source_view).ProjectWithJacobian(point);
    if (!projection || !source_projection) return std::nullopt;
    return Box::FromCentre(projection->pixel, target.views[source_view].box.size *
                                                  projection->pixels_per_metre /
                                                  source_projection->pixels_per_metre);
  }

  // Prior on height: no object is below the ground plane, and many rest on it.
  double ComputeGroundPlaneLogOdds(const Eigen::Vector3d& point) const {
    if (!context.rig.floor.value_or(false)) return 0;
    const auto projection = GetCalibration(sources[0]).ProjectWithJacobian(point);
    if (!projection) return 0;
    const double height =
        ComputeExtentAlong(target.views[sources[0]].box, *projection, Eigen::Vector3d::UnitZ());
    const double clearance = point.z() / height - 0.5;
    return clearance < -0.7 ? -INFINITY
                            : kOnGroundLogOdds * std::exp(-Square(clearance / 0.25) / 2);
  }

  // The positions to query in `view` in this step.
  std::vector<Eigen::Vector3d> SampleEpipolarLine(int view) const {
    if (target.motion) return {target.motion->GetPosition().point};
    const Calibration& source = GetCalibration(sources[0]);
    const auto ray = source.BackProject(target.views[sources[0]].box.Centre());
    const double baseline = (GetCalibration(view).Position() - source.Position()).norm();
    if (!ray || !(baseline > 0)) return {};

    std::vector<Eigen::Vector3d> points;
    Box previous_box;
    constexpr int kSamples = 2000;
    for (int i = 0; i <= kSamples; ++i) {
      const double depth =
          baseline * kMinDepth * std::pow(kMaxDepth / kMinDepth, static_cast<double>(i) / kSamples);
      const Eigen::Vector3d point = source.Position() + depth * *ray;
      const auto box = TransferBox(view, sources[0], point);
      if (!box || box->SqrtArea() < kMinSidePixels ||
          ComputeOverlapRatio(*box, context.GetBounds(view)) < 0.3 ||
          ComputeGroundPlaneLogOdds(point) < 0) {
        continue;
      }
      if (!previous_box.IsEmpty() &&
          std::abs(std::log(box->SqrtArea() / previous_box.SqrtArea())) < 0.4 &&
          (box->Centre() - previous_box.Centre())
                  .cwiseQuotient(ComputeMinSearchRegion(previous_box).size)
                  .norm() < kQueryStride) {
        continue;
      }
      points.push_back(point);
      previous_box = *box;
    }
    // A line that needs more than kMaxQueriesPerView queries is covered over several steps.
    const size_t step_count = (points.size() + kMaxQueriesPerView - 1) / kMaxQueriesPerView;
    std::vector<Eigen::Vector3d> selected;
    for (size_t i = 0; i < points.size(); ++i) {
      if (i % step_count == target.age_steps % step_count) selected.push_back(points[i]);
    }
    return selected;
  }

  double ComputeGeometryCost(int view, const Box& box, const Eigen::Vector3d& point) const {
    const int source_view = FindNearestSourceView(view, point);
    const Camera& camera = *context.views[view].camera;
    const Camera& source_camera = *context.views[source_view].camera;
    const auto projection = camera.calibration->ProjectWithJacobian(point);
    const auto source_projection = source_camera.calibration->ProjectWithJacobian(point);
    if (!projection || !source_projection) return INFINITY;
    const Box& source_box = target.views[source_view].box;
    const Box predicted = *TransferBox(view, source_view, point);
    const bool is_truncated =
        TouchesBorder(box, camera.Bounds()) || TouchesBorder(source_box, source_camera.Bounds());
    const double sigma_scale = is_truncated ? 2 : 1;

    // For any shape, both cameras measure the same extent normal to the epipolar plane.
    const Eigen::Vector3d plane_normal = (camera.calibration->Position() - point)
                                             .cross(source_camera.calibration->Position() - point);
    const double log_extent_ratio =
        std::log(ComputeExtentAlong(box, *projection, plane_normal) /
                 ComputeExtentAlong(source_box, *source_projection, plane_normal));
    const Eigen::Vector2d sigma =
        kPositionSigma * (predicted.size.array() + predicted.SqrtArea()) / 2;
    return ((box.Centre() - projection->pixel).cwiseQuotient(sigma).squaredNorm() +
            Square(log_extent_ratio / kSharedExtentSigma) +
            Square(std::log(box.SqrtArea() / predicted.SqrtArea()) / kAreaSigma)) /
           (2 * Square(sigma_scale));
  }
};

}  // namespace

std::vector<SearchQuery> PlanAcquisition(Target& target, const StepContext& context,
                                         std::span<const int> sources) {
  // Acquisition is expensive, so it runs in a target's first steps and then periodically.
  const int64_t age = target.age_steps;
  const bool is_due = target.motion ? age < 10 || age % 3 == 0 : age < 2 || age % 7 == 0;
  if (!context.consensus || !is_due || sources.empty()) return {};
  const CrossViewGeometry geometry{target, context, sources};
  std::vector<SearchQuery> queries;
  for (const int view : ScheduleAcquisitionViews(target, context)) {
    for (const Eigen::Vector3d& point : geometry.SampleEpipolarLine(view)) {
      const int source_view = geometry.FindNearestSourceView(view, point);
      const auto box = geometry.TransferBox(view, source_view, point);
      const auto clipped = box ? ClipPredictedBox(*box, context.GetBounds(view)) : std::nullopt;
      if (!clipped) continue;
      queries.push_back(context.MakeQuery(view, *clipped, &target.views[source_view].memory));
      queries.back().template_view = source_view;
    }
  }
  return queries;
}

std::vector<AcquiredBox> SelectAcquiredBoxes(const Target& target, const StepContext& context,
                                             std::span<const int> sources,
                                             std::span<const SearchQuery> queries,
                                             std::span<const std::vector<Box>> occupied) {
  const CrossViewGeometry geometry{target, context, sources};
  std::vector<Measurement> measurements;
  for (Measurement& measurement : ExtractMeasurements(target, queries)) {
    const auto overlaps = [&](const Box& box) { return ComputeIoU(box, measurement.box) > 0.5; };
    double& log_odds = measurement.appearance_log_odds;
    log_odds += kCrossViewLogOdds;
    if (std::ranges::any_of(occupied[measurement.view()], overlaps)) log_odds -= kOccupiedCost;
    if (log_odds > 0) measurements.push_back(std::move(measurement));
  }

  const auto make_observation = [&](int view, const Box& box, double sigma) {
    return Observation{&geometry.GetCalibration(view), box.Centre(),
                       Eigen::Vector2d::Constant(sigma * box.SqrtArea())};
  };
  std::vector<Eigen::Vector3d> points;
  if (target.motion) points.push_back(target.motion->GetPosition().point);
  for (const Measurement& measurement : target.motion ? std::span<Measurement>() : measurements) {
    const auto triangulation =
        Triangulate(std::array{make_observation(sources[0], target.views[sources[0]].box, 0.05),
                               make_observation(measurement.view(), measurement.box, 0.2)});
    if (triangulation) points.push_back(triangulation->estimate.point);
  }

  std::vector<AcquiredBox> best;
  double best_log_odds = 0;
  for (const Eigen::Vector3d& point : points) {
    std::vector<std::pair<double, const Measurement*>> chosen(context.views.size(),
                                                              {kMinAcquisitionLogOdds, nullptr});
    for (const Measurement& measurement : measurements) {
      const double log_odds =
          measurement.appearance_log_odds -
          geometry.ComputeGeometryCost(measurement.view(), measurement.box, point);
      if (log_odds > chosen[measurement.view()].first)
        chosen[measurement.view()] = {log_odds, &measurement};
    }
    std::vector<AcquiredBox> boxes;
    double total = target.motion ? 0 : geometry.ComputeGroundPlaneLogOdds(point);
    for (const auto& [log_odds, measurement] : chosen) {
      if (measurement == nullptr) continue;
      boxes.push_back({measurement->view(), measurement->box});
      total += log_odds;
    }
    if (boxes.empty() || total <= best_log_odds) continue;
    best = std::move(boxes);
    best_log_odds = total;
  }
  return best;
}

}  // namespace epipole
