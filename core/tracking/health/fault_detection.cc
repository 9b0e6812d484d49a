#include "core/tracking/health/fault_detection.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "core/tracking/health/signal_check.h"

namespace epipole {
namespace {

constexpr double kErrorTimeConstantSeconds = 2;
constexpr double kLagTimeConstantSeconds = 10;
constexpr double kMaxSmoothingRate = 0.1;
constexpr double kMinLagWeight = 0.2;
// Per second. A lag is unobservable with slower targets.
constexpr double kMinSpeedToErrorRatio = 8;

constexpr double kResidualSigmaFraction = 0.2;  // Of the box size.
constexpr double kShiftSigmaFraction = 0.04;    // A rotation shifts edges more than the centre.
constexpr double kMinMatchScore = 0.3;
constexpr double kMinMatchedFraction = 0.2;
constexpr double kShiftRate = 0.3;
constexpr double kMaxShiftFraction = 0.6;  // Of the image size.
constexpr size_t kMaxProposals = 64;

constexpr double kMaxStepDistance = 0.5;
constexpr int kMinActiveCameras = 2;

double ComputeSmoothingRate(double step_s, double time_constant_s) {
  return std::min(step_s / time_constant_s, kMaxSmoothingRate);
}

// How well one image shift explains a camera's residuals.
struct ShiftFit {
  double matches = 0;
  Eigen::Vector2d mean_residual_px = Eigen::Vector2d::Zero();  // Weighted by match.
  double sizes_per_second = 0;                                 // Weighted by match.
};

ShiftFit EvaluateShift(const Eigen::Vector2d& shift,
                       std::span<const LeaveOneOutResidual* const> residuals) {
  ShiftFit fit;
  for (const LeaveOneOutResidual* residual : residuals) {
    const double side = std::sqrt(residual->size_px.prod());
    const Eigen::Vector2d sigma = kResidualSigmaFraction * (residual->size_px.array() + side) / 2 +
                                  kShiftSigmaFraction * shift.norm();
    const auto distance = [&](const Eigen::Vector2d& residual_px) {
      return (residual_px - shift).cwiseQuotient(sigma).squaredNorm();
    };
    const Eigen::Vector2d& nearest =
        *std::ranges::min_element(residual->residuals_px, {}, distance);
    const double match = std::exp(-distance(nearest) / 2);
    fit.matches += match;
    fit.mean_residual_px += match * nearest;
    fit.sizes_per_second += match * residual->velocity_px_s.norm() / side;
  }
  fit.mean_residual_px /= std::max(fit.matches, 1e-9);
  fit.sizes_per_second /= std::max(fit.matches, 1e-9);
  return fit;
}

// The result is tested on later steps only, to avoid selection bias.
Eigen::Vector2d EstimateShift(std::span<const LeaveOneOutResidual* const> residuals,
                              const Box& bounds) {
  std::pair<double, Eigen::Vector2d> best(0, Eigen::Vector2d::Zero());
  size_t proposals = 0;
  for (const LeaveOneOutResidual* residual : residuals) {
    for (const Eigen::Vector2d& residual_px : residual->residuals_px) {
      if (residual_px.norm() > kMaxShiftFraction * bounds.SqrtArea()) continue;
      if (++proposals > kMaxProposals) return best.second;
      const double matches = EvaluateShift(residual_px, residuals).matches;
      if (matches > best.first) best = {matches, residual_px};
    }
  }
  return best.second;
}

void UpdateResidualStatistics(std::span<const LeaveOneOutResidual> residuals, double step_s,
                              CameraHealthState& health) {
  RunningMean<1> error;
  RunningMean<6> moments;
  int associated_count = 0;
  int lag_sample_count = 0;
  for (const LeaveOneOutResidual& residual : residuals) {
    if (!residual.is_associated) continue;
    const Eigen::Vector2d& residual_px = residual.residuals_px.front();
    const Eigen::Vector2d& velocity = residual.velocity_px_s;
    error.Add(Eigen::Vector<double, 1>(residual_px.norm()), 1.0 / ++associated_count);
    if (residual.reference_count < 2) continue;
    moments.Add({residual_px.x(), residual_px.y(), velocity.x(), velocity.y(),
                 residual_px.dot(velocity), velocity.squaredNorm()},
                1.0 / ++lag_sample_count);
  }
  if (associated_count > 0)
    health.error_px.Add(error.mean, ComputeSmoothingRate(step_s, kErrorTimeConstantSeconds));
  if (lag_sample_count > 0)
    health.moments.Add(moments.mean, ComputeSmoothingRate(step_s, kLagTimeConstantSeconds));
}

// Returns true if this step completes the debounce, so that the exclusion should be toggled.
bool UpdateDebounce(std::span<const LeaveOneOutResidual> all_residuals, const Box& bounds,
                    double step_s, CameraHealthState& health) {
  std::vector<const LeaveOneOutResidual*> residuals;
  bool is_ambiguous = true;
  for (const LeaveOneOutResidual& residual : all_residuals) {
    if (residual.reference_count < 2) continue;
    residuals.push_back(&residual);
    // With only three associated cameras any two agree, so the faulty one cannot be identified.
    is_ambiguous &= residual.is_associated && residual.reference_count < 3;
  }
  if (residuals.empty()) return false;
  const ShiftFit unshifted = EvaluateShift(Eigen::Vector2d::Zero(), residuals);
  const ShiftFit shifted = EvaluateShift(health.shift_px, residuals);
  const double min_matches =
      std::max(kMinMatchScore, kMinMatchedFraction * static_cast<double>(residuals.size()));
  const bool is_consistent =
      unshifted.matches >= min_matches && 1.5 * unshifted.matches >= shifted.matches;
  const bool is_shifted = shifted.matches >= min_matches && shifted.matches > 2 * unshifted.matches;
  if (is_shifted) health.shift_px += kShiftRate * (shifted.mean_residual_px - health.shift_px);
  if (health.IsExcluded() && (is_consistent || is_shifted)) {
    health.error_px.Add(
        Eigen::Vector<double, 1>((is_consistent ? unshifted : shifted).mean_residual_px.norm()),
        kMaxSmoothingRate);
  }

  DebounceCounter& debounce = health.debounce;
  if (health.IsExcluded() ? is_consistent : is_shifted && !is_ambiguous) {
    debounce.steps = std::min(debounce.steps + 1, kDebounceSteps);
    debounce.seconds = std::min(debounce.seconds + step_s, kDebounceSeconds);
    debounce.distance =
        std::min(debounce.distance + std::min(shifted.sizes_per_second * step_s, kMaxStepDistance),
                 kDebounceDistance);
    return debounce.steps == kDebounceSteps && debounce.seconds == kDebounceSeconds &&
           (health.IsExcluded() || debounce.distance == kDebounceDistance);
  }
  const double decay = (health.IsExcluded() ? is_shifted : is_consistent) ? 0.5 : 0.85;
  debounce = {static_cast<int>(decay * debounce.steps + 0.49), decay * debounce.seconds,
              decay * debounce.distance};
  const bool is_pending = shifted.matches >= min_matches || debounce.steps > kDebounceSteps / 2;
  if (is_consistent || is_shifted || (!health.IsExcluded() && is_pending)) return false;
  health.shift_px = EstimateShift(residuals, bounds);
  if (!health.IsExcluded()) debounce = {};
  return false;
}

// A lagging camera has residuals opposite to the target velocity and proportional to it.
std::optional<double> EstimateLag(const CameraHealthState& health) {
  const auto& mean = health.moments.mean;
  const double velocity_variance = mean[5] - mean.segment<2>(2).squaredNorm();
  const double min_speed = kMinSpeedToErrorRatio * std::max(health.error_px.mean[0], 0.5);
  if (health.moments.weight < kMinLagWeight || !(velocity_variance > min_speed * min_speed))
    return std::nullopt;
  return (mean.head<2>().dot(mean.segment<2>(2)) - mean[4]) / velocity_variance;
}

bool IsFaulty(const CameraHealthState& health) {
  return health.IsExcluded() || health.signal.fault != CameraFault::kNone;
}

CameraHealth MakeHealthReport(const CameraHealthState& health) {
  const auto get_mean = [](const RunningMean<1>& running) {
    return running.weight > 0 ? std::optional(running.mean[0]) : std::nullopt;
  };
  return {get_mean(health.error_px), get_mean(health.skew_s), EstimateLag(health),
          IsFaulty(health)};
}

bool FusesViews(const SessionState& state) {
  return std::holds_alternative<MotState>(state.tracks) || state.sot().consensus;
}

void CheckResiduals(const CameraResiduals& residuals, const StepInput& input, SessionState& state,
                    StepResult& result) {
  int active_count = 0;
  for (size_t i = 0; i < residuals.size(); ++i) {
    active_count += state.rig.cameras[i].calibration && !state.health[i].IsExcluded() ? 1 : 0;
  }
  std::optional<int> newly_excluded;
  for (int i = 0; i < std::ssize(residuals); ++i) {
    CameraHealthState& health = state.health[i];
    if (const auto skew_s = input.GetSkew(i)) {
      health.skew_s.Add(Eigen::Vector<double, 1>(*skew_s),
                        ComputeSmoothingRate(input.step_s, kErrorTimeConstantSeconds));
    }
    UpdateResidualStatistics(residuals[i], input.step_s, health);
    const bool should_toggle =
        UpdateDebounce(residuals[i], state.rig.cameras[i].Bounds(), input.step_s, health);
    if (should_toggle && health.exclusion == CameraFault::kImageOffset) {
      ReadmitCamera(i, state, result);
    } else if (should_toggle && !health.IsExcluded() && FusesViews(state) && !newly_excluded &&
               active_count > kMinActiveCameras) {
      newly_excluded = i;
    }
    if (!IsValid(health)) health = {.exclusion = health.exclusion, .signal = health.signal};
  }
  if (!newly_excluded) return;
  for (CameraHealthState& other : state.health) {
    if (!other.IsExcluded())
      other.debounce = {};  // Their references may have included this camera.
  }
  CameraHealthState& health = state.health[*newly_excluded];
  health.exclusion = CameraFault::kImageOffset;
  health.error_px.mean[0] = health.shift_px.norm();
  health.error_px.weight = 1;
  health.moments = {};
  result.warnings.push_back(absl::StrFormat(
      "camera '%s' shows the targets %.0f pixels from their expected positions, and is excluded "
      "until it agrees again; was it moved, or is it out of sync?",
      state.rig.cameras[*newly_excluded].id, health.shift_px.norm()));
}

}  // namespace

std::vector<int> DetectCameraFaults(const CameraResiduals& residuals, const ViewLocator& locate,
                                    const StepInput& input, SessionState& state,
                                    StepResult& result) {
  std::bitset<kMaxCameras> was_faulty;
  for (size_t i = 0; i < residuals.size(); ++i) was_faulty[i] = IsFaulty(state.health[i]);
  result.warnings.insert_range(result.warnings.begin(), input.warnings);
  DetectFrozenCameras(input, result, state);
  CheckResiduals(residuals, input, state, result);
  if (FusesViews(state)) CheckConsistency(locate, input, state, result);
  ReportSignalFaults(input, state, result);

  std::vector<int> newly_faulty;
  for (int i = 0; i < std::ssize(residuals); ++i) {
    result.cameras[i].health = MakeHealthReport(state.health[i]);
    if (input.discarded[i]) result.cameras[i].region_hint = state.rig.cameras[i].Bounds();
    if (IsFaulty(state.health[i]) && !was_faulty[i]) newly_faulty.push_back(i);
  }
  return newly_faulty;
}

bool IsValid(const CameraHealthState& health) {
  const auto is_in_range = [](const auto& running) {
    return (running.mean.array().abs() <= kMaxMagnitude).all() && running.weight >= 0 &&
           running.weight <= 1;
  };
  const auto& [steps, seconds, distance] = health.debounce;
  return is_in_range(health.error_px) && is_in_range(health.skew_s) &&
         is_in_range(health.moments) && (health.shift_px.array().abs() <= kMaxMagnitude).all() &&
         steps >= 0 && steps <= kDebounceSteps && seconds >= 0 && seconds <= kDebounceSeconds &&
         distance >= 0 && distance <= kDebounceDistance;
}

}  // namespace epipole
