#include "core/eval/clear_mot.h"

#include <algorithm>

namespace epipole {

std::vector<AssignmentEdge> FindPairsWithinDistance(const GroundPoints& ground_truth,
                                                    const GroundPoints& predicted, double gate_m) {
  // SpatialIndex2d truncates dense clusters, and a metric must be exact.
  std::vector<std::pair<double, int>> by_x;
  for (int column = 0; column < std::ssize(predicted); ++column) {
    if (predicted[column].second.allFinite())
      by_x.emplace_back(predicted[column].second.x(), column);
  }
  std::ranges::sort(by_x);
  const double window = 1.001 * gate_m;
  std::vector<AssignmentEdge> pairs;
  for (int row = 0; row < std::ssize(ground_truth); ++row) {
    const Eigen::Vector2d& point = ground_truth[row].second;
    for (auto it = std::ranges::lower_bound(by_x, std::pair(point.x() - window, 0));
         it != by_x.end() && it->first <= point.x() + window; ++it) {
      // Compares squared distances, as py-motmetrics does: grid labels lie exactly on the gate.
      const double squared_distance = (point - predicted[it->second].second).squaredNorm();
      if (squared_distance <= gate_m * gate_m)
        pairs.push_back({row, it->second, std::sqrt(squared_distance)});
    }
  }
  return pairs;
}

std::vector<AssignmentEdge> MatchNearest(const std::vector<AssignmentEdge>& pairs, size_t rows,
                                         size_t columns) {
  double max_distance = 1;
  for (const AssignmentEdge& pair : pairs) max_distance = std::max(max_distance, pair.score);
  // The offset makes one more match outweigh any total distance.
  std::vector<AssignmentEdge> candidates = pairs;
  for (AssignmentEdge& candidate : candidates)
    candidate.score = max_distance * static_cast<double>(rows + 1) - candidate.score;
  std::vector<AssignmentEdge> matches;
  for (const int index :
       SolveAssignment(candidates, static_cast<int>(rows), static_cast<int>(columns))) {
    matches.push_back(pairs[index]);
  }
  return matches;
}

std::vector<int> MapIdsToIndices(const GroundPoints& points, std::map<std::string, int>& ids) {
  std::vector<int> indices;
  indices.reserve(points.size());
  for (const auto& [id, point] : points) {
    indices.push_back(ids.try_emplace(id, ids.size()).first->second);
  }
  return indices;
}

GroundPoints ExtractGroundPoints(const StepResult& result) {
  GroundPoints points;
  for (const TargetResult& target : result.targets) {
    if (target.world) points.emplace_back(target.id, target.world->position.head<2>());
  }
  return points;
}

std::vector<ClearMotAccumulator::Match> ClearMotAccumulator::Add(const GroundPoints& ground_truth,
                                                                 const GroundPoints& predicted) {
  const std::vector<int> people = MapIdsToIndices(ground_truth, ground_truth_ids_);
  const std::vector<int> tracks = MapIdsToIndices(predicted, predicted_ids_);
  people_.resize(ground_truth_ids_.size());
  for (const int person : people) ++people_[person].frames;
  counts_.ground_truth_points += std::ssize(ground_truth);
  counts_.predicted_points += std::ssize(predicted);

  std::vector<Match> matches;
  std::vector<bool> person_matched(ground_truth.size()), track_matched(predicted.size());
  const auto is_matched = [&](const AssignmentEdge& pair) {
    return person_matched[pair.row] || track_matched[pair.column];
  };
  const auto add_match = [&](const AssignmentEdge& pair) {
    IdentityStats& person = people_[people[pair.row]];
    const bool was_matched = person.last_match >= 0;
    matches.push_back(
        {pair.row, pair.column, was_matched && person.last_match != tracks[pair.column]});
    counts_.switches += matches.back().is_switch ? 1 : 0;
    counts_.fragmentations +=
        was_matched && person.frames > person.frames_at_last_match + 1 ? 1 : 0;
    counts_.distance_m += pair.score;
    ++counts_.matches;
    person = {tracks[pair.column], person.frames, person.matches + 1, person.frames};
    person_matched[pair.row] = track_matched[pair.column] = true;
  };
  std::vector<AssignmentEdge> gated = FindPairsWithinDistance(ground_truth, predicted, gate_m_);
  for (const AssignmentEdge& pair : gated) {
    ++pair_frame_counts_[{people[pair.row], tracks[pair.column]}];
    if (people_[people[pair.row]].last_match == tracks[pair.column] && !is_matched(pair))
      add_match(pair);
  }
  std::erase_if(gated, is_matched);
  for (const AssignmentEdge& pair : MatchNearest(gated, ground_truth.size(), predicted.size()))
    add_match(pair);
  return matches;
}

double ClearMotAccumulator::ComputeMota() const {
  const int64_t errors = counts_.ground_truth_points + counts_.predicted_points -
                         2 * counts_.matches + counts_.switches;
  return 1 - static_cast<double>(errors) / static_cast<double>(counts_.ground_truth_points);
}

double ClearMotAccumulator::ComputeIdf1() const {
  return 2 * static_cast<double>(CountIdentityMatches()) /
         static_cast<double>(counts_.ground_truth_points + counts_.predicted_points);
}

int64_t ClearMotAccumulator::CountIdentityMatches() const {
  std::vector<AssignmentEdge> candidates;
  candidates.reserve(pair_frame_counts_.size());
  for (const auto& [ids, frames] : pair_frame_counts_) {
    candidates.push_back({ids.first, ids.second, static_cast<double>(frames)});
  }
  int64_t match_count = 0;
  for (const int index :
       SolveAssignment(candidates, std::ssize(ground_truth_ids_), std::ssize(predicted_ids_))) {
    match_count += static_cast<int64_t>(candidates[index].score);
  }
  return match_count;
}

ClearMotAccumulator::Coverage ClearMotAccumulator::ComputeCoverage() const {
  Coverage coverage{.people = std::ssize(people_)};
  for (const IdentityStats& person : people_) {
    coverage.mostly_tracked += 5 * person.matches >= 4 * person.frames ? 1 : 0;
    coverage.mostly_lost += 5 * person.matches < person.frames ? 1 : 0;
  }
  return coverage;
}

}  // namespace epipole
