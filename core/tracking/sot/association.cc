#include "core/tracking/sot/association.h"

#include <Eigen/LU>
#include <algorithm>

namespace epipole {
namespace {

constexpr double kPositionLogOdds = 2;  // At zero innovation.
constexpr double kManoeuvreCost = 3;
constexpr double kUncertaintyCost = 0.5;  // Per factor of e in the prior's spread.
constexpr double kTentativeScale = 0.6;
constexpr double kApparentSizeSigma = 0.3;
constexpr size_t kMaxSeeds = 10;

constexpr double kImagePositionLogOdds = 3;
constexpr double kImageDisplacementSigma = 0.16;  // In search region sizes per step.
constexpr double kImageDisplacementCost = 1.5;
constexpr double kImageUncertaintyCost = 1.5;

constexpr double kSameObjectIoU = 0.55;
constexpr double kSameMaskOverlapRatio = 0.75;
// Targets of clearly different sizes may overlap, as a face and a person do.
constexpr double kSameSizeRatio = 1.4;

class HypothesisSearch {
 public:
  HypothesisSearch(const Target& target, std::span<const CameraInput> views,
                   std::span<const Measurement> measurements)
      : target_(target), views_(views) {
    for (const Measurement& measurement : measurements) {
      if (!measurement.assigned_elsewhere && views[measurement.view()].camera->calibration)
        available_.push_back(&measurement);
    }
    std::ranges::stable_sort(available_, std::greater(), &Measurement::appearance_log_odds);
    for (const ViewTrack& track : target.views) {
      max_extent_m_ = max_extent_m_.cwiseMax(track.mean_extent_m);
    }
  }

  // The most likely measurements, after non-maximum suppression in each view.
  std::vector<const Measurement*> SelectSeeds() const {
    std::vector<const Measurement*> seeds;
    for (const Measurement* measurement : available_) {
      const auto is_duplicate = [&](const Measurement* seed) {
        return seed->view() == measurement->view() && ComputeIoU(seed->box, measurement->box) > 0.7;
      };
      if (seeds.size() < kMaxSeeds && std::ranges::none_of(seeds, is_duplicate))
        seeds.push_back(measurement);
    }
    return seeds;
  }

  // Assumes that `seed` is the target, and adds the consistent measurements of the other views.
  std::optional<Consensus> ExpandHypothesis(const Measurement& seed,
                                            const ConstantVelocityFilter& prior) const {
    const auto initial_point = ComputeInitialPoint(seed, prior);
    const auto expected = initial_point ? PredictInView(seed.view(), *initial_point) : std::nullopt;
    if (!expected) return std::nullopt;
    Consensus consensus{Associations(views_.size()), prior, {*initial_point}};
    consensus.associations[seed.view()] = {&seed, FitAmodalBox(seed, *expected)};
    if (!RefinePosition(consensus)) return std::nullopt;
    // One ray does not constrain depth, so the best second view is added before the rest are gated.
    Associations second_views = SelectAssociations(consensus.position);
    second_views[seed.view()].reset();
    const auto get_log_odds = [](const auto& entry) { return entry ? entry->log_odds : 0; };
    const auto second_view = std::ranges::max_element(second_views, {}, get_log_odds);
    if (*second_view) {
      consensus.associations[second_view - second_views.begin()] = *second_view;
      if (!RefinePosition(consensus)) return std::nullopt;
    }
    consensus.associations = SelectAssociations(consensus.position);
    if (!RefinePosition(consensus)) return std::nullopt;
    consensus.associations =
        SelectAssociations({consensus.position.point, Eigen::Matrix3d::Zero()});
    if (!RefinePosition(consensus)) return std::nullopt;

    const PointEstimate predicted = prior.GetPosition();
    const Eigen::Vector3d displacement = consensus.position.point - predicted.point;
    const double spread =
        predicted.covariance.determinant() / consensus.position.covariance.determinant();
    consensus.motion_cost = displacement.dot(predicted.covariance.inverse() * displacement) / 2 +
                            kUncertaintyCost * std::log(spread) / 2;
    consensus.log_odds = -consensus.motion_cost;
    for (const auto& association : consensus.associations)
      consensus.log_odds += association ? association->log_odds : 0;
    return consensus;
  }

 private:
  std::optional<PredictedMeasurement> PredictInView(int view, const Eigen::Vector3d& point) const {
    return PredictMeasurement(views_[view], target_.views[view], point,
                              target_.motion->GetVelocity());
  }

  AmodalBox FitAmodalBox(const Measurement& measurement,
                         const PredictedMeasurement& expected) const {
    return EstimateAmodalBox(
        measurement, expected.box, max_extent_m_ * expected.projection.pixels_per_metre,
        views_[measurement.view()].camera->Bounds(), target_.views[measurement.view()].misses);
  }

  // The pixels per metre that a measurement's longer side implies, unless that side is truncated.
  std::optional<double> EstimateMagnification(const Measurement& measurement) const {
    const Eigen::Vector2d& extent = target_.views[measurement.view()].mean_extent_m;
    const int axis = extent.y() > extent.x() ? 1 : 0;
    if (measurement.truncated[axis][0] || measurement.truncated[axis][1]) return std::nullopt;
    return measurement.box.size[axis] / extent[axis];
  }

  // The prediction if it is near the seed, and otherwise a point on the seed's ray.
  std::optional<Eigen::Vector3d> ComputeInitialPoint(const Measurement& seed,
                                                     const ConstantVelocityFilter& prior) const {
    const Eigen::Vector3d predicted = prior.GetPosition().point;
    const auto expected = PredictInView(seed.view(), predicted);
    if (expected && ComputeIoU(expected->box, seed.box) > 0) return predicted;
    const Calibration& camera = *views_[seed.view()].camera->calibration;
    const auto ray = camera.BackProject(seed.box.Centre());
    if (!ray) return std::nullopt;
    const auto magnification = EstimateMagnification(seed);
    const auto unit_projection = camera.ProjectWithJacobian(camera.Position() + *ray);
    return camera.Position() + *ray * (magnification && unit_projection
                                           ? unit_projection->pixels_per_metre / *magnification
                                           : (predicted - camera.Position()).norm());
  }

  // Each view's best measurement of a target at `position`.
  Associations SelectAssociations(const PointEstimate& position) const {
    std::vector<std::optional<PredictedMeasurement>> predictions(views_.size());
    Associations associations(views_.size());
    for (const Measurement* measurement : available_) {
      const int view = measurement->view();
      const double scale = target_.views[view].confirmation_steps_left > 0 ? kTentativeScale : 1;
      const double best_log_odds = associations[view] ? associations[view]->log_odds : 0;
      // The other terms are costs.
      if (scale * (measurement->appearance_log_odds + kPositionLogOdds) <= best_log_odds) continue;
      auto& expected = predictions[view];
      if (!expected) expected = PredictInView(view, position.point);
      if (!expected) continue;
      const AmodalBox amodal = FitAmodalBox(*measurement, *expected);
      const auto& jacobian = expected->projection.jacobian;
      const Eigen::Matrix2d innovation_covariance =
          jacobian * position.covariance * jacobian.transpose() +
          Eigen::Matrix2d(amodal.sigma.cwiseAbs2().asDiagonal());
      const Eigen::Vector2d innovation = amodal.box.Centre() - expected->box.Centre();
      const double log_odds =
          scale * (amodal.log_odds + kPositionLogOdds -
                   innovation.dot(innovation_covariance.inverse() * innovation) / 2);
      if (log_odds > best_log_odds) associations[view] = {measurement, amodal, log_odds};
    }
    return associations;
  }

  // Fits the position to the associations. False if there are none, or they determine no point.
  bool RefinePosition(Consensus& consensus) const {
    std::vector<Observation> observations;
    const Measurement* last = nullptr;
    for (const auto& association : consensus.associations) {
      if (!association) continue;
      last = association->measurement;
      const auto expected = PredictInView(last->view(), consensus.position.point);
      if (!expected) return false;
      const Eigen::Vector2d centre_offset = expected->box.Centre() - expected->projection.pixel;
      observations.push_back({&*views_[last->view()].camera->calibration,
                              association->amodal.box.Centre() - centre_offset,
                              association->amodal.sigma});
    }
    if (last == nullptr) return false;
    if (const auto magnification = EstimateMagnification(*last);
        magnification && observations.size() == 1) {
      observations[0].magnification = {*magnification, kApparentSizeSigma};
    }
    const auto position =
        RefinePoint(observations, consensus.position.point, consensus.prior.GetPosition());
    if (position) consensus.position = *position;
    return position.has_value();
  }

  const Target& target_;
  std::span<const CameraInput> views_;
  std::vector<const Measurement*> available_;  // Most likely first.
  // A rotating target may have, in any view, the largest extent that it has in any other.
  Eigen::Vector2d max_extent_m_ = Eigen::Vector2d::Zero();
};

std::optional<Consensus> AssociateMultiView(const Target& target, const StepContext& context,
                                            std::span<const Measurement> measurements) {
  const HypothesisSearch search(target, context.views, measurements);
  const std::pair<ConstantVelocityFilter, double> priors[] = {
      {*target.motion, 0}, {target.motion->WithManoeuvreNoise(context.step_s), kManoeuvreCost}};
  std::optional<Consensus> best;
  for (const Measurement* seed : search.SelectSeeds()) {
    // A different consensus has a measurement that the best lacks, and that one is also a seed.
    if (best && best->associations[seed->view()] &&
        best->associations[seed->view()]->measurement == seed)
      continue;
    for (const auto& [prior, cost] : priors) {
      auto consensus = search.ExpandHypothesis(*seed, prior);
      if (!consensus) continue;
      consensus->motion_cost += cost;
      consensus->log_odds -= cost;
      if (consensus->log_odds > (best ? best->log_odds : 0)) best = std::move(consensus);
    }
  }
  return best;
}

std::optional<Association> AssociateSingleView(const ViewTrack& track, int view, const Box& bounds,
                                               std::span<const Measurement> measurements) {
  const double spread = std::min(std::sqrt(1 + static_cast<double>(track.misses.steps)), 6.0);
  std::optional<Association> best;
  for (const Measurement& measurement : measurements) {
    if (measurement.assigned_elsewhere || measurement.view() != view) continue;
    const AmodalBox amodal = EstimateAmodalBox(
        measurement, track.box, Eigen::Vector2d::Constant(INFINITY), bounds, track.misses);
    const double displacement =
        (amodal.box.Centre() - track.box.Centre()).norm() /
        (kImageDisplacementSigma * spread * ComputeMinSearchRegion(track.box).SqrtArea());
    const double log_odds =
        amodal.log_odds + kImagePositionLogOdds -
        std::min(kImageDisplacementCost * std::log1p(displacement * displacement), 3.0) -
        kImageUncertaintyCost * std::log(spread);
    if (log_odds > (best ? best->log_odds : 0)) best = {&measurement, amodal, log_odds};
  }
  return best;
}

// A target's box in one view, and its priority in a conflict with another target.
struct AssociationCandidate {
  Box box;
  const Measurement* measurement;  // Null for an initial box.
  double expected_side;            // Of the amodal box, in pixels.
  double priority = 0;
};

bool AreInConflict(const AssociationCandidate& a, const AssociationCandidate& b) {
  const double overlap = ComputeIoU(a.box, b.box);
  if (overlap > kSameObjectIoU) return true;
  const auto [smaller, larger] = std::minmax(a.expected_side, b.expected_side);
  return overlap > 0 && a.measurement != nullptr && b.measurement != nullptr &&
         larger < kSameSizeRatio * smaller &&
         std::max(ComputeMaskOverlapRatio(*a.measurement, *b.measurement),
                  ComputeMaskOverlapRatio(*b.measurement, *a.measurement)) > kSameMaskOverlapRatio;
}

// Returns whether any target released a measurement. Each release removes one, so repeated calls
// terminate.
bool ResolveViewConflicts(std::span<const AssociationProblem> problems, const StepContext& context,
                          int view, std::span<AssociationResult> results) {
  const auto get_candidate = [&](size_t i) -> std::optional<AssociationCandidate> {
    const auto& [target, init_boxes, measurements] = problems[i];
    if (const auto& box = init_boxes[view]) return {{*box, nullptr, box->SqrtArea(), INFINITY}};
    const auto& association = results[i].associations[view];
    if (!association) return std::nullopt;
    const double cost =
        context.UsesWorldTrack(target, view) ? results[i].consensus->motion_cost : 0;
    return {{association->measurement->box, association->measurement,
             target.views[view].box.SqrtArea(), association->log_odds - cost}};
  };
  bool changed = false;
  for (size_t a = 0; a < problems.size(); ++a) {
    for (size_t b = a + 1; b < problems.size(); ++b) {
      const auto first = get_candidate(a);
      const auto second = get_candidate(b);
      if (!first || !second || !AreInConflict(*first, *second)) continue;
      const bool first_wins = first->priority >= second->priority;
      if (std::isinf((first_wins ? second : first)->priority)) continue;  // Two initial boxes.
      const size_t loser = first_wins ? b : a;
      const auto& [target, init_boxes, measurements] = problems[loser];
      const double side = target.views[view].box.SqrtArea();
      for (Measurement& measurement : measurements) {
        measurement.assigned_elsewhere |=
            measurement.view() == view &&
            AreInConflict({measurement.box, &measurement, side}, first_wins ? *first : *second);
      }
      results[loser] = AssociateMeasurements(target, context, measurements);
      changed = true;
    }
  }
  return changed;
}

}  // namespace

AssociationResult AssociateMeasurements(const Target& target, const StepContext& context,
                                        std::span<const Measurement> measurements) {
  AssociationResult result{Associations(context.views.size())};
  if (context.consensus && target.motion) {
    result.consensus = AssociateMultiView(target, context, measurements);
  }
  for (int view = 0; view < context.view_count(); ++view) {
    if (!context.UsesWorldTrack(target, view)) {
      result.associations[view] =
          AssociateSingleView(target.views[view], view, context.GetBounds(view), measurements);
    } else if (result.consensus) {
      result.associations[view] = result.consensus->associations[view];
    }
  }
  return result;
}

std::vector<AssociationResult> AssociateAllTargets(std::span<const AssociationProblem> problems,
                                                   const StepContext& context) {
  std::vector<AssociationResult> results;
  for (const AssociationProblem& problem : problems) {
    results.push_back(AssociateMeasurements(problem.target, context, problem.measurements));
  }
  for (bool changed = true; changed;) {
    changed = false;
    for (int view = 0; view < context.view_count(); ++view) {
      changed |= ResolveViewConflicts(problems, context, view, results);
    }
  }
  return results;
}

std::vector<int> FindSourceViews(const StepContext& context, const ViewSchedule& schedule,
                                 const AssociationResult& association) {
  std::vector<int> views;
  for (int view = 0; view < context.view_count(); ++view) {
    if (IsObserved(schedule, association, view) && context.views[view].camera->calibration)
      views.push_back(view);
  }
  return views;
}

}  // namespace epipole
