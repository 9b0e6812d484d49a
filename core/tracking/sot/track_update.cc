#include "core/tracking/sot/track_update.h"

#include <algorithm>
#include <deque>
#include <opencv2/imgproc.hpp>

namespace epipole {
namespace {

constexpr double kMarginFraction = 0.9;
constexpr double kAsymmetryFraction = 0.7;
constexpr double kMaxMargin = 0.35;
constexpr double kMinInitIoU = 0.2;
constexpr double kVelocityRate = 0.4;
constexpr double kVelocityDecayPerMiss = 0.8;
constexpr double kMeanExtentRate = 0.04;
// A box that shrinks in the world is more often partly occluded than really smaller.
constexpr double kShrinkCorrection = 0.4;
constexpr double kOffsetRate = 0.25;
// Keeping only a fraction of an offset prevents joint drift of the position and the offsets.
constexpr double kOffsetFraction = 0.6;
constexpr double kMaxOffset = 0.5;
constexpr double kExtentDecayRate = 0.3;

constexpr double kMinMemoryLogOdds = 2;
constexpr double kMaxNeighbourIoU = 0.3;
constexpr int kConfirmationSteps = 30;
constexpr int64_t kMaxTentativeMisses = 6;
constexpr double kInitialSigma = 0.15;  // In box sizes.

constexpr double kMaxRestoredSide = 768;

Eigen::Vector2d MeasureOffset(const ViewTrack& track, const PredictedMeasurement& predicted) {
  const Eigen::Vector2d offset =
      track.box.Centre() - predicted.projection.pixel - predicted.skew_displacement_px;
  return (kOffsetFraction * offset.cwiseQuotient(track.box.size))
      .cwiseMax(-kMaxOffset)
      .cwiseMin(kMaxOffset);
}

void UpdateImageTrack(ViewTrack& track, const Box& box, double step_s) {
  if (track.misses.steps == 0 && !track.box.IsEmpty()) {
    track.velocity_px_s += kVelocityRate * (box.Centre() - track.box.Centre()) / step_s;
  }
  track.box = box;
  track.misses = {};
}

// The mean extent and the offset change only if `confirmed` by other views.
void UpdateExtentAndOffset(ViewTrack& track, const PredictedMeasurement& predicted,
                           bool confirmed) {
  track.extent_m = track.box.size / predicted.projection.pixels_per_metre;
  track.extent_m += kShrinkCorrection * (track.mean_extent_m - track.extent_m).cwiseMax(0);
  if (!confirmed) return;
  track.mean_extent_m += kMeanExtentRate * (track.extent_m - track.mean_extent_m);
  track.offset += kOffsetRate * (MeasureOffset(track, predicted) - track.offset);
}

void InitialiseExtentAndOffset(ViewTrack& track, const PredictedMeasurement& predicted) {
  track.extent_m = track.mean_extent_m = track.box.size / predicted.projection.pixels_per_metre;
  track.offset = MeasureOffset(track, predicted);
}

TemplateImage MakeTemplateImage(const SearchQuery& query) {
  const std::string& pixels = query.result.pixels;
  return {static_cast<int>(std::lround(std::sqrt(pixels.size() / 3))),
          std::make_shared<std::string>(pixels), query.search_region.size,
          query.ToNormalisedBox(*query.prompt)};
}

// Initialises `track` from `box` and the query that had it as its prompt. Returns the candidate to
// encode as the memory, which is the box itself if no candidate overlaps it enough.
const models::Candidate& InitialiseViewTrack(ViewTrack& track, const SearchQuery& query,
                                             const Box& box) {
  const auto overlap = [&](const models::Candidate& candidate) {
    return ComputeIoU(query.ToImageBox(candidate.box), *query.prompt);
  };
  // With a prompt, the last candidate is the prompt itself.
  const auto& candidates = query.result.candidates;
  const models::Candidate& chosen = *std::ranges::max_element(candidates, {}, [&](const auto& c) {
    return &c == &candidates.back()   ? 0
           : overlap(c) < kMinInitIoU ? -1
                                      : overlap(c) + c.predicted_iou;
  });

  const Box mask_box = query.ToImageBox(chosen.box);
  track = {.memory = std::move(track.memory),
           .template_image = MakeTemplateImage(query),
           .reference_descriptor = chosen.descriptor,
           .box = box,
           .extent_m = track.extent_m,
           .mean_extent_m = track.mean_extent_m};
  track.recent_descriptor = track.reference_descriptor;
  track.margins << (mask_box.top_left - query.prompt->top_left).cwiseQuotient(mask_box.size),
      (query.prompt->BottomRight() - mask_box.BottomRight()).cwiseQuotient(mask_box.size);
  // Asymmetric margins are more likely an annotation error than a convention.
  const Eigen::Vector4d symmetric =
      (track.margins.head<2>() + track.margins.tail<2>()).replicate<2, 1>() / 2;
  track.margins = symmetric + kAsymmetryFraction * (track.margins - symmetric);
  track.margins = (kMarginFraction * track.margins).cwiseMax(-kMaxMargin).cwiseMin(kMaxMargin);
  return chosen;
}

MemoryUpdates InitialiseTemplates(const StepContext& context, const InitBoxes& init_boxes,
                                  std::span<const SearchQuery> queries, Target& target) {
  MemoryUpdates updates;
  for (const SearchQuery& query : queries) {
    if (!query.prompt) continue;
    ViewTrack& track = target.views[query.view];
    const models::Candidate& chosen = InitialiseViewTrack(track, query, *init_boxes[query.view]);
    updates.push_back({&query.result, chosen.mask, &track.memory, /*is_reference=*/true});
    if (!context.UsesWorldTrack(target, query.view)) continue;
    const auto predicted =
        PredictMeasurement(context.views[query.view], track, target.motion->GetPosition().point,
                           target.motion->GetVelocity());
    if (predicted) InitialiseExtentAndOffset(track, *predicted);
  }
  return updates;
}

// A view that is skipped for the first time still counts as agreeing.
int CountAgreeingViews(const Target& target, const ViewSchedule& schedule,
                       const Consensus& consensus) {
  int count = 0;
  for (size_t view = 0; view < target.views.size(); ++view) {
    const ViewTrack& track = target.views[view];
    const bool is_recent = track.steps_since_inference == 0 && track.misses.steps == 0;
    count += consensus.associations[view] || (schedule.skipped[view] && is_recent) ? 1 : 0;
  }
  return count;
}

// `is_confirmed` is whether at least two views agree on the position.
void UpdateViewTrack(const StepContext& context, const ViewSchedule& schedule, int view,
                     const std::optional<Association>& association, bool is_confirmed,
                     Target& target) {
  ViewTrack& track = target.views[view];
  const bool is_waiting =
      context.views_per_step > 0 && (!schedule.scheduled[view] || !track.HasTemplate());
  track.steps_since_inference =
      is_waiting ? std::min(track.steps_since_inference + 1, kMaxCount) : 0;
  if (association) {
    UpdateImageTrack(track, association->amodal.box, context.step_s);
    track.score = Sigmoid(association->log_odds);
    if (is_confirmed && track.confirmation_steps_left > 0) --track.confirmation_steps_left;
  } else if (schedule.scheduled[view]) {
    track.misses.RecordMiss(context.step_s);
  }
  if (!context.UsesWorldTrack(target, view)) return;

  const Eigen::Vector3d point = target.motion->GetPosition().point;
  if (!association) {
    // The last box was probably partly occluded, so the extent decays to its mean.
    if (!schedule.skipped[view] || track.misses.steps > 0) {
      track.extent_m += kExtentDecayRate * (track.mean_extent_m - track.extent_m);
    }
    track.box = PredictBox(target, context, view, point).value_or(Box());
  } else if (const auto predicted = PredictMeasurement(context.views[view], track, point,
                                                       target.motion->GetVelocity())) {
    UpdateExtentAndOffset(track, *predicted, is_confirmed);
  }
}

// A tentative view that misses while another view has the target acquired the wrong object.
void DeleteFailedViewTracks(const StepContext& context, Target& target) {
  int template_count = 0;
  bool deleted = false;
  for (int view = 0; view < context.view_count(); ++view) {
    ViewTrack& track = target.views[view];
    if (track.confirmation_steps_left > 0 && track.misses.steps >= kMaxTentativeMisses) {
      track = {.box = track.box, .extent_m = track.extent_m, .mean_extent_m = track.mean_extent_m};
      deleted = true;
    }
    template_count += context.UsesWorldTrack(target, view) && track.HasTemplate() ? 1 : 0;
  }
  if (deleted && template_count < 2) target.motion.reset();
}

// Triangulates the observed views to initialise the motion or, without consensus, to correct it.
void TriangulateMotion(const StepContext& context, const ViewSchedule& schedule,
                       const AssociationResult& association, Target& target) {
  if (target.motion && context.consensus) return;
  const std::vector<int> sources = FindSourceViews(context, schedule, association);
  std::vector<Observation> observations;
  for (const int view : sources) {
    const Box& box = target.views[view].box;
    observations.push_back({&*context.views[view].camera->calibration, box.Centre(),
                            kInitialSigma * (box.size.array() + box.SqrtArea())});
  }
  const auto triangulation = Triangulate(observations);
  if (!triangulation) return;
  const Eigen::Vector3d& point = triangulation->estimate.point;
  if (target.motion) {
    const auto position = RefinePoint(observations, point, target.motion->GetPosition());
    if (position) target.motion->Correct(*position, context.step_s);
    return;
  }

  Eigen::Vector2d mean_extent_m = Eigen::Vector2d::Zero();
  for (const int inlier : triangulation->inliers) {
    const auto projection = observations[inlier].camera->ProjectWithJacobian(point);
    if (!projection) return;
    mean_extent_m += target.views[sources[inlier]].box.size / projection->pixels_per_metre /
                     triangulation->inliers.size();
  }
  target.motion = ConstantVelocityFilter::Create({point, triangulation->estimate.covariance / 9},
                                                 std::sqrt(mean_extent_m.prod()), context.step_s);
  for (int view = 0; view < context.view_count(); ++view) {
    ViewTrack& track = target.views[view];
    track.extent_m = track.mean_extent_m = mean_extent_m;
    track.offset.setZero();
    const auto predicted =
        PredictMeasurement(context.views[view], track, point, Eigen::Vector3d::Zero());
    if (predicted && IsObserved(schedule, association, view)) {
      InitialiseExtentAndOffset(track, *predicted);
    } else if (predicted && !track.HasTemplate()) {
      track.box = predicted->box;
    }
  }
}

// Resizes the square template back to the size and aspect ratio of its region.
Frame RestoreFrame(const TemplateImage& template_image) {
  const double scale = std::min(1.0, kMaxRestoredSide / template_image.region_size_px.maxCoeff());
  const Eigen::Vector2i size =
      (scale * template_image.region_size_px).array().round().max(1).cast<int>();
  const cv::Mat square(template_image.side, template_image.side, CV_8UC3,
                       const_cast<char*>(template_image.rgb->data()));
  cv::Mat pixels;
  cv::resize(square, pixels, {size.x(), size.y()}, 0, 0, cv::INTER_CUBIC);
  return {Image(pixels, PixelFormat::kRgb)};
}

}  // namespace

void PredictTarget(const StepContext& context, const InitBoxes& init_boxes, Target& target) {
  if (target.motion) target.motion->Predict(context.step_s);
  for (int view = 0; view < context.view_count(); ++view) {
    ViewTrack& track = target.views[view];
    if (context.UsesWorldTrack(target, view)) {
      track.box =
          PredictBox(target, context, view, target.motion->GetPosition().point).value_or(Box());
    } else if (track.HasTemplate()) {
      if (track.misses.steps > 0) track.velocity_px_s *= kVelocityDecayPerMiss;
      track.box.top_left += track.velocity_px_s * context.step_s;
      track.box = ClampCentreToImage(track.box, context.GetBounds(view));
    }
  }
  ResetInvalidState(target);

  bool is_wrong_object = false;
  for (int view = 0; view < context.view_count(); ++view) {
    is_wrong_object |= init_boxes[view] && context.UsesWorldTrack(target, view) &&
                       ComputeIoU(*init_boxes[view], target.views[view].box) < 0.1;
  }
  if (!is_wrong_object) return;
  for (int view = 0; view < context.view_count(); ++view) {
    if (context.UsesWorldTrack(target, view)) target.views[view] = {};
  }
  target.motion.reset();
}

MemoryUpdates UpdateTrack(const StepContext& context, const ViewSchedule& schedule,
                          std::span<const SearchQuery> queries,
                          const AssociationResult& association, Target& target) {
  const auto& consensus = association.consensus;
  const bool is_confirmed = consensus && CountAgreeingViews(target, schedule, *consensus) > 1;
  if (consensus) {
    target.motion = consensus->prior;
    target.motion->Correct(consensus->position, context.step_s);
  } else if (target.motion) {
    target.motion->Coast(context.step_s);
  }

  auto updates = InitialiseTemplates(context, schedule.init_boxes, queries, target);
  bool is_observed = false;
  for (int view = 0; view < context.view_count(); ++view) {
    is_observed |= IsObserved(schedule, association, view);
    if (schedule.init_boxes[view]) continue;
    UpdateViewTrack(context, schedule, view, association.associations[view], is_confirmed, target);
  }
  if (is_observed) {
    target.misses = {};
    DeleteFailedViewTracks(context, target);
  } else {
    target.misses.RecordMiss(context.step_s);
  }
  ResetInvalidState(target);
  TriangulateMotion(context, schedule, association, target);
  return updates;
}

MemoryUpdates UpdateAppearance(const AssociationResult& association,
                               std::span<const std::vector<Box>> occupied, Target& target) {
  MemoryUpdates updates;
  for (const auto& associated : association.associations) {
    if (!associated || associated->amodal.log_odds < kMinMemoryLogOdds) continue;
    const Measurement& measurement = *associated->measurement;
    const auto overlaps = [&](const Box& other) {
      return ComputeIoU(other, measurement.box) > kMaxNeighbourIoU;
    };
    if (std::ranges::any_of(occupied[measurement.view()], overlaps)) continue;
    ViewTrack& track = target.views[measurement.view()];
    UpdateDescriptor(measurement.candidate->descriptor, track.recent_descriptor);
    if (measurement.query->is_wide) continue;
    updates.push_back(
        {&measurement.query->result, TrimMask(measurement, associated->amodal.box), &track.memory});
  }
  return updates;
}

MemoryUpdates InitialiseAcquiredViews(const StepContext& context, const ViewSchedule& schedule,
                                      std::span<const SearchQuery> prompts,
                                      const AssociationResult& association, Target& target) {
  auto updates = InitialiseTemplates(context, schedule.init_boxes, prompts, target);
  for (const SearchQuery& prompt : prompts)
    target.views[prompt.view].confirmation_steps_left = kConfirmationSteps;
  if (!prompts.empty()) TriangulateMotion(context, schedule, association, target);
  return updates;
}

void ReencodeTemplates(const models::ObjectModel& model, Target& target) {
  std::deque<Frame> frames;
  std::deque<SearchQuery> queries;
  std::vector<SearchQuery*> pointers;
  for (int view = 0; view < std::ssize(target.views); ++view) {
    ViewTrack& track = target.views[view];
    const bool had_template = track.HasTemplate();
    track.memory = {};
    track.recent_descriptor = track.reference_descriptor = {};
    if (!had_template) continue;
    const TemplateImage& template_image = track.template_image;
    const Frame& frame = frames.emplace_back(RestoreFrame(template_image));
    SearchQuery& query = queries.emplace_back(SearchQuery{
        .view = view, .frame = &frame, .bounds = frame.Extent(), .search_region = frame.Extent()});
    query.prompt = query.predicted_box = query.ToImageBox(template_image.target_box);
    pointers.push_back(&query);
  }
  if (queries.empty()) return;
  RunInference(model, pointers);

  MemoryUpdates updates;
  for (SearchQuery& query : queries) {
    ViewTrack initialised;
    ViewTrack& track = target.views[query.view];
    updates.push_back({&query.result,
                       InitialiseViewTrack(initialised, query, query.predicted_box).mask,
                       &track.memory, /*is_reference=*/true});
    track.recent_descriptor = track.reference_descriptor = initialised.reference_descriptor;
    track.margins = initialised.margins;
  }
  models::UpdateMemories(model, std::move(updates));
  ResetInvalidState(target);
}

}  // namespace epipole
