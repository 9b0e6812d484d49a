#include <Eigen/Geometry>
#include <algorithm>

#include "absl/strings/str_format.h"
#include "core/eval/report/report.h"
#include "core/eval/sot_accumulator.h"
#include "core/eval/sot_metrics.h"

namespace epipole {
namespace {

constexpr size_t kMaxTimelines = 6;
constexpr size_t kMaxMaps = 3;
constexpr size_t kMaxTargetsPerMap = 8;
constexpr size_t kMaxPointsPerTrack = 2000;
constexpr double kMinErrorCm = 0.1;  // The axis is logarithmic.
constexpr double kMapMargin = 0.15;

std::vector<Chart> MakeCurveCharts(const MetricValues& score) {
  if (!score.curves.contains("auc")) return {};
  const auto make_chart = [&](const char* title, const char* x_label, const char* key,
                              double step) {
    return Chart{title, x_label,      "Frames, %", {MakeCurveSeries(score, key, 0, step)},
                 {},    kPercentRange};
  };
  return {make_chart("Success", "IoU above", "auc", kOverlapStep),
          make_chart("Precision", "Centre within, pixels", "precision", 1),
          make_chart("Normalised precision", "Centre within, sizes of the target", "norm_precision",
                     kNormErrorStep)};
}

struct RankedTarget {
  double auc;
  const LabelledScene* scene;
  const TargetSequence* sequence;
};

std::vector<RankedTarget> RankTargetsByAuc(std::span<const SceneEvaluation> scenes,
                                           Protocol protocol) {
  std::vector<RankedTarget> targets;
  for (const SceneEvaluation& scene : scenes) {
    for (const TargetSequence& target : scene.sot.targets) {
      std::vector<const ViewSequence*> views;
      views.reserve(target.views.size());
      for (const ViewSequence& view : target.views) views.push_back(&view);
      targets.push_back({ComputeBoxMetrics(views, protocol).Find("auc").value_or(INFINITY),
                         scene.labelled, &target});
    }
  }
  std::ranges::stable_sort(targets, {}, &RankedTarget::auc);
  return targets;
}

Section MakeIouTimelines(const Evaluation& evaluation) {
  std::vector<RankedTarget> targets = RankTargetsByAuc(evaluation.scenes, evaluation.protocol);
  std::erase_if(targets, [](const RankedTarget& target) { return std::isinf(target.auc); });
  Section section{"IoU over time", "A line for each camera, broken while the target is hidden."};
  if (targets.size() > kMaxTimelines) {
    absl::StrAppend(&section.note, " These are the worst ", kMaxTimelines, " of ", targets.size(),
                    " targets.");
    targets.resize(kMaxTimelines);
  }
  for (const auto& [auc, scene, target] : targets) {
    const std::string prefix = evaluation.scenes.size() > 1 ? scene->name + ": " : "";
    Chart chart{absl::StrFormat("%s%s, AUC %.1f", prefix, target->id, auc), "Frame", "IoU"};
    chart.y_range = Eigen::Vector2d(0, 1);
    for (const ViewSequence& view : target->views) {
      Series series{.name = scene->scene.rig.cameras[view.camera].id, .colour = view.camera};
      for (const BoxPair& pair : view.frames) {
        series.points.emplace_back(pair.frame, pair.ground_truth.visible ? pair.iou : NAN);
      }
      chart.series.push_back(std::move(series));
    }
    section.charts.push_back(std::move(chart));
  }
  return section;
}

Series MakeTrackSeries(const std::map<int64_t, Eigen::Vector3d>& positions, Series series) {
  std::vector<std::pair<int64_t, Eigen::Vector2d>> track;
  track.reserve(positions.size());
  for (const auto& [frame, position] : positions) track.emplace_back(frame, position.head<2>());
  AddTrack(track, kMaxPointsPerTrack, series);
  return series;
}

// Adds the top-down map and, if there are ground-truth positions, the error over time.
void AddGroundCharts(const SceneEvaluation& scene, Protocol protocol, Section& section) {
  const std::string& name = scene.labelled->name;
  Chart map{.title = name + " from above", .x_label = "x, m", .y_label = "y, m", .is_map = true};
  Chart errors{
      .title = name + ": ground error", .x_label = "Frame", .y_label = "Error, cm", .log_y = true};
  Eigen::AlignedBox2d labelled;
  int colour = 0;
  for (const RankedTarget& ranked : RankTargetsByAuc({&scene, 1}, protocol)) {
    const auto& [id, views, ground_truth, predicted] = *ranked.sequence;
    if (predicted.empty() || colour == kMaxTargetsPerMap) continue;
    map.series.push_back(
        MakeTrackSeries(ground_truth, {.style = Series::Style::kFaint, .colour = colour}));
    map.series.push_back(MakeTrackSeries(predicted, {.name = id, .colour = colour}));
    Series error{.name = id, .colour = colour++};
    for (const auto& [frame, position] : ground_truth) {
      const auto it = predicted.find(frame);
      error.points.emplace_back(
          frame, it == predicted.end()
                     ? NAN
                     : std::max(100 * (it->second - position).head<2>().norm(), kMinErrorCm));
      labelled.extend(position.head<2>());
    }
    if (!ground_truth.empty()) errors.series.push_back(std::move(error));
  }
  // The axes fit the labels, so that an outlier does not shrink the plot.
  if (!labelled.isEmpty()) {
    const double margin = kMapMargin * labelled.sizes().maxCoeff();
    map.x_range = Eigen::Vector2d(labelled.min().x() - margin, labelled.max().x() + margin);
    map.y_range = Eigen::Vector2d(labelled.min().y() - margin, labelled.max().y() + margin);
  }
  if (!map.series.empty()) section.charts.push_back(std::move(map));
  if (!errors.series.empty()) section.charts.push_back(std::move(errors));
}

}  // namespace

void AddSotCharts(const Evaluation& evaluation, Page& page) {
  page.charts = MakeCurveCharts(evaluation.score);
  page.sections.push_back(MakeIouTimelines(evaluation));
  Section ground{"On the ground",
                 absl::StrCat("Broad lines are the labels, and thin ones the results. A map has ",
                              "the worst ", kMaxTargetsPerMap, " targets at most.")};
  size_t map_count = 0;
  for (const SceneEvaluation* scene : SelectWorstScenes(evaluation, "auc", SIZE_MAX)) {
    const size_t before = ground.charts.size();
    AddGroundCharts(*scene, evaluation.protocol, ground);
    if (ground.charts.size() > before && ++map_count == kMaxMaps) break;
  }
  page.sections.push_back(std::move(ground));
}

}  // namespace epipole
