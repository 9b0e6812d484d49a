#include <algorithm>
#include <ranges>

#include "core/eval/mot_metrics.h"
#include "core/eval/report/report.h"

namespace epipole {
namespace {

using enum Series::Style;

constexpr size_t kMaxScenes = 3;
constexpr size_t kMaxWorstFrames = 3;  // Per scene.
constexpr size_t kMaxPointsPerMap = 20000;
constexpr size_t kMapColours = 7;
constexpr int kFalsePositiveColour = 1;
constexpr int kMissColour = 3;
constexpr int kSwitchColour = 4;
constexpr int kNeutralColour = 7;

struct FrameErrors {
  int64_t misses, false_positives, switches;

  explicit FrameErrors(const MotFrame& frame)
      : misses(std::ssize(frame.ground_truth) - std::ssize(frame.matches)),
        false_positives(std::ssize(frame.predicted) - std::ssize(frame.matches)),
        switches(std::ranges::count(frame.matches, true, &ClearMotAccumulator::Match::is_switch)) {}
  int64_t GetTotal() const { return misses + false_positives + switches; }
};

// Returns the frame number used in the benchmark's files.
int64_t GetBenchmarkFrameNumber(const SceneEvaluation& scene, const MotFrame& frame) {
  const auto& benchmark = scene.labelled->mot_spec;
  return benchmark ? benchmark->GetFrameNumber(frame.frame) : frame.frame;
}

Chart MakeEmptyMap(std::string title) {
  return {.title = std::move(title), .x_label = "x, m", .y_label = "y, m", .is_map = true};
}

std::vector<Chart> MakeMotTimelines(const SceneEvaluation& scene, const std::string& prefix) {
  Chart people{prefix + "People over time", "Frame", "People"};
  people.series = {{"Labelled", {}, kFaint, kNeutralColour}, {"Predicted", {}, kLine, 0}};
  Chart errors{prefix + "Cumulative errors", "Frame", "Errors"};
  errors.series = {{"Misses", {}, kLine, kMissColour},
                   {"False positives", {}, kLine, kFalsePositiveColour},
                   {"Switches", {}, kLine, kSwitchColour}};
  Eigen::Vector3d sums = Eigen::Vector3d::Zero();
  for (const MotFrame& frame : scene.mot.frames) {
    const int64_t number = GetBenchmarkFrameNumber(scene, frame);
    people.series[0].points.emplace_back(number, frame.ground_truth.size());
    people.series[1].points.emplace_back(number, frame.predicted.size());
    const FrameErrors counts(frame);
    sums += Eigen::Vector3d(counts.misses, counts.false_positives, counts.switches);
    for (int kind = 0; kind < 3; ++kind)
      errors.series[kind].points.emplace_back(number, sums[kind]);
  }
  if (!scene.mot.has_identities) errors.series.pop_back();
  return {people, errors};
}

Chart MakeTrajectoryMap(const MotSequence& sequence, GroundPoints MotFrame::* side,
                        std::string title) {
  std::map<std::string_view, std::vector<std::pair<int64_t, Eigen::Vector2d>>> tracks;
  size_t points = 0;
  for (const MotFrame& frame : sequence.frames) {
    for (const auto& [id, point] : frame.*side) tracks[id].emplace_back(frame.frame, point);
    points += (frame.*side).size();
  }
  Chart map = MakeEmptyMap(std::move(title));
  map.series.resize(sequence.has_identities ? kMapColours : 1,
                    {.style = sequence.has_identities ? kLine : kDots});
  size_t next = 0;
  for (const auto& [id, track] : tracks) {
    AddTrack(track, track.size() * kMaxPointsPerMap / points,
             map.series[next++ % map.series.size()]);
  }
  return map;
}

Chart MakeFrameErrorMap(const MotFrame& frame, const std::string& title) {
  Series matched{"Matched", {}, kDots, kNeutralColour}, missed{"Missed", {}, kRings, kMissColour};
  Series false_positives{"False", {}, kDots, kFalsePositiveColour},
      switched{"Switched", {}, kDots, kSwitchColour};
  std::vector<bool> is_detected(frame.ground_truth.size()), is_matched(frame.predicted.size());
  for (const auto& [person, track, is_switch] : frame.matches) {
    is_detected[person] = is_matched[track] = true;
    (is_switch ? switched : matched).points.push_back(frame.predicted[track].second);
  }
  for (size_t i = 0; i < frame.ground_truth.size(); ++i) {
    if (!is_detected[i]) missed.points.push_back(frame.ground_truth[i].second);
  }
  for (size_t i = 0; i < frame.predicted.size(); ++i) {
    if (!is_matched[i]) false_positives.points.push_back(frame.predicted[i].second);
  }
  Chart map = MakeEmptyMap(title);
  for (Series* series : {&matched, &missed, &false_positives, &switched}) {
    absl::StrAppend(&series->name, " ", series->points.size());
    if (!series->points.empty()) map.series.push_back(std::move(*series));
  }
  return map;
}

// The frames are separated in time, so that they show different failures.
std::vector<const MotFrame*> SelectWorstFrames(const MotSequence& sequence) {
  std::vector<std::pair<int64_t, const MotFrame*>> ranked;
  ranked.reserve(sequence.frames.size());
  for (const MotFrame& frame : sequence.frames)
    ranked.emplace_back(-FrameErrors(frame).GetTotal(), &frame);
  std::ranges::sort(ranked);
  const int64_t min_separation = std::ssize(sequence.frames) / 20;
  std::vector<const MotFrame*> worst;
  for (const auto& [errors, frame] : ranked) {
    if (errors == 0 || worst.size() == kMaxWorstFrames) break;
    const auto is_near = [&, at = frame](auto* other) {
      return std::abs(other - at) <= min_separation;
    };
    if (std::ranges::none_of(worst, is_near)) worst.push_back(frame);
  }
  return worst;
}

// Gives all `maps` the same axes, so that they can be compared.
void SetCommonExtent(const MotSequence& sequence, std::span<Chart> maps) {
  Eigen::Vector2d low = sequence.frames.front().ground_truth.front().second, high = low;
  for (const MotFrame& frame : sequence.frames) {
    for (const GroundPoints* side : {&frame.ground_truth, &frame.predicted}) {
      for (const auto& [id, point] : *side) {
        low = low.cwiseMin(point);
        high = high.cwiseMax(point);
      }
    }
  }
  for (Chart& map : maps) {
    map.x_range = Eigen::Vector2d(low.x(), high.x());
    map.y_range = Eigen::Vector2d(low.y(), high.y());
  }
}

}  // namespace

void AddMotCharts(const Evaluation& evaluation, Page& page) {
  if (evaluation.score.curves.contains("hota")) {
    Chart hota{"HOTA", "Similarity at least", "Score, %", {}, Eigen::Vector2d(0, 1), kPercentRange};
    for (const char* key : {"hota", "deta", "assa"}) {
      hota.series.push_back(MakeCurveSeries(evaluation.score, key, kHotaStep, kHotaStep));
    }
    page.charts.push_back(std::move(hota));
  }
  Section ground{"On the ground", "Colours distinguish tracks, and do not match between the maps."};
  Section worst_frames{"Worst moments", "The frames with the most errors, from above."};
  for (const SceneEvaluation* scene : SelectWorstScenes(evaluation, "mota", kMaxScenes)) {
    const MotSequence& sequence = scene->mot;
    const std::string prefix = evaluation.scenes.size() > 1 ? scene->labelled->name + ": " : "";
    page.charts.append_range(MakeMotTimelines(*scene, prefix) | std::views::as_rvalue);
    std::vector<Chart> maps = {
        MakeTrajectoryMap(sequence, &MotFrame::ground_truth, prefix + "Labelled"),
        MakeTrajectoryMap(sequence, &MotFrame::predicted, prefix + "Predicted")};
    for (const MotFrame* frame : SelectWorstFrames(sequence)) {
      maps.push_back(MakeFrameErrorMap(
          *frame, absl::StrCat(prefix, "Frame ", GetBenchmarkFrameNumber(*scene, *frame))));
    }
    SetCommonExtent(sequence, maps);
    std::move(maps.begin(), maps.begin() + 2, std::back_inserter(ground.charts));
    std::move(maps.begin() + 2, maps.end(), std::back_inserter(worst_frames.charts));
  }
  page.sections.push_back(std::move(ground));
  page.sections.push_back(std::move(worst_frames));
}

}  // namespace epipole
