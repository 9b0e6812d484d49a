#include "core/tracking/sot/search_planner.h"

#include <algorithm>

namespace epipole {
namespace {

constexpr int64_t kAttemptsAtLastPosition = 3;
constexpr size_t kNearTiles = 5;
constexpr double kScanZoomOut = 1.3;
constexpr double kTileStride = 0.75;  // In region sizes; one tile contains all of a target.
constexpr double kSearchSigmas = 2;
constexpr double kMaxSamplesPerSide = 4;

constexpr size_t kMaxRefinementQueries = 4;
constexpr int kMinTemplateViews = 2;
constexpr int64_t kCrossViewIntervalSteps = 3;
constexpr int64_t kCheckIntervalSteps = 8;
constexpr int64_t kReadmissionIntervalSteps = 3;
constexpr double kOffsetSearchZoomOut = 1.5;  // The offset changes from step to step.

// The wide search region for a target last known at `box`. Successive values of `attempt` cover the
// full image, and revisit the neighbourhood of `box` most often.
Box SelectScanRegion(const Box& box, const StepContext& context, int view, int64_t attempt) {
  const Eigen::Vector2d size = ComputeWideRegionSize(context.spec, box);
  if (attempt < kAttemptsAtLastPosition) return Box::FromCentre(box.Centre(), size);

  const Box bounds = context.GetBounds(view);
  const Eigen::Vector2d tile = size * kScanZoomOut;
  const Eigen::Vector2d centre_range = (bounds.size - tile).cwiseMax(0);
  const Eigen::Array2i intervals =
      (centre_range.array() / tile.array() / kTileStride).ceil().cast<int>();
  std::vector<Box> tiles;
  for (int row = 0; row <= intervals.y(); ++row) {
    for (int column = 0; column <= intervals.x(); ++column) {
      const Eigen::Array2d fraction = Eigen::Array2d(column, row) / intervals.max(1).cast<double>();
      tiles.push_back(Box::FromCentre(
          (bounds.Centre() - centre_range / 2).array() + centre_range.array() * fraction, tile));
    }
  }
  std::ranges::stable_sort(tiles, {}, [&](const Box& candidate) {
    return (candidate.Centre() - box.Centre()).squaredNorm();
  });
  const size_t index = attempt / 2;
  return tiles[index % (attempt % 2 == 0 ? std::min(kNearTiles, tiles.size()) : tiles.size())];
}

// Moves `box` along the major axis of `covariance`, that of its centre, to a position that depends
// on `attempt`. Empty if one search region around `box` already covers the uncertainty.
std::optional<Box> SampleAlongMajorAxis(const Box& box, const Eigen::Matrix2d& covariance,
                                        int64_t attempt) {
  const double angle = std::atan2(2 * covariance(0, 1), covariance(0, 0) - covariance(1, 1)) / 2;
  const Eigen::Vector2d direction(std::cos(angle), std::sin(angle));
  const double stride =
      (ComputeMinSearchRegion(box).size - box.size).cwiseProduct(direction).norm();
  const double radius = kSearchSigmas * std::sqrt(direction.dot(covariance * direction));
  const auto samples_per_side =
      static_cast<int64_t>(std::min(radius / stride + 0.25, kMaxSamplesPerSide));
  if (samples_per_side < 1) return std::nullopt;
  const int64_t sample_index = (attempt / 2 % samples_per_side + 1) * (attempt % 2 == 0 ? 1 : -1);
  return Box{box.top_left + direction * stride * static_cast<double>(sample_index), box.size};
}

// Whether `view` is scheduled, and is tracked with its existing template.
bool IsSearchable(const Target& target, const ViewSchedule& schedule, int view) {
  return schedule.scheduled[view] && target.views[view].HasTemplate() && !schedule.init_boxes[view];
}

// For a view without a measurement: the projection of `consensus` if the primary region did not
// contain it, and otherwise a position along its uncertainty.
std::optional<Box> SelectConsensusBox(const Target& target, const StepContext& context,
                                      const Consensus& consensus, int view) {
  const ViewTrack& track = target.views[view];
  const auto predicted = PredictMeasurement(context.views[view], track, consensus.position.point,
                                            target.motion->GetVelocity());
  if (!predicted) return std::nullopt;
  if (track.box.IsEmpty() ||
      ComputeOverlapRatio(predicted->box, ComputeMinSearchRegion(track.box)) < 0.9) {
    return predicted->box;
  }
  const auto& jacobian = predicted->projection.jacobian;
  return SampleAlongMajorAxis(predicted->box,
                              jacobian * consensus.position.covariance * jacobian.transpose(),
                              track.misses.steps);
}

// A target that has rotated may match another view's template better than this view's own.
std::vector<SearchQuery> PlanCrossViewSearch(const Target& target, const StepContext& context,
                                             const ViewSchedule& schedule,
                                             const AssociationResult& association) {
  // Without an embedding, colours alone cannot verify the match.
  if (context.spec.embedding_size == 0 || !association.consensus) return {};
  std::vector<int> template_views;
  for (int view = 0; view < context.view_count(); ++view) {
    if (association.consensus->associations[view]) template_views.push_back(view);
  }
  if (std::ssize(template_views) < kMinTemplateViews) return {};
  std::vector<SearchQuery> queries;
  for (int view = 0; view < context.view_count(); ++view) {
    const int64_t miss_count = target.views[view].misses.steps;
    if (!IsSearchable(target, schedule, view) || association.associations[view] ||
        !context.UsesWorldTrack(target, view) || miss_count % kCrossViewIntervalSteps != 0) {
      continue;
    }
    const auto box = PredictBox(target, context, view, association.consensus->position.point);
    const auto clipped = box ? ClipPredictedBox(*box, context.GetBounds(view)) : std::nullopt;
    if (!clipped) continue;
    const int source = template_views[miss_count / kCrossViewIntervalSteps % template_views.size()];
    queries.push_back(context.MakeQuery(view, *clipped, &target.views[source].memory));
    queries.back().template_view = source;
  }
  return queries;
}

// The projection of the consensus with the camera's calibration, even if the camera is excluded.
// Empty if fewer than two views agree although the rig has them, or the box is outside the image.
std::optional<Box> ProjectConsensus(const Target& target, const StepContext& context,
                                    const AssociationResult& association, int view) {
  const auto& consensus = association.consensus;
  const int min_views =
      context.CountActiveCameras() == 2 && !context.health[view].IsExcluded() ? 1 : 2;
  if (!consensus || !target.motion || std::ranges::count_if(consensus->associations, [](auto& a) {
                                        return a.has_value();
                                      }) < min_views) {
    return std::nullopt;
  }
  CameraInput calibrated = context.views[view];
  calibrated.camera = &context.rig.cameras[view];
  const auto predicted = PredictMeasurement(
      calibrated, target.views[view], consensus->position.point, target.motion->GetVelocity());
  if (!predicted || !ClipPredictedBox(predicted->box, context.GetBounds(view))) return std::nullopt;
  return predicted->box;
}

// A camera that misses a target which two others see may have moved, and an excluded camera may
// have moved back. Each gets a query where the target would then appear.
std::vector<SearchQuery> PlanCalibrationCheck(const Target& target, const StepContext& context,
                                              const ViewSchedule& schedule,
                                              const AssociationResult& association) {
  std::vector<SearchQuery> queries;
  for (int view = 0; view < context.view_count(); ++view) {
    const ViewTrack& track = target.views[view];
    const CameraHealthState& health = context.health[view];
    if (!IsSearchable(target, schedule, view)) continue;
    if (!health.IsExcluded() && association.associations[view]) continue;
    const auto box = ProjectConsensus(target, context, association, view);
    if (!box) continue;
    const bool is_due = health.debounce.steps > 0 || track.misses.steps % kCheckIntervalSteps == 0;
    std::optional<Box> check_box;
    if (health.IsExcluded()) {
      if (health.debounce.steps > 0 || target.age_steps % kReadmissionIntervalSteps == 0)
        check_box = box;
    } else if (!health.search_offset_px.isZero()) {
      check_box = Box::FromCentre(box->Centre() + health.search_offset_px,
                                  kOffsetSearchZoomOut * box->size);
    } else if (is_due && !health.shift_px.isZero()) {
      check_box = Box{box->top_left + health.shift_px, box->size};
    } else if (track.misses.steps % kCheckIntervalSteps == kCheckIntervalSteps - 1) {
      const Box region =
          SelectScanRegion(*box, context, view, track.misses.steps / kCheckIntervalSteps);
      queries.push_back(context.MakeQuery(view, region, &track.memory, /*is_wide=*/true));
    }
    if (!check_box || ComputeOverlapRatio(*check_box, ComputeMinSearchRegion(track.box)) > 0.9)
      continue;
    if (const auto clipped = ClipPredictedBox(*check_box, context.GetBounds(view))) {
      queries.push_back(context.MakeQuery(view, *clipped, &track.memory));
    }
  }
  return queries;
}

// One wide query per step, round-robin over `views`, in which the target has no position estimate.
SearchQuery PlanScan(const Target& target, const StepContext& context, std::vector<int> views) {
  std::ranges::sort(views);
  const int view = views[target.age_steps % views.size()];
  const ViewTrack& track = target.views[view];
  const Box bounds = context.GetBounds(view);
  const Box last_box = track.box.IsEmpty() ? Box::FromCentre(bounds.Centre(), bounds.size / 8)
                                           : ClampCentreToImage(track.box, bounds);
  const MissCounter& misses = context.UsesWorldTrack(target, view) ? target.misses : track.misses;
  const Box region = SelectScanRegion(last_box, context, view, misses.steps / std::ssize(views));
  return context.MakeQuery(view, region, &track.memory, /*is_wide=*/true);
}

}  // namespace

SearchQuery MakePromptQuery(const StepContext& context, int view, const Box& box) {
  const Box inside = Intersect(box, context.GetBounds(view));
  const Box clipped = ClipPredictedBox(box, context.GetBounds(view)).value_or(inside);
  SearchQuery query = context.MakeQuery(view, context.spec.square_crops ? box : clipped, nullptr);
  query.prompt = inside;
  return query;
}

std::vector<SearchQuery> PlanPrimarySearch(const Target& target, const StepContext& context,
                                           const ViewSchedule& schedule, BoxClipper clip_box) {
  std::vector<SearchQuery> queries;
  for (int view = 0; view < context.view_count(); ++view) {
    if (const auto& box = schedule.init_boxes[view])
      queries.push_back(MakePromptQuery(context, view, *box));
    if (!IsSearchable(target, schedule, view)) continue;
    if (context.IsLost(target) && target.age_steps % context.view_count() != view) continue;
    const auto box = clip_box(target.views[view].box, context.GetBounds(view));
    if (!box) continue;
    queries.push_back(context.MakeQuery(view, *box, &target.views[view].memory));
    if (!context.voxel_grid) continue;
    queries.back().view_group = {&target,
                                 context.voxel_grid->GetVoxelCamera(*context.views[view].camera),
                                 context.return_bev_heatmap};
  }
  return queries;
}

std::vector<SearchQuery> PlanSecondarySearch(const Target& target, const StepContext& context,
                                             const ViewSchedule& schedule,
                                             const AssociationResult& association) {
  std::vector<SearchQuery> queries;
  std::vector<int> scan_views;
  for (int i = 0; i < context.view_count(); ++i) {
    const int view = static_cast<int>((i + target.age_steps) % context.view_count());
    if (!IsSearchable(target, schedule, view)) continue;
    std::optional<Box> box;
    if (const auto& associated = association.associations[view]) {
      if (associated->measurement->touches_region_border) box = associated->amodal.box;
    } else if (context.UsesWorldTrack(target, view) && association.consensus) {
      box = SelectConsensusBox(target, context, *association.consensus, view);
    } else {
      scan_views.push_back(view);
    }
    if (box) box = ClipPredictedBox(*box, context.GetBounds(view));
    if (box && queries.size() < kMaxRefinementQueries) {
      queries.push_back(context.MakeQuery(view, *box, &target.views[view].memory));
    }
  }
  queries.append_range(PlanCrossViewSearch(target, context, schedule, association));
  queries.append_range(PlanCalibrationCheck(target, context, schedule, association));
  if (!scan_views.empty()) queries.push_back(PlanScan(target, context, std::move(scan_views)));
  return queries;
}

std::vector<Box> PredictCalibrationCheckRegions(const Target& target, const StepContext& context,
                                                const AssociationResult& association, int view,
                                                int step_count) {
  const int64_t miss_count = target.views[view].misses.steps;
  const CameraHealthState& health = context.health[view];
  if (!target.views[view].HasTemplate() || (!health.IsExcluded() && miss_count == 0)) return {};
  const auto box = ProjectConsensus(target, context, association, view);
  if (!box) return {};
  const Eigen::Vector2d size = ComputeWideRegionSize(context.spec, *box);
  if (health.IsExcluded()) return {Box::FromCentre(box->Centre(), size)};
  std::vector<Box> regions = {Box::FromCentre(box->Centre() + health.shift_px, size),
                              Box::FromCentre(box->Centre() + health.search_offset_px, size)};
  if (miss_count % kCheckIntervalSteps + step_count >= kCheckIntervalSteps) {
    regions.push_back(SelectScanRegion(*box, context, view, miss_count / kCheckIntervalSteps));
  }
  return regions;
}

}  // namespace epipole
