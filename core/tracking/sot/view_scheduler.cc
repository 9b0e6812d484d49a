#include "core/tracking/sot/view_scheduler.h"

#include <Eigen/LU>
#include <algorithm>

namespace epipole {
namespace {

constexpr double kMeasurementSigma = 0.08;  // In box sizes.
constexpr double kDetectionProbabilityAfterMiss = 0.2;
constexpr double kFullQualitySidePx = 24;    // The model is less reliable below this side.
constexpr double kMinInformationGain = 0.5;  // Inference also refreshes the box and memory.

constexpr int kExtraViews = 2;  // Added to the budget while the target is uncertain.
constexpr int kViewsOnRedetection = 8;
constexpr double kConfidentConsensusLogOdds = 2;
constexpr double kMinRegionCoverage = 0.8;  // Of a search region, by the frame's region.
constexpr int kMinReferenceViews = 2;       // For the check of another camera's calibration.
constexpr int64_t kMissesToSuspectFault = 3;
constexpr int kSpareViews = 2;

// For a target predicted at `point`. Empty if `point` is not in the camera's field of view.
std::optional<ViewCandidate> MakeViewCandidate(int view, const CameraInput& input,
                                               const ViewTrack& track,
                                               const Eigen::Vector3d& point) {
  const auto expected = PredictMeasurement(input, track, point, Eigen::Vector3d::Zero());
  const Box bounds = input.camera->Bounds();
  if (!expected || !ClipPredictedBox(expected->box, bounds)) return std::nullopt;
  const Box& box = expected->box;
  const auto& jacobian = expected->projection.jacobian;
  const double sigma = kMeasurementSigma * box.SqrtArea();
  const double detection_probability =
      track.misses.steps > 0 ? kDetectionProbabilityAfterMiss : track.score * track.score;
  return ViewCandidate{view,
                       detection_probability * ComputeOverlapRatio(box, bounds) *
                           std::min(1.0, box.SqrtArea() / kFullQualitySidePx),
                       track.steps_since_inference,
                       jacobian.transpose() * jacobian / (sigma * sigma)};
}

// A view may be skipped only if the 3D state can predict its box.
bool CanSkipView(const Target& target, const StepContext& context, const ViewSchedule& schedule,
                 int view) {
  return context.views_per_step > 0 && context.views[view].frame != nullptr &&
         context.UsesWorldTrack(target, view) && target.views[view].HasTemplate() &&
         !schedule.init_boxes[view];
}

std::vector<int> RankSkippedViews(const Target& target, const StepContext& context,
                                  const ViewSchedule& schedule, const PointEstimate& position,
                                  int count) {
  std::vector<ViewCandidate> candidates;
  for (int view = 0; view < context.view_count(); ++view) {
    if (!schedule.skipped[view]) continue;
    const auto candidate =
        MakeViewCandidate(view, context.views[view], target.views[view], position.point);
    const auto box = PredictBox(target, context, view, position.point);
    if (!candidate || !box || !ClipPredictedBox(*box, context.GetBounds(view))) continue;
    const Box region = Intersect(ComputeMinSearchRegion(*box), context.GetBounds(view));
    if (ComputeOverlapRatio(region, context.views[view].frame->Extent()) < kMinRegionCoverage)
      continue;
    candidates.push_back(*candidate);
    if (context.health[view].debounce.steps > 0) candidates.back().detection_probability = 1;
  }
  return SelectByInformationGain(std::move(candidates), position.covariance, count);
}

void ScheduleView(int view, ViewSchedule& schedule) {
  schedule.scheduled.set(view);
  schedule.skipped.reset(view);
}

}  // namespace

ViewSchedule ScheduleViews(const Target& target, const StepContext& context, InitBoxes init_boxes) {
  ViewSchedule schedule{std::move(init_boxes)};
  for (int view = 0; view < context.view_count(); ++view) {
    // The search for a lost target is round-robin, and needs no budget.
    schedule.skipped[view] =
        !context.IsLost(target) && CanSkipView(target, context, schedule, view);
    schedule.scheduled[view] = context.views[view].frame != nullptr && !schedule.skipped[view];
  }
  if (schedule.skipped.none()) return schedule;
  const int count = context.views_per_step + (target.misses.steps > 0 ? kExtraViews : 0);
  // A view that missed the target does not count towards the budget. Repeated misses may mean that
  // its camera has moved, which takes kMinReferenceViews others to check.
  int required_count = count;
  int reliable_count = 0;
  for (const int view : RankSkippedViews(target, context, schedule, target.motion->GetPosition(),
                                         2 * count + kMinReferenceViews)) {
    const int64_t miss_count = target.views[view].misses.steps;
    if (reliable_count >= required_count) break;
    if (miss_count > 0 && reliable_count >= count) continue;
    ScheduleView(view, schedule);
    if (miss_count == 0 || target.misses.steps > 0) ++reliable_count;
    if (miss_count >= kMissesToSuspectFault)
      required_count = std::max(required_count, kMinReferenceViews);
  }
  return schedule;
}

std::vector<SearchQuery> ScheduleExtraViews(const Target& target, const StepContext& context,
                                            const AssociationResult& association,
                                            ViewSchedule& schedule) {
  if (schedule.skipped.none()) return {};
  const auto& consensus = association.consensus;
  // After an occlusion in all views, the skipped ones probably see the target again too.
  const bool is_redetected = consensus && target.misses.steps > 0;
  if (!is_redetected && consensus && consensus->log_odds >= kConfidentConsensusLogOdds) return {};
  const PointEstimate position = consensus ? consensus->position : target.motion->GetPosition();
  const int count = is_redetected ? kViewsOnRedetection : kExtraViews;
  std::vector<SearchQuery> queries;
  for (const int view : RankSkippedViews(target, context, schedule, position, count)) {
    ScheduleView(view, schedule);
    const Box box = *PredictBox(target, context, view, position.point);
    queries.push_back(context.MakeQuery(view, *ClipPredictedBox(box, context.GetBounds(view)),
                                        &target.views[view].memory));
  }
  return queries;
}

std::vector<int> ScheduleAcquisitionViews(Target& target, const StepContext& context) {
  const bool has_budget = context.views_per_step > 0 && target.motion;
  std::vector<int> views;
  for (int view = 0; view < context.view_count(); ++view) {
    const CameraInput& input = context.views[view];
    const ViewTrack& track = target.views[view];
    if (input.frame == nullptr || !input.camera->calibration || track.HasTemplate()) continue;
    if (!has_budget || ClipPredictedBox(track.box, context.GetBounds(view))) views.push_back(view);
  }
  if (!has_budget) return views;
  std::ranges::stable_sort(views, std::greater(),
                           [&](int view) { return target.views[view].steps_since_inference; });
  views.resize(std::min<size_t>(views.size(), context.views_per_step + kSpareViews));
  for (const int view : views) target.views[view].steps_since_inference = 0;
  std::ranges::sort(views);
  return views;
}

std::bitset<kMaxCameras> PredictUnscheduledViews(const Target& target, const StepContext& context,
                                                 const ViewSchedule& schedule) {
  std::bitset<kMaxCameras> unscheduled;
  if (context.views_per_step == 0 || !target.motion || target.misses.steps > 0) return unscheduled;
  const auto [point, covariance] = target.motion->GetPosition();
  std::vector<ViewCandidate> candidates;
  for (int view = 0; view < context.view_count(); ++view) {
    if (!CanSkipView(target, context, schedule, view)) continue;
    const auto candidate = MakeViewCandidate(view, context.views[view], target.views[view], point);
    if (!candidate) continue;  // The target may be about to enter this view.
    unscheduled[view] = true;
    candidates.push_back(*candidate);
  }
  const int required_count = 2 * context.views_per_step + kSpareViews;
  int reliable_count = 0;
  for (const int view :
       SelectByInformationGain(std::move(candidates), covariance, 2 * required_count)) {
    if (reliable_count == required_count) break;
    unscheduled[view] = false;
    if (target.views[view].misses.steps == 0) ++reliable_count;
  }
  return unscheduled;
}

std::vector<int> SelectByInformationGain(std::vector<ViewCandidate> candidates,
                                         Eigen::Matrix3d covariance, int count) {
  const auto compute_reduction = [&](const ViewCandidate& candidate) -> Eigen::Matrix3d {
    return Eigen::Matrix3d::Identity() + covariance * candidate.information;
  };
  const auto compute_utility = [&](const ViewCandidate& candidate) {
    const double gain = std::log(std::max(compute_reduction(candidate).determinant(), 1.0)) / 2;
    return candidate.detection_probability * (kMinInformationGain + gain) *
           static_cast<double>(1 + candidate.steps_since_inference);
  };
  std::vector<int> views;
  std::vector<double> utilities;
  while (std::ssize(views) < count && !candidates.empty()) {
    utilities.resize(candidates.size());
    std::ranges::transform(candidates, utilities.begin(), compute_utility);
    const auto best =
        candidates.begin() + (std::ranges::max_element(utilities) - utilities.begin());
    views.push_back(best->view);
    covariance = compute_reduction(*best).inverse() * covariance;
    candidates.erase(best);
  }
  return views;
}

}  // namespace epipole
