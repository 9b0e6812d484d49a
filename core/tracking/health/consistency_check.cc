#include "core/tracking/health/consistency_check.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/tracking/health/diagnosis.h"

namespace epipole {
namespace {

// A camera that has lost an object finds it in few steps, so objects are compared in nearly all.
constexpr double kPeopleCheckIntervalSeconds = 0.19;
constexpr double kObjectCheckIntervalSeconds = 0.015;
constexpr double kMaxComparedSkewSeconds = 0.25;  // A person walks half the gate in this time.
constexpr double kPairTimeConstantSeconds = 0.8;
constexpr double kMinPairWeight = 0.15;  // In targets per comparison.
// Ratios of agreeing to compared targets.
constexpr double kMaxDisagreeingRatio = 0.5;
constexpr double kMinAgreeingRatio = 0.75;
constexpr double kMaxSuspectRatio = 0.85;
constexpr double kMaxContinuedSuspectRatio = 0.97;
constexpr double kReadmissionSeconds = 1.5;
// People who stand still agree in cameras that are out of sync.
constexpr double kOutOfSyncReadmissionSeconds = 6;
// Coverage expires, so that false detections do not fill it in a long session.
constexpr double kCoverageLifetimeSeconds = 120;

// A history is diagnosed at this length, and whenever it has grown by this factor.
constexpr double kFirstDiagnosisSeconds = 0.45;
constexpr double kDiagnosisGrowthFactor = 1.4;
constexpr double kBackoffSeconds = 2;  // For each inconclusive diagnosis.
constexpr int kMaxUnconfirmedCount = 3;
constexpr double kMaxHistorySeconds = 7;
constexpr double kMinFitDifference = 0.25;

// Empty if the cameras have recently had no target to compare.
std::optional<double> GetAgreementRatio(const PairState& pair) {
  const double weight = pair.agreeing + pair.disagreeing;
  if (weight < kMinPairWeight || pair.since_check_s >= kMaxHistorySeconds) return std::nullopt;
  return pair.agreeing / weight;
}

// Whether a further diagnosis could say more than that the camera is misaligned.
bool HasGenericFault(const CameraHealthState& health) {
  return health.exclusion == CameraFault::kImageOffset || health.exclusion == CameraFault::kMoved;
}

class ConsistencyCheck {
 public:
  ConsistencyCheck(const ViewLocator& locate, const StepInput& input, SessionState& state,
                   StepResult& result)
      : locate_(locate),
        input_(input),
        state_(state),
        consistency_(state.consistency),
        result_(result),
        has_people_(std::holds_alternative<MotState>(state.tracks)),
        camera_count_(static_cast<int>(input.views.size())),
        views_(camera_count_) {}

  void Run() {
    consistency_.pairs.resize(ConsistencyState::GetPairIndex(camera_count_, 0));
    if (has_people_) ExpireCoverage();
    for (int second = 1; second < camera_count_; ++second) {
      for (int first = 0; first < second; ++first) UpdatePair(first, second);
    }
    for (int camera = 0; camera < camera_count_; ++camera) UpdateReadmission(camera);
    if (consistency_.history && !UpdateDiagnosis()) consistency_.history.reset();
    SelectPairToDiagnose();
    if (has_people_) WithholdLikelyDuplicates();
  }

 private:
  PairState& GetPair(int a, int b) {
    return consistency_.pairs[ConsistencyState::GetPairIndex(a, b)];
  }
  const std::string& GetId(int camera) const { return state_.rig.cameras[camera].id; }
  bool IsActive(int camera) const {
    return state_.rig.cameras[camera].calibration && !state_.health[camera].IsExcluded();
  }
  bool IsComparable(int camera) const {
    return input_.views[camera].frame != nullptr && state_.rig.cameras[camera].calibration &&
           state_.health[camera].exclusion != CameraFault::kClockSkew;
  }

  // Clears the cells in turn. The stride spreads the cleared ones over the image.
  void ExpireCoverage() {
    constexpr auto kCellCount = static_cast<int64_t>(CoverageMask().size());
    constexpr int64_t kStride = 389;
    const auto get_index = [](double time_s) {
      return static_cast<int64_t>(time_s * kCellCount / kCoverageLifetimeSeconds);
    };
    const double start_s = std::abs(std::fmod(state_.clock->time_s, kCoverageLifetimeSeconds));
    for (int64_t i = get_index(start_s); i < get_index(start_s + input_.step_s); ++i) {
      for (int camera = 0; camera < camera_count_; ++camera)
        state_.health[camera].coverage.reset(i * kStride % kCellCount);
    }
  }

  const LocatedView& GetView(int camera) {
    LocatedView& view = views_[camera];
    if (view.camera != nullptr) return view;
    view = locate_(camera);
    for (const LocatedBox& box : has_people_ ? view.boxes : std::span<const LocatedBox>()) {
      if (!box.likelihood.feet_visible || !box.likelihood.head_visible) continue;
      if (const auto feet = ProjectFeet(*view.camera, box))
        state_.health[camera].coverage.set(GetCoverageCell(*view.camera, *feet));
    }
    if (view.boxes.size() > PairHistory::kMaxBoxes) {
      view.boxes.resize(has_people_ ? 0 : PairHistory::kMaxBoxes);
    }
    return view;
  }

  void UpdatePair(int first, int second) {
    PairState& pair = GetPair(first, second);
    pair.since_check_s = std::min(pair.since_check_s + input_.step_s, kMaxHistorySeconds);
    pair.backoff_s = std::max(pair.backoff_s - input_.step_s, 0.0);
    if (!IsComparable(first) || !IsComparable(second) ||
        std::abs(input_.views[first].skew_s - input_.views[second].skew_s) >
            kMaxComparedSkewSeconds ||
        pair.since_check_s <
            (has_people_ ? kPeopleCheckIntervalSeconds : kObjectCheckIntervalSeconds)) {
      return;
    }
    const double interval_s = std::exchange(pair.since_check_s, 0);
    const ViewComparison comparison = CompareViews(GetView(first), GetView(second));
    // A comparison with a target counts as much at any frame rate.
    const bool has_evidence = comparison.agreeing + comparison.disagreeing > 0;
    const double rate = has_evidence ? std::clamp(interval_s / kPairTimeConstantSeconds, 0.2, 0.4)
                                     : std::min(interval_s / kPairTimeConstantSeconds, 0.4) / 2;
    pair.agreeing += rate * (comparison.agreeing - pair.agreeing);
    pair.disagreeing += rate * (comparison.disagreeing - pair.disagreeing);
    pair.has_agreed |= GetAgreementRatio(pair) > kMinAgreeingRatio && pair.agreeing > 0.8;
    if (has_people_ && comparison.disagreeing == 0 && comparison.agreeing > 0)
      pair.last_agreed_id = state_.mot().last_id;

    auto& history = consistency_.history;
    if (!history || history->cameras != std::array{first, second}) return;
    const double time_s =
        history->samples.empty() ? 0 : history->samples.back().time_s + interval_s;
    PairHistory::Sample& sample = history->samples.emplace_back(time_s);
    for (const int side : {0, 1}) {
      for (const LocatedBox& box : views_[history->cameras[side]].boxes)
        sample.boxes[side].push_back(box.observed);
    }
    const auto get_stage = [](double seconds) {
      return std::floor(std::log(seconds / kFirstDiagnosisSeconds) /
                        std::log(kDiagnosisGrowthFactor));
    };
    is_diagnosis_due_ = time_s >= kFirstDiagnosisSeconds &&
                        get_stage(time_s) > get_stage(std::max(time_s - interval_s, 0.0));
  }

  // The number of active cameras that agree with `camera`, minus those that disagree with it.
  // Excluded cameras count only if no active one has a target in common with it.
  int CountSupport(int camera, int ignored = -1) {
    std::array<std::optional<int>, 2> support;  // From excluded cameras, and from active ones.
    for (int other = 0; other < camera_count_; ++other) {
      if (other == camera || other == ignored) continue;
      const auto ratio = GetAgreementRatio(GetPair(camera, other));
      if (!ratio) continue;
      std::optional<int>& sum = support[IsActive(other) ? 1 : 0];
      sum = sum.value_or(0) + (*ratio > kMinAgreeingRatio      ? 1
                               : *ratio < kMaxDisagreeingRatio ? -1
                                                               : 0);
    }
    // Two cameras with the same lag agree with each other, so other faults need an active camera.
    const bool may_use_excluded = state_.health[camera].exclusion == CameraFault::kSwapped ||
                                  std::ranges::none_of(std::views::iota(0, camera_count_),
                                                       [&](int i) { return IsActive(i); });
    return support[1].value_or(may_use_excluded ? support[0].value_or(0) : 0);
  }

  std::vector<int> CountAgreeingCameras() {
    std::vector<int> counts(camera_count_);
    for (int camera = 0; camera < camera_count_; ++camera) {
      for (int other = 0; other < camera_count_; ++other) {
        counts[camera] += other != camera && IsActive(other) &&
                                  GetAgreementRatio(GetPair(camera, other)) > kMinAgreeingRatio
                              ? 1
                              : 0;
      }
    }
    return counts;
  }

  void UpdateReadmission(int camera) {
    CameraHealthState& health = state_.health[camera];
    // The checks that set the other faults also clear them.
    if (health.exclusion < CameraFault::kMoved) return;
    health.agreeing_s = CountSupport(camera) > 0 ? health.agreeing_s + input_.step_s : 0;
    if (health.agreeing_s >= (health.exclusion == CameraFault::kOutOfSync
                                  ? kOutOfSyncReadmissionSeconds
                                  : kReadmissionSeconds))
      ReadmitCamera(camera, state_, result_);
  }

  bool IsSuspect(int first, int second, double max_ratio) {
    const auto ratio = GetAgreementRatio(GetPair(first, second));
    if (!ratio || *ratio >= max_ratio) return false;
    const auto is_eligible = [&](int camera) {
      return IsActive(camera) || HasGenericFault(state_.health[camera]) ||
             NeedsConfirmation(camera);
    };
    if (!is_eligible(first) || !is_eligible(second)) return false;
    return IsActive(first) || IsActive(second) ||
           (state_.health[first].exclusion == CameraFault::kSwapped &&
            state_.health[second].exclusion == CameraFault::kSwapped);
  }

  // Two cameras on different sides of a wall never agree, so a wrong exclusion must end otherwise.
  bool NeedsConfirmation(int camera) const {
    return has_people_ && state_.health[camera].exclusion >= CameraFault::kMoved;
  }

  void ResetInconclusiveCounts(int camera) {
    for (int other = 0; other < camera_count_; ++other) {
      if (other != camera) GetPair(camera, other).inconclusive_count = 0;
    }
  }

  void SelectPairToDiagnose() {
    std::optional<std::pair<size_t, std::array<int, 2>>> next;
    const size_t pair_count = consistency_.pairs.size();
    for (int second = 1; second < camera_count_; ++second) {
      for (int first = 0; first < second; ++first) {
        const PairState& pair = GetPair(first, second);
        const bool is_severe = IsSuspect(first, second, kMaxDisagreeingRatio);
        if (!IsSuspect(first, second, kMaxSuspectRatio) ||
            (pair.backoff_s > 0 && !(is_severe && pair.has_agreed)))
          continue;
        const size_t index = ConsistencyState::GetPairIndex(first, second);
        const size_t rank = (index + pair_count - consistency_.next_pair) % pair_count +
                            (is_severe ? 0 : pair_count);
        if (!next || rank < next->first) next = {rank, {first, second}};
      }
    }
    if (!next) return;
    // A pair that has just stopped agreeing takes over from one that disagrees mildly.
    if (const auto& history = consistency_.history;
        history &&
        (next->first >= pair_count || !GetPair(next->second[0], next->second[1]).has_agreed ||
         IsSuspect(history->cameras[0], history->cameras[1], kMinAgreeingRatio))) {
      return;
    }
    consistency_.history = {next->second};
    consistency_.next_pair =
        static_cast<int>((consistency_.next_pair + next->first + 1) % pair_count);
  }

  // A diagnosis takes seconds. If two cameras stop agreeing, a new person whom only one of them
  // shows is not reported meanwhile. One inconclusive diagnosis ends this for good.
  void WithholdLikelyDuplicates() {
    for (int second = 1; second < camera_count_; ++second) {
      for (int first = 0; first < second; ++first) {
        const PairState& pair = GetPair(first, second);
        if (!pair.has_agreed || pair.inconclusive_count > 0 || !IsActive(first) ||
            !IsActive(second) || !IsSuspect(first, second, kMaxDisagreeingRatio)) {
          continue;
        }
        std::erase_if(result_.targets, [&](const TargetResult& target) {
          const auto [lower, upper] =
              std::minmax(target.views[first].visibility, target.views[second].visibility);
          return lower == Visibility::kVisible && upper == Visibility::kOccluded &&
                 std::ranges::count(target.views, lower, &ViewResult::visibility) == 1 &&
                 std::stoll(target.id) > pair.last_agreed_id;
        });
      }
    }
  }

  // Returns whether the pair still needs a diagnosis.
  bool UpdateDiagnosis() {
    const PairHistory& history = *consistency_.history;
    const auto [first, second] = history.cameras;
    if (!IsSuspect(first, second, kMaxContinuedSuspectRatio)) return false;
    if (history.samples.empty()) return true;
    const auto diagnosis = is_diagnosis_due_ && IsSuspect(first, second, kMaxSuspectRatio)
                               ? DiagnosePair(history, state_, CountAgreeingCameras())
                               : std::nullopt;
    if (diagnosis) ApplyDiagnosis(*diagnosis, first, second);
    for (const int camera : {first, second}) {
      if (diagnosis && NeedsConfirmation(camera)) ResetInconclusiveCounts(camera);
    }
    if (diagnosis && diagnosis->fault != CameraFault::kMoved) return false;
    if (history.samples.back().time_s < kMaxHistorySeconds &&
        history.samples.size() < PairHistory::kMaxSamples)
      return true;
    PairState& pair = GetPair(first, second);
    pair.backoff_s = kBackoffSeconds * pair.inconclusive_count;
    pair.inconclusive_count =
        std::min(pair.inconclusive_count + 1, PairState::kMaxInconclusiveCount);
    pair.has_agreed = false;
    for (const int camera : {first, second}) {
      if (!NeedsConfirmation(camera) || pair.inconclusive_count < kMaxUnconfirmedCount) continue;
      ReadmitCamera(camera, state_, result_);
      result_.warnings.back() = absl::StrCat(
          "camera '", GetId(camera), "' is included again, because its fault was not confirmed");
    }
    return false;
  }

  // The mean fit of a camera's recent boxes: to the shape of a person on the ground plane, which a
  // wrong pitch or height distorts, or to the objects' tracks.
  double ScoreBoxes(int side) const {
    const PairHistory& history = *consistency_.history;
    double sum = 0;
    double count = 0;
    for (const PairHistory::Sample& sample : history.samples) {
      for (const LocatedBox& box :
           LocateBoxes(state_.rig.cameras[history.cameras[side]], sample.boxes[side]).boxes) {
        sum += has_people_ ? box.likelihood.feet_visible && box.likelihood.head_visible
                           : box.observed.is_fused;
        ++count;
      }
    }
    return sum / std::max(count, 1.0);
  }

  // The mean rank by age of the people that a camera shows. Of two cameras that have agreed, the
  // intact one still shows the old tracks.
  double RankTracks(int camera) const {
    double sum = 0;
    double count = 0;
    for (const auto& [rank, track] : std::views::enumerate(state_.mot().tracks)) {
      if (track.misses.steps > 0 || !track.visible_camera_mask[camera]) continue;
      sum += static_cast<double>(rank);
      ++count;
    }
    return count > 0 ? sum / count : INFINITY;
  }

  // Returns the likelier faulty camera of the pair, and whether other cameras confirm it.
  std::pair<int, bool> SelectFaultyCamera(const Diagnosis& diagnosis, int first, int second) {
    if (diagnosis.cameras.any()) return {diagnosis.cameras[first] ? first : second, true};
    const int support = CountSupport(first, second) - CountSupport(second, first);
    if (support != 0) return {support < 0 ? first : second, true};
    if (diagnosis.fault == CameraFault::kOutOfSync)
      return {diagnosis.lag_s > 0 ? second : first, false};
    const double fit = ScoreBoxes(0) - ScoreBoxes(1);
    if (has_people_ && GetPair(first, second).has_agreed && std::abs(fit) < kMinFitDifference)
      return {RankTracks(first) > RankTracks(second) ? first : second, false};
    return {fit < 0 ? first : second, false};
  }

  void Exclude(int camera, CameraFault fault) {
    state_.health[camera].exclusion = fault;
    state_.health[camera].agreeing_s = 0;
    state_.health[camera].debounce = {};
  }

  void ApplyDiagnosis(const Diagnosis& diagnosis, int first, int second) {
    const auto [camera, is_confirmed] = SelectFaultyCamera(diagnosis, first, second);
    const int other = camera == first ? second : first;
    const auto has_specific_fault = [&](int i) {
      return state_.health[i].exclusion > CameraFault::kMoved;
    };
    if (has_specific_fault(first) || has_specific_fault(second)) return;  // It is only confirmed.
    std::string warning;
    switch (diagnosis.fault) {
      case CameraFault::kFrozen:
        state_.health[camera].signal.fault = CameraFault::kFrozen;
        return;
      case CameraFault::kSwapped: {
        std::vector<std::string> ids;
        for (int i = 0; i < camera_count_; ++i) {
          if (!diagnosis.cameras[i]) continue;
          Exclude(i, diagnosis.fault);
          ids.push_back(GetId(i));
        }
        warning = absl::StrFormat(
            "%scameras '%s' and '%s' appear to be swapped, and are excluded; check which recording "
            "or URL belongs to which camera of the calibration",
            ids.size() > 2 ? "two of " : "", absl::StrJoin(ids.begin(), ids.end() - 1, "', '"),
            ids.back());
        break;
      }
      case CameraFault::kRotated:
        warning = absl::StrFormat(
            "camera '%s' is rotated or flipped, and is excluded: its images agree with those of "
            "'%s' only if they are %s",
            GetId(camera), GetId(other), diagnosis.transform);
        break;
      case CameraFault::kOutOfSync: {
        const double lag_s = camera == second ? diagnosis.lag_s : -diagnosis.lag_s;
        warning = absl::StrFormat(
            "camera '%s' is out of sync, and is excluded until it agrees again: it shows events "
            "about %.1f s %s '%s' does; add %.1f to its time offset",
            GetId(camera), std::abs(lag_s), lag_s > 0 ? "after" : "before", GetId(other), -lag_s);
        break;
      }
      default:
        if (!IsActive(first) || !IsActive(second)) return;
        warning = absl::StrFormat(
            "camera '%s' shows the targets at other positions than '%s' does, and is excluded "
            "until it agrees again; was %s moved, or is it out of sync?",
            GetId(camera), GetId(other), is_confirmed ? "it" : "one of them");
    }
    Exclude(camera, diagnosis.fault);
    result_.warnings.push_back(std::move(warning));
    // The earlier guess between the two was wrong.
    if (state_.health[other].exclusion == CameraFault::kMoved)
      ReadmitCamera(other, state_, result_);
  }

  const ViewLocator& locate_;
  const StepInput& input_;
  SessionState& state_;
  ConsistencyState& consistency_;
  StepResult& result_;
  bool has_people_;
  int camera_count_;
  std::vector<LocatedView> views_;  // Filled on demand.
  bool is_diagnosis_due_ = false;
};

}  // namespace

void CheckConsistency(const ViewLocator& locate, const StepInput& input, SessionState& state,
                      StepResult& result) {
  ConsistencyCheck(locate, input, state, result).Run();
}

void ReadmitCamera(int camera, SessionState& state, StepResult& result) {
  CameraHealthState& health = state.health[camera];
  health = {.skew_s = health.skew_s, .signal = health.signal, .coverage = health.coverage};
  result.warnings.push_back(
      absl::StrCat("camera '", state.rig.cameras[camera].id, "' agrees with the others again"));
}

}  // namespace epipole
