#include "core/eval/mot_metrics.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "core/base/limits.h"

namespace epipole {
namespace {

constexpr int64_t kMaxAbsentFrames = 10;

using Positions = std::map<int64_t, Eigen::Vector3d>;
using PointsByFrame = std::map<int64_t, GroundPoints>;

// A return to the area starts a new id, so re-identification is not required.
void AddVisits(const std::string& id, const Positions& positions, const GroundArea& area,
               PointsByFrame& frames) {
  int visit = 0;
  std::optional<int64_t> last_frame;
  for (const auto& [frame, position] : positions) {
    if (!area.Contains(position.head<2>())) continue;
    visit += frame - last_frame.value_or(frame) > kMaxAbsentFrames ? 1 : 0;
    last_frame = frame;
    frames[frame].emplace_back(absl::StrCat(id, "#", visit), position.head<2>());
  }
}

void CollectScenePoints(const Labels& labels, const Results& results, PointsByFrame& ground_truth,
                        PointsByFrame& predicted) {
  std::map<std::string, const Positions*> people;
  for (const LabelledTarget& target : labels.targets) {
    if (target.is_person) people[target.id] = &target.positions;
  }
  for (const auto& [id, positions] : people)
    AddVisits(id, *positions, *labels.mot_area, ground_truth);
  for (const auto& [id, target] : results.targets) {
    AddVisits(id, target.positions, *labels.mot_area, predicted);
  }
}

void CollectBenchmarkPoints(const LabelledScene& scene, const Results& results,
                            PointsByFrame& ground_truth, PointsByFrame& predicted) {
  const double scale = scene.mot_spec->scored_cell_m / scene.mot_spec->cell_m;
  for (const auto& [frame, indices] : scene.labels.mot_order) {
    for (const size_t index : indices) {
      const LabelledTarget& person = scene.labels.targets[index];
      ground_truth[frame].emplace_back(person.id, scale * person.positions.at(frame).head<2>());
    }
  }
  // People outside the grid are visible but unlabelled. Benchmark-format results are not clipped.
  const bool clip = results.format == Results::Format::kNative;
  for (const auto& [id, target] : results.targets) {
    for (const auto& [frame, position] : target.positions) {
      if (clip && !scene.labels.mot_area->Contains(position.head<2>())) continue;
      predicted[frame].emplace_back(id, scale * position.head<2>());
    }
  }
}

constexpr double kEpsilon = std::numeric_limits<double>::epsilon();

using IdPair = std::pair<int, int>;
using ByThreshold = std::array<double, kHotaThresholds>;

// Higher order tracking accuracy (Luiten et al., 2021): HOTA, DetA, AssA and LocA, and their
// curves. Similarity falls from 1 to 0 over `zero_distance_m`.
class HotaAccumulator {
 public:
  explicit HotaAccumulator(double zero_distance_m) : zero_distance_m_(zero_distance_m) {}

  // First pass: accumulates the global alignment score of each ground-truth and predicted id pair.
  void AccumulateAlignment(const MotFrame& frame) {
    const auto [people, tracks, pairs] = ComputeSimilarities(frame);
    ground_truth_lengths_.resize(ground_truth_ids_.size());
    predicted_lengths_.resize(predicted_ids_.size());
    for (const int person : people) ++ground_truth_lengths_[person];
    for (const int track : tracks) ++predicted_lengths_[track];
    point_count_ += static_cast<double>(people.size() + tracks.size());
    std::vector<double> row_sums(people.size()), column_sums(tracks.size());
    for (const auto& [row, column, similarity] : pairs) {
      row_sums[row] += similarity;
      column_sums[column] += similarity;
    }
    for (const auto& [row, column, similarity] : pairs) {
      alignment_scores_[{people[row], tracks[column]}] +=
          similarity / (row_sums[row] + column_sums[column] - similarity);
    }
  }

  // Second pass: one matching, weighted by the alignment scores, is used for all thresholds.
  void MatchFrame(const MotFrame& frame) {
    const auto [people, tracks, pairs] = ComputeSimilarities(frame);
    std::vector<AssignmentEdge> candidates = pairs;
    for (AssignmentEdge& candidate : candidates) {
      const IdPair ids(people[candidate.row], tracks[candidate.column]);
      candidate.score *= ComputeJaccardIndex(ids, alignment_scores_.at(ids));
    }
    for (const int index : SolveAssignment(candidates, std::ssize(people), std::ssize(tracks))) {
      const auto& [row, column, similarity] = pairs[index];
      ByThreshold& matches = matches_[{people[row], tracks[column]}];
      for (int i = 0; i < kHotaThresholds && similarity >= kHotaStep + i * kHotaStep - kEpsilon;
           ++i) {
        ++matches[i];
        similarities_[i] += similarity;
      }
    }
  }

  MetricValues Finish() const {
    MetricValues score;
    for (int i = 0; i < kHotaThresholds; ++i) {
      double matched = 0, associated = 0;
      for (const auto& [ids, matches] : matches_) {
        matched += matches[i];
        associated += matches[i] * ComputeJaccardIndex(ids, matches[i]);
      }
      const double detection = ComputePercent(matched, point_count_ - matched);
      const double association = ComputePercent(associated, matched);
      score.curves["deta"].push_back(detection);
      score.curves["assa"].push_back(association);
      score.curves["hota"].push_back(std::sqrt(detection * association));
      score.curves["loca"].push_back(matched > 0 ? ComputePercent(similarities_[i], matched) : 100);
    }
    for (const auto& [key, curve] : score.curves) {
      score.values[key] = std::reduce(curve.begin(), curve.end()) / kHotaThresholds;
    }
    return score;
  }

 private:
  struct FrameSimilarities {
    std::vector<int> people, tracks;
    std::vector<AssignmentEdge> pairs;  // Scored by similarity.
  };

  FrameSimilarities ComputeSimilarities(const MotFrame& frame) {
    std::vector<AssignmentEdge> pairs =
        FindPairsWithinDistance(frame.ground_truth, frame.predicted, zero_distance_m_);
    for (AssignmentEdge& pair : pairs) pair.score = 1 - pair.score / zero_distance_m_;
    std::erase_if(pairs, [](const AssignmentEdge& pair) { return pair.score <= kEpsilon; });
    return {MapIdsToIndices(frame.ground_truth, ground_truth_ids_),
            MapIdsToIndices(frame.predicted, predicted_ids_), std::move(pairs)};
  }

  double ComputeJaccardIndex(const IdPair& ids, double intersection) const {
    return intersection /
           (ground_truth_lengths_[ids.first] + predicted_lengths_[ids.second] - intersection);
  }

  double zero_distance_m_;
  std::map<std::string, int> ground_truth_ids_, predicted_ids_;
  std::vector<double> ground_truth_lengths_, predicted_lengths_;
  double point_count_ = 0;  // Ground-truth and predicted.
  std::map<IdPair, double> alignment_scores_;
  std::map<IdPair, ByThreshold> matches_;
  ByThreshold similarities_{};
};

// The gate is exclusive. Grid labels put pairs exactly on it, which rounding must not admit.
constexpr double kMaxDetectionDistanceM = kDetectionGateM - 1e-9;

MetricValues ComputeDetectionMetrics(MotSequence& sequence) {
  double ground_truth_count = 0, predicted_count = 0, match_count = 0, similarity_sum = 0;
  for (MotFrame& frame : sequence.frames) {
    ground_truth_count += static_cast<double>(frame.ground_truth.size());
    predicted_count += static_cast<double>(frame.predicted.size());
    frame.matches.clear();
    for (const auto& [person, track, distance] : MatchNearest(
             FindPairsWithinDistance(frame.ground_truth, frame.predicted, kMaxDetectionDistanceM),
             frame.ground_truth.size(), frame.predicted.size())) {
      ++match_count;
      similarity_sum += 1 - distance / kDetectionGateM;
      frame.matches.push_back({person, track, false});
    }
  }
  return {{{"moda", ComputePercent(2 * match_count - predicted_count, ground_truth_count)},
           {"modp", ComputePercent(similarity_sum, match_count)},
           {"detection_precision", ComputePercent(match_count, predicted_count)},
           {"detection_recall", ComputePercent(match_count, ground_truth_count)},
           {"frames", sequence.frames.size()},
           {"gt_points", ground_truth_count},
           {"output_points", predicted_count},
           {"detection_fp", predicted_count - match_count},
           {"detection_fn", ground_truth_count - match_count}}};
}

MetricValues ComputeTrackingMetrics(MotSequence& sequence) {
  ClearMotAccumulator accumulator(sequence.gate_m);
  for (MotFrame& frame : sequence.frames)
    frame.matches = accumulator.Add(frame.ground_truth, frame.predicted);
  const ClearMotAccumulator::Counts& counts = accumulator.counts();
  const ClearMotAccumulator::Coverage coverage = accumulator.ComputeCoverage();
  MetricValues score{{{"mota", 100 * accumulator.ComputeMota()},
                      {"idf1", 100 * accumulator.ComputeIdf1()},
                      {"mt", ComputePercent(coverage.mostly_tracked, coverage.people)},
                      {"ml", ComputePercent(coverage.mostly_lost, coverage.people)},
                      {"gt_ids", coverage.people},
                      {"matched", counts.matches},
                      {"fp", counts.predicted_points - counts.matches},
                      {"fn", counts.ground_truth_points - counts.matches},
                      {"id_switches", counts.switches},
                      {"fragmentations", counts.fragmentations},
                      {"idtp", accumulator.CountIdentityMatches()}}};
  if (counts.matches > 0) {
    const double distance_m = counts.distance_m / static_cast<double>(counts.matches);
    score.values["mean_distance_m"] = distance_m;
    score.values["motp"] = 100 * (1 - distance_m);  // As papers report it, for any gate.
  }
  return score;
}

}  // namespace

absl::StatusOr<MotSequence> BuildMotSequence(const LabelledScene& scene, const Results& results) {
  MotSequence sequence{.has_identities = scene.labels.has_identities &&
                                         results.format != Results::Format::kGroundPoints};
  PointsByFrame ground_truth, predicted;
  if (scene.mot_spec) {
    sequence.gate_m = scene.mot_spec->gate_m;
    CollectBenchmarkPoints(scene, results, ground_truth, predicted);
  } else {
    CollectScenePoints(scene.labels, results, ground_truth, predicted);
  }
  for (auto& [frame, people] : ground_truth) {
    if (std::max(people.size(), predicted[frame].size()) > kMaxPeople) {
      return InvalidArgument("frame ", frame, " has over ", kMaxPeople,
                             " people, labelled or predicted");
    }
    sequence.frames.push_back({frame, std::move(people), std::move(predicted[frame])});
  }
  return sequence;
}

MetricValues ComputeMotMetrics(MotSequence& sequence) {
  MetricValues detection = ComputeDetectionMetrics(sequence);
  if (!sequence.has_identities) return detection;
  // A pair at the gate distance has similarity 0.5.
  HotaAccumulator hota(2 * sequence.gate_m);
  for (const MotFrame& frame : sequence.frames) hota.AccumulateAlignment(frame);
  for (const MotFrame& frame : sequence.frames) hota.MatchFrame(frame);
  MetricValues score = hota.Finish();
  score.values.merge(detection.values);
  score.values.merge(ComputeTrackingMetrics(sequence).values);
  return score;
}

}  // namespace epipole
