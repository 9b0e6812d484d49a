#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/datasets/frame_labels.h"
#include "core/estimation/assignment.h"
#include "core/types/step_result.h"

namespace epipole {

// Returns the pairs of ground-truth (row) and predicted (column) points that are at most
// `gate_m` apart, in row order, with the distance as their score.
std::vector<AssignmentEdge> FindPairsWithinDistance(const GroundPoints& ground_truth,
                                                    const GroundPoints& predicted, double gate_m);

// Returns a maximum one-to-one matching of `pairs` with the minimum total distance.
std::vector<AssignmentEdge> MatchNearest(const std::vector<AssignmentEdge>& pairs, size_t rows,
                                         size_t columns);

// Returns the index of each point's id. Ids are indexed in order of first occurrence.
std::vector<int> MapIdsToIndices(const GroundPoints& points, std::map<std::string, int>& ids);

GroundPoints ExtractGroundPoints(const StepResult& result);

// Accumulates the CLEAR MOT and identity metrics of ground-plane tracks. Add frames in order.
class ClearMotAccumulator {
 public:
  struct Match {
    int ground_truth_index;  // Both index the frame's points.
    int predicted_index;
    bool is_switch;
  };
  struct Counts {
    int64_t ground_truth_points = 0;
    int64_t predicted_points = 0;
    int64_t matches = 0;
    int64_t switches = 0;
    int64_t fragmentations = 0;  // Runs of misses between two matches.
    double distance_m = 0;       // Summed over the matches.
  };
  struct Coverage {
    int64_t people = 0;
    int64_t mostly_tracked = 0;  // Matched in at least 80% of their frames.
    int64_t mostly_lost = 0;     // Matched in under 20% of their frames.
  };

  explicit ClearMotAccumulator(double gate_m = 1) : gate_m_(gate_m) {}
  std::vector<Match> Add(const GroundPoints& ground_truth, const GroundPoints& predicted);

  // 1 - (misses + false positives + id switches) / ground-truth points.
  double ComputeMota() const;
  // The F1 score of the points under the optimal one-to-one assignment of ids.
  double ComputeIdf1() const;
  // The number of true positives under that assignment (IDTP).
  int64_t CountIdentityMatches() const;
  Coverage ComputeCoverage() const;
  const Counts& counts() const { return counts_; }

 private:
  struct IdentityStats {
    int last_match = -1;
    int64_t frames = 0;
    int64_t matches = 0;
    int64_t frames_at_last_match = 0;
  };

  double gate_m_;
  std::map<std::string, int> ground_truth_ids_, predicted_ids_;
  std::vector<IdentityStats> people_;
  std::map<std::pair<int, int>, int64_t> pair_frame_counts_;
  Counts counts_;
};

}  // namespace epipole
