#include "core/tracking/sot/target_report.h"

#include "absl/strings/str_join.h"
#include "core/tracking/sot/search_planner.h"
#include "core/tracking/sot/view_scheduler.h"

namespace epipole {
namespace {

constexpr int kHintSteps = 4;  // Clients rely on this value.
constexpr double kHintRegionFactor = 1.4;
constexpr double kHintSigmas = 2;
constexpr double kMinFractionInView = 0.6;
constexpr double kMinCandidateLogOdds = 1;
constexpr double kMinObservedLogOdds = 2;
constexpr double kMaxSkewDisplacement = 0.1;  // In box sizes.
constexpr double kMinUncutSizeRatio = 0.75;   // For a box that touches its search region's border.

// The region that covers the target's search regions for kHintSteps steps.
std::optional<Box> PredictSearchArea(const Target& target, const StepContext& context, int view) {
  const ViewTrack& track = target.views[view];
  if (track.box.IsEmpty()) return std::nullopt;
  const double duration_s = context.step_s * kHintSteps;
  if (!context.UsesWorldTrack(target, view)) {
    // No other view would detect a manoeuvre, so the area allows for one, and for a wide search.
    return Box::FromCentre(track.box.Centre(), ComputeWideRegionSize(context.spec, track.box) +
                                                   2 * duration_s * track.velocity_px_s.cwiseAbs());
  }
  const auto [point, covariance] = target.motion->GetPosition();
  const auto projection = context.views[view].camera->calibration->ProjectWithJacobian(point);
  if (!projection) return std::nullopt;
  const auto& jacobian = projection->jacobian;
  const Eigen::Vector2d sigma =
      (jacobian * covariance * jacobian.transpose()).diagonal().cwiseSqrt();
  const Eigen::Vector2d displacement = jacobian * target.motion->GetVelocity() * duration_s;
  const Eigen::Vector2d size = ComputeSearchRegion(context.spec, track.box).size;
  return Box::FromCentre(
      track.box.Centre() + displacement / 2,
      kHintRegionFactor * size + displacement.cwiseAbs() + 2 * kHintSigmas * sigma);
}

}  // namespace

TargetResult MakeResult(const Target& target, const StepContext& context,
                        const ViewSchedule& schedule, const AssociationResult& association) {
  TargetResult result{.id = target.id, .status = TrackStatus::kTracked};
  if (target.misses.steps > 0)
    result.status = context.IsLost(target) ? TrackStatus::kLost : TrackStatus::kCoasting;
  if (target.motion && !context.IsLost(target)) {
    const auto [point, covariance] = target.motion->GetPosition();
    result.world = {point, target.motion->GetVelocity(), covariance};
  }
  for (int view = 0; view < context.view_count(); ++view) {
    const ViewTrack& track = target.views[view];
    ViewResult& view_result = result.views.emplace_back(context.views[view].camera->id);
    const bool has_box = track.HasTemplate() || context.UsesWorldTrack(target, view);
    const Box inside = Intersect(track.box, context.GetBounds(view));
    const double fraction_in_view = ComputeOverlapRatio(track.box, context.GetBounds(view));
    if (has_box && !inside.IsEmpty()) view_result.box = inside;
    view_result.inferred = schedule.skipped[view];
    if (IsObserved(schedule, association, view) && view_result.box) {
      const auto& associated = association.associations[view];
      view_result.visibility = Visibility::kVisible;
      view_result.score = associated ? Sigmoid(associated->log_odds) : 1;
    } else if (schedule.skipped[view] && target.misses.steps == 0 && track.misses.steps == 0 &&
               fraction_in_view >= kMinFractionInView) {
      view_result.visibility = Visibility::kVisible;
      view_result.score = track.score;
    } else if (context.views[view].frame != nullptr) {
      const bool is_outside = has_box && fraction_in_view < kMinFractionInView;
      view_result.visibility = is_outside ? Visibility::kOutOfView : Visibility::kOccluded;
    }
  }
  return result;
}

std::optional<std::string> CheckInitBoxes(const Target& target, const StepContext& context,
                                          const InitBoxes& init_boxes) {
  int box_count = 0;
  std::vector<std::string> outliers;
  for (int view = 0; view < context.view_count(); ++view) {
    const Camera& camera = *context.views[view].camera;
    if (!init_boxes[view] || !camera.calibration) continue;
    ++box_count;
    std::optional<Box> box;
    if (target.motion) box = PredictBox(target, context, view, target.motion->GetPosition().point);
    if (!box || ComputeIoU(*box, *init_boxes[view]) < 0.3) outliers.push_back(camera.id);
  }
  if (box_count < 2 || outliers.empty()) return std::nullopt;
  return absl::StrCat(
      "target '", target.id, "': the boxes in ", absl::StrJoin(outliers, ", "),
      " do not agree with the others on a position; check them and the calibration");
}

std::vector<Box> ComputeRegionHints(const Target& target, const StepContext& context,
                                    const ViewSchedule& schedule,
                                    const AssociationResult& association) {
  const auto unscheduled = PredictUnscheduledViews(target, context, schedule);
  std::vector<Box> hints(context.views.size());
  for (int view = 0; view < context.view_count(); ++view) {
    if (unscheduled[view]) continue;
    if (target.misses.steps > 0 ||
        (!context.UsesWorldTrack(target, view) && !IsObserved(schedule, association, view))) {
      hints[view] = context.GetBounds(view);
    } else if (auto area = PredictSearchArea(target, context, view)) {
      for (const Box& region :
           PredictCalibrationCheckRegions(target, context, association, view, kHintSteps)) {
        area = ComputeEnclosingBox(*area, region);
      }
      hints[view] = Intersect(*area, context.GetBounds(view));
    }
  }
  return hints;
}

void CollectResiduals(const Target& target, const StepContext& context,
                      const ViewSchedule& schedule, const AssociationResult& association,
                      std::span<const Measurement> measurements, CameraResiduals& residuals) {
  if (!target.motion || target.misses.steps > 0) return;
  std::vector<CameraObservation> observations(context.views.size());
  for (int view = 0; view < context.view_count(); ++view) {
    const Camera& camera = context.rig.cameras[view];
    const ViewTrack& track = target.views[view];
    if (!camera.calibration || !track.HasTemplate() || track.confirmation_steps_left > 0) continue;
    observations[view] = {.camera = &*camera.calibration,
                          .bounds = context.GetBounds(view),
                          .skew_s = context.views[view].GetCompensatedSkew(),
                          .extent_m = track.mean_extent_m};
    if (IsObserved(schedule, association, view) && !context.health[view].IsExcluded()) {
      observations[view].associated_box = track.box;
    }
  }
  for (const Measurement& measurement : measurements) {
    CameraObservation& observation = observations[measurement.view()];
    if (observation.associated_box || measurement.assigned_elsewhere ||
        measurement.appearance_log_odds < kMinCandidateLogOdds) {
      continue;
    }
    observation.candidates.push_back(measurement.box);
  }
  ComputeLeaveOneOutResiduals(target.motion->GetPosition().point, target.motion->GetVelocity(),
                              observations, residuals);
}

std::optional<ObservedBox> SelectObservedBox(const Target& target, const StepContext& context,
                                             const ViewSchedule& schedule,
                                             const AssociationResult& association,
                                             std::span<const Measurement> measurements, int view) {
  const ViewTrack& track = target.views[view];
  if (!track.HasTemplate() || track.confirmation_steps_left > 0) return std::nullopt;
  // Boxes are compared as if they were simultaneous.
  Eigen::Vector2d skew_displacement_px = track.velocity_px_s * context.views[view].skew_s;
  if (context.UsesWorldTrack(target, view)) {
    const auto predicted =
        PredictMeasurement(context.views[view], track, target.motion->GetPosition().point,
                           target.motion->GetVelocity());
    if (predicted) skew_displacement_px = predicted->skew_displacement_px;
  }
  if (skew_displacement_px.norm() > kMaxSkewDisplacement * track.box.SqrtArea())
    return std::nullopt;
  std::optional<ObservedBox> observed;
  if (IsObserved(schedule, association, view)) {
    observed = {.box = track.box,
                .is_fused = association.consensus && association.consensus->associations[view]};
  } else {
    double best_log_odds = kMinObservedLogOdds;
    for (const Measurement& measurement : measurements) {
      const bool is_cut = measurement.touches_region_border &&
                          measurement.box.SqrtArea() < kMinUncutSizeRatio * track.box.SqrtArea();
      if (measurement.view() != view || measurement.assigned_elsewhere || is_cut ||
          measurement.appearance_log_odds <= best_log_odds) {
        continue;
      }
      best_log_odds = measurement.appearance_log_odds;
      observed = {measurement.box};
    }
  }
  if (!observed) return std::nullopt;
  const Box padded = Box::FromCentre(observed->box.Centre(), observed->box.size.array() + 2);
  return ComputeOverlapRatio(padded, context.GetBounds(view)) > 0.999 ? observed : std::nullopt;
}

}  // namespace epipole
