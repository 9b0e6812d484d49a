#include "core/tracking/health/diagnosis.h"

#include <Eigen/Geometry>
#include <algorithm>
#include <ranges>

#include "core/tracking/health/view_comparison.h"

namespace epipole {
namespace {

// The log-likelihood ratio against chance that a hypothesis needs, which is more with fitted
// parameters. It rises with each inconclusive diagnosis, so that false alarms do not accumulate
// over a long session.
constexpr double kMinHypothesisLogOdds = 8;
constexpr double kMinLagLogOdds = 11;
constexpr double kMinRotationLogOdds = 15;
constexpr double kLogOddsPerDoubling = 2.5;
// Only a lag leaves more agreement than this, since people pause and follow each other.
constexpr double kMaxMisalignedRatio = 0.6;
constexpr double kMaxBaselineRatio = 0.87;
constexpr double kMatchProbability = 0.85;  // Under the true hypothesis.
// A person's gate over a small room's area, and the chance that two unrelated objects' rays meet.
constexpr double kChanceMatchRatePerPerson = 0.06;
constexpr double kMaxChanceMatchProbability = 0.55;
constexpr double kObjectChanceMatchProbability = 0.1;
// The fraction of the disagreement that a hypothesis may leave unexplained.
constexpr double kMaxRemainingPeople = 0.4;
constexpr double kMaxRemainingObjects = 0.2;
// In units of Agreement::GetFit.
constexpr double kContradictionPenalty = 0.3;
constexpr double kAmbiguityMargin = 0.1;
constexpr double kMinScore = 0.3;
constexpr size_t kMinDistinctBoxes = 5;

constexpr double kMinLagHistorySeconds = 1;
constexpr double kMinPeopleLagSeconds = 0.35;  // A shorter one may be the skew of the samples.
constexpr double kMaxLagSeconds = 4;
constexpr double kLagResolutionSeconds = 0.04;
constexpr double kMaxSampleGapSeconds = 0.35;

constexpr double kMaxRotationSine = 0.45;
constexpr int kMaxRotationProposals = 40;
constexpr size_t kRotationSamples = 4;
constexpr int kRotationIterations = 2;

constexpr double kMaxMovedRatio = 0.35;
constexpr double kMinMovedSeconds = 1.5;
// Of the compared people. It rises with each inconclusive diagnosis, as the log-odds above do.
constexpr double kMinCoveredFraction = 0.4;
constexpr double kCoveredFractionPerDiagnosis = 0.2;
constexpr double kMaxRequiredCoveredFraction = 0.9;
constexpr double kMinFrozenSeconds = 2;
constexpr double kMinOffsetSeconds = 2;
// Of the distance between an object's rays, in object sizes and as a fraction of its mean.
// An offset that was always there may be a rough calibration's, which the tracker absorbs.
constexpr double kMinNewOffset = 0.6;
constexpr double kMinInitialOffset = 1;
constexpr double kMaxOffsetSigma = 0.15;
constexpr double kMaxOffsetVariation = 0.2;

using Track = std::vector<LocatedView>;  // One camera's boxes in each sample.

CameraMask MakeMask(int camera) { return CameraMask().set(camera); }

// Counts the positions that targets take, since a still target is one piece of evidence.
class DistinctBoxes {
 public:
  // `sample_index` must not decrease.
  void Add(const Box& box, int sample_index) {
    std::erase_if(recent_, [&](auto& entry) { return entry.second + kMaxAge < sample_index; });
    const auto same = std::ranges::find_if(
        recent_, [&](const auto& entry) { return ComputeIoU(entry.first, box) > kMinSameIoU; });
    if (same != recent_.end()) {
      same->second = sample_index;
      return;
    }
    recent_.emplace_back(box, sample_index);
    ++count_;
  }
  size_t size() const { return count_; }

 private:
  static constexpr double kMinSameIoU = 0.25;
  static constexpr int kMaxAge = 3;  // In samples with a box.
  std::vector<std::pair<Box, int>> recent_;
  size_t count_ = 0;
};

struct Agreement {
  double agreeing = 0;
  double compared = 0;
  double cost = 0;
  double log_odds = 0;  // As if all samples were independent.
  int sample_count = 0;
  std::array<std::vector<std::pair<Box, int>>, 2> matched;  // With their sample indices.

  void Add(const LocatedView& first, const LocatedView& second) {
    const ViewComparison comparison = CompareViews(first, second);
    if (comparison.agreeing + comparison.disagreeing == 0) return;
    const auto box_count = static_cast<double>(std::max(first.boxes.size(), second.boxes.size()));
    const double chance = first.boxes.front().observed.target_index >= 0
                              ? kObjectChanceMatchProbability
                              : std::min(-std::expm1(-kChanceMatchRatePerPerson * box_count),
                                         kMaxChanceMatchProbability);
    agreeing += comparison.agreeing;
    cost += comparison.cost;
    compared += comparison.agreeing + comparison.disagreeing;
    log_odds += comparison.agreeing * std::log(kMatchProbability / chance) +
                comparison.disagreeing * std::log((1 - kMatchProbability) / (1 - chance));
    for (const int side : {0, 1}) {
      for (const LocatedBox* box : comparison.matched[side])
        matched[side].emplace_back(box->observed.box, sample_count);
    }
    sample_count += comparison.agreeing > 0 ? 1 : 0;
  }
  double GetRatio() const { return agreeing / std::max(compared, 1.0); }
  // The ratio, in which a match counts the less the nearer it is to the gate.
  double GetFit() const { return (agreeing - cost) / std::max(compared, 1.0); }
  double ComputeIndependentLogOdds() const {
    std::array<DistinctBoxes, 2> distinct;
    for (const int side : {0, 1}) {
      for (const auto& [box, sample_index] : matched[side]) distinct[side].Add(box, sample_index);
    }
    return log_odds * static_cast<double>(distinct[0].size() + distinct[1].size()) / 2 /
           std::max(agreeing, 1.0);
  }
};

class PairDiagnoser {
 public:
  PairDiagnoser(const PairHistory& history, const SessionState& state,
                std::span<const int> agreeing_counts)
      : history_(history),
        state_(state),
        agreeing_counts_(agreeing_counts),
        has_people_(std::holds_alternative<MotState>(state.tracks)),
        duration_s_(history.samples.back().time_s),
        tracks_{Locate(0, GetCamera(0)), Locate(1, GetCamera(1))},
        baseline_(Compare(tracks_[0], tracks_[1])) {}

  std::optional<Diagnosis> Run() {
    if (baseline_.compared == 0 || baseline_.GetRatio() > kMaxBaselineRatio) return std::nullopt;
    if (baseline_.GetRatio() < kMaxMisalignedRatio) {
      TestSwaps();
      TestTransforms();
      if (const auto diagnosis = SelectCandidate()) return diagnosis;
      candidates_.clear();
      if (has_people_) TestRotations();
      // An offset along a straight path also fits a lag, and is the likelier cause.
      if (!has_people_ && !IsEitherExcluded() && HasConstantOffset())
        return {{CameraFault::kMoved}};
    }
    TestLags();
    if (const auto diagnosis = SelectCandidate()) return diagnosis;
    return has_people_ ? TestCoverage() : std::nullopt;
  }

 private:
  const PairState& GetPair() const {
    return state_.consistency
        .pairs[ConsistencyState::GetPairIndex(history_.cameras[0], history_.cameras[1])];
  }
  bool IsEitherExcluded() const {
    return std::ranges::any_of(history_.cameras,
                               [&](int i) { return state_.health[i].IsExcluded(); });
  }
  const Camera& GetCamera(int side) const { return state_.rig.cameras[history_.cameras[side]]; }

  // Locates the boxes of `side` as if `camera` had seen them, with the image axes in `flip`
  // reversed.
  Track Locate(int side, const Camera& camera, std::array<bool, 2> flip = {}) const {
    Track track;
    for (const PairHistory::Sample& sample : history_.samples) {
      std::vector<ObservedBox> boxes = sample.boxes[side];
      for (ObservedBox& observed : boxes) {
        for (const int axis : {0, 1}) {
          if (flip[axis])
            observed.box.top_left[axis] =
                camera.Bounds().size[axis] - observed.box.BottomRight()[axis];
        }
      }
      track.push_back(LocateBoxes(camera, boxes));
    }
    return track;
  }

  static Agreement Compare(const Track& first, const Track& second) {
    Agreement agreement;
    for (size_t i = 0; i < first.size(); ++i) agreement.Add(first[i], second[i]);
    return agreement;
  }

  struct Candidate {
    Diagnosis diagnosis;
    double score;
    bool is_significant;
  };

  void Consider(const Diagnosis& diagnosis, const Agreement& agreement, double min_log_odds) {
    double penalty = 0;
    const double max_remaining = has_people_ ? kMaxRemainingPeople : kMaxRemainingObjects;
    if (1 - agreement.GetRatio() > max_remaining * (1 - baseline_.GetRatio())) return;
    for (size_t camera = 0; camera < agreeing_counts_.size(); ++camera)
      penalty += diagnosis.cameras[camera] ? kContradictionPenalty * agreeing_counts_[camera] : 0;
    const double extra_log_odds = kLogOddsPerDoubling * std::log2(1 + GetPair().inconclusive_count);
    candidates_.push_back({diagnosis, agreement.GetFit() - penalty,
                           agreement.ComputeIndependentLogOdds() >= min_log_odds + extra_log_odds});
  }

  // Empty until the best candidate has enough evidence.
  std::optional<Diagnosis> SelectCandidate() const {
    if (candidates_.empty()) return std::nullopt;
    const Candidate& best = *std::ranges::max_element(candidates_, {}, &Candidate::score);
    if (!best.is_significant || best.score < kMinScore) return std::nullopt;
    Diagnosis diagnosis = best.diagnosis;
    for (const Candidate& other : candidates_) {
      if (other.diagnosis.fault != diagnosis.fault || other.score < best.score - kAmbiguityMargin)
        continue;
      if (diagnosis.fault == CameraFault::kSwapped) {
        diagnosis.cameras |= other.diagnosis.cameras;
      } else {
        diagnosis.cameras &= other.diagnosis.cameras;
      }
    }
    return diagnosis;
  }

  void TestSwaps() {
    for (const int side : {0, 1}) {
      for (int other = 0; other < std::ssize(state_.rig.cameras); ++other) {
        const Camera& camera = state_.rig.cameras[other];
        const bool is_mutual = other == history_.cameras[1 - side];
        if (other == history_.cameras[side] || !camera.calibration ||
            camera.Bounds() != GetCamera(side).Bounds() || (is_mutual && side == 1)) {
          continue;
        }
        Consider(
            {CameraFault::kSwapped, MakeMask(history_.cameras[side]) | MakeMask(other)},
            Compare(Locate(side, camera), is_mutual ? Locate(1, GetCamera(0)) : tracks_[1 - side]),
            kMinHypothesisLogOdds);
      }
    }
  }

  void TestTransforms() {
    for (const int side : {0, 1}) {
      for (const bool is_upside_down : {true, false}) {
        Consider({.fault = CameraFault::kRotated,
                  .cameras = MakeMask(history_.cameras[side]),
                  .transform = is_upside_down ? "upside down" : "mirrored"},
                 Compare(Locate(side, GetCamera(side), {true, is_upside_down}), tracks_[1 - side]),
                 kMinHypothesisLogOdds);
      }
    }
  }

  // The rotation vector that turns `camera` so that it shows `person` in `box`.
  static Eigen::Vector3d ComputeAligningRotation(const Calibration& camera, const Box& box,
                                                 const Gaussian3d& person) {
    const Eigen::Vector3d centre(person.mean.x(), person.mean.y(), person.mean.z() / 2);
    const Eigen::Vector3d direction = (centre - camera.Position()).normalized();
    return camera.BackProject(box.Centre()).value_or(direction).cross(direction);
  }

  static Camera RotateMount(Camera camera, const Eigen::Vector3d& rotation) {
    Calibration& calibration = *camera.calibration;
    const Eigen::Vector3d position = calibration.Position();
    calibration.rotation *=
        Eigen::AngleAxisd(-rotation.norm(), rotation.normalized()).toRotationMatrix();
    calibration.translation = -calibration.rotation * position;
    return camera;
  }

  // Returns the mean rotation that is left between the people that match under `camera`, and how
  // many match. It reads only a few samples.
  std::pair<Eigen::Vector3d, double> EvaluateRotation(int side, const Camera& camera) const {
    Eigen::Vector3d sum = Eigen::Vector3d::Zero();
    double count = 0;
    const size_t stride = history_.samples.size() / kRotationSamples + 1;
    for (size_t i = 0; i < history_.samples.size(); i += stride) {
      const LocatedView view = LocateBoxes(camera, history_.samples[i].boxes[side]);
      const auto [own, others] = CompareViews(view, tracks_[1 - side][i]).matched;
      for (size_t j = 0; j < own.size(); ++j, ++count)
        sum +=
            ComputeAligningRotation(*camera.calibration, own[j]->observed.box, others[j]->person);
    }
    return {sum / std::max(count, 1.0), count};
  }

  // Each pairing of a box with a person in the other camera proposes a rotation of the mount.
  void TestRotations() {
    for (const int side : {0, 1}) {
      const auto get_count = [&](size_t i) {
        return std::min(tracks_[0][i].boxes.size(), tracks_[1][i].boxes.size());
      };
      const size_t index =
          std::ranges::max(std::views::iota(size_t{0}, tracks_[0].size()), {}, get_count);
      std::optional<Camera> best;
      double best_count = 0;
      int proposal_count = 0;
      for (const auto& [own, other] : std::views::cartesian_product(
               tracks_[side][index].boxes, tracks_[1 - side][index].boxes)) {
        const Eigen::Vector3d rotation =
            ComputeAligningRotation(*GetCamera(side).calibration, own.observed.box, other.person);
        if (rotation.norm() > kMaxRotationSine) continue;
        if (++proposal_count > kMaxRotationProposals) break;
        Camera rotated = RotateMount(GetCamera(side), rotation);
        const double count = EvaluateRotation(side, rotated).second;
        if (count <= best_count) continue;
        best = std::move(rotated);
        best_count = count;
      }
      if (!best) continue;
      for (int i = 0; i < kRotationIterations; ++i)
        best = RotateMount(*best, EvaluateRotation(side, *best).first);
      Consider({CameraFault::kMoved, MakeMask(history_.cameras[side])},
               Compare(Locate(side, *best), tracks_[1 - side]), kMinRotationLogOdds);
    }
  }

  // The boxes of `side` at `time_s`: the nearest sample's people, or interpolated objects.
  std::optional<LocatedView> Resample(int side, double time_s) const {
    const auto& samples = history_.samples;
    const auto after = std::ranges::lower_bound(samples, time_s, {}, &PairHistory::Sample::time_s);
    if (after == samples.begin() || after == samples.end()) return std::nullopt;
    const size_t index = after - samples.begin();
    const double gap_s = after->time_s - after[-1].time_s;
    const double weight = (time_s - after[-1].time_s) / gap_s;
    if (has_people_) return tracks_[side][weight < 0.5 ? index - 1 : index];
    if (gap_s > kMaxSampleGapSeconds) return std::nullopt;
    LocatedView view{&GetCamera(side)};
    for (LocatedBox box : tracks_[side][index - 1].boxes) {
      for (const LocatedBox& next : tracks_[side][index].boxes) {
        if (next.observed.target_index != box.observed.target_index) continue;
        box.direction = (box.direction + weight * (next.direction - box.direction)).normalized();
        view.boxes.push_back(box);
      }
    }
    return view;
  }

  void TestLags() {
    if (duration_s_ < kMinLagHistorySeconds) return;
    // The camera that has lost an object shows it in few samples, so the other is resampled.
    const auto count_boxes = [&](int side) {
      return std::ranges::count_if(tracks_[side], [](auto& view) { return !view.boxes.empty(); });
    };
    const int dense = count_boxes(1) >= count_boxes(0) ? 1 : 0;
    const double resolution_s = has_people_
                                    ? duration_s_ / static_cast<double>(history_.samples.size() - 1)
                                    : kLagResolutionSeconds;
    const auto count = static_cast<int>(std::min(kMaxLagSeconds, 0.7 * duration_s_) / resolution_s);
    std::vector<Agreement> agreements(2 * count + 1);
    for (int step = -count; step <= count; ++step) {
      for (size_t i = 0; i < history_.samples.size(); ++i) {
        if (const auto view = Resample(dense, history_.samples[i].time_s + step * resolution_s))
          agreements[step + count].Add(tracks_[1 - dense][i], *view);
      }
    }
    // The longest lags have few samples, so a lag is compared together with its neighbours.
    const auto get_fit = [&](int i) {
      return agreements[std::max(i - 1, 0)].GetFit() + 2 * agreements[i].GetFit() +
             agreements[std::min(i + 1, 2 * count)].GetFit();
    };
    const int best = std::ranges::max(std::views::iota(0, 2 * count + 1), {}, get_fit);
    if (best == 0 || best == 2 * count) return;  // A longer lag may fit better.
    if (has_people_ && std::abs(best - count) * resolution_s < kMinPeopleLagSeconds) return;
    Consider({.fault = CameraFault::kOutOfSync,
              .lag_s = (dense == 1 ? 1 : -1) * (best - count) * resolution_s},
             agreements[best], kMinLagLogOdds);
  }

  // Whether the rays of the objects miss each other by a constant distance, as after a rotation of
  // one camera's mount.
  bool HasConstantOffset() const {
    const bool has_third_camera =
        agreeing_counts_[history_.cameras[0]] + agreeing_counts_[history_.cameras[1]] > 0;
    std::vector<double> distances;
    std::array<DistinctBoxes, 2> distinct;
    for (size_t i = 0; i < history_.samples.size(); ++i) {
      const auto [first, second] = CompareViews(tracks_[0][i], tracks_[1][i]).unmatched;
      for (size_t j = 0; j < first.size(); ++j) {
        // With a third camera, the residuals tell a distractor from the target more reliably.
        if (has_third_camera && !(first[j]->observed.is_fused && second[j]->observed.is_fused))
          continue;
        distances.push_back(*MeasureRayDistance(GetCamera(0), *first[j], GetCamera(1), *second[j]));
        distinct[0].Add(first[j]->observed.box, /*sample_index=*/0);
        distinct[1].Add(second[j]->observed.box, /*sample_index=*/0);
      }
    }
    if (duration_s_ < kMinOffsetSeconds || baseline_.GetRatio() > kMaxRemainingObjects ||
        std::min(distinct[0].size(), distinct[1].size()) < kMinDistinctBoxes) {
      return false;
    }
    const Eigen::Map<const Eigen::ArrayXd> values(distances.data(), std::ssize(distances));
    const double sigma = std::sqrt((values - values.mean()).square().mean());
    return std::abs(values.mean()) > (GetPair().has_agreed ? kMinNewOffset : kMinInitialOffset) &&
           sigma < std::max(kMaxOffsetSigma, kMaxOffsetVariation * std::abs(values.mean()));
  }

  // A wall cannot explain a person whom a camera misses where it has shown people before.
  std::optional<Diagnosis> TestCoverage() const {
    if (duration_s_ < kMinMovedSeconds || baseline_.GetRatio() > kMaxMovedRatio)
      return std::nullopt;
    const double min_fraction =
        std::min(kMinCoveredFraction + kCoveredFractionPerDiagnosis * GetPair().inconclusive_count,
                 kMaxRequiredCoveredFraction);
    for (const int side : {0, 1}) {
      const CameraHealthState& other_health = state_.health[history_.cameras[1 - side]];
      DistinctBoxes distinct;
      double covered_count = 0;
      for (size_t i = 0; i < history_.samples.size(); ++i) {
        const ViewComparison comparison = CompareViews(tracks_[0][i], tracks_[1][i]);
        if (comparison.disagreeing == 0) continue;
        for (const LocatedBox* box : comparison.unmatched[side]) {
          const Camera& other = GetCamera(1 - side);
          if (!other_health.coverage[GetCoverageCell(other, *ProjectFeet(other, *box))]) continue;
          ++covered_count;
          distinct.Add(box->observed.box, /*sample_index=*/0);
        }
      }
      if (covered_count < min_fraction * baseline_.compared || covered_count == 0) continue;
      for (const int camera : history_.cameras) {
        if (state_.health[camera].signal.identical.seconds >= kMinFrozenSeconds)
          return {{CameraFault::kFrozen, MakeMask(camera)}};
      }
      if (distinct.size() >= kMinDistinctBoxes) return {{CameraFault::kMoved}};
    }
    return std::nullopt;
  }

  const PairHistory& history_;
  const SessionState& state_;
  std::span<const int> agreeing_counts_;
  bool has_people_;
  double duration_s_;
  std::array<Track, 2> tracks_;
  Agreement baseline_;
  std::vector<Candidate> candidates_;
};

}  // namespace

std::optional<Diagnosis> DiagnosePair(const PairHistory& history, const SessionState& state,
                                      std::span<const int> agreeing_counts) {
  return PairDiagnoser(history, state, agreeing_counts).Run();
}

}  // namespace epipole
