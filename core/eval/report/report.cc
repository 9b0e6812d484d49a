#include "core/eval/report/report.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "core/eval/mot_metrics.h"

namespace epipole {
namespace {

using Json = nlohmann::ordered_json;
using NamedScores = std::vector<std::pair<std::string, const MetricValues*>>;

// Appends the unit, unless it is percent.
std::string FormatHeading(const MetricSpec& metric) {
  const std::string unit = metric.GetUnitName();
  return absl::StrCat(metric.title, unit.empty() || unit == "%" ? "" : " (" + unit + ")");
}

Table MakeMetricTable(const std::string& heading, const NamedScores& scores, bool with_counts) {
  Table table{{heading}};
  for (const auto& [name, score] : scores) table.rows.push_back({name});
  for (const MetricSpec& metric : GetMetricSpecs()) {
    if (!metric.is_headline && !with_counts) continue;
    const auto has_metric = [&](const auto& entry) { return !!entry.second->Find(metric.key); };
    if (std::ranges::none_of(scores, has_metric)) continue;
    table.header.push_back(FormatHeading(metric));
    for (size_t row = 0; row < scores.size(); ++row) {
      const auto value = scores[row].second->Find(metric.key);
      table.rows[row].push_back(value ? metric.Format(*value) : "-");
    }
  }
  return table;
}

std::string FormatTable(Table table) {
  if (table.rows.empty()) return "";
  if (!table.header.empty()) table.rows.insert(table.rows.begin(), table.header);
  std::vector<int> widths(table.rows.front().size());
  for (const auto& row : table.rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max<int>(widths[i], row[i].size());
  }
  std::string text = "\n";
  for (const auto& row : table.rows) {
    absl::StrAppendFormat(&text, "%-*s", widths[0], row[0]);
    for (size_t i = 1; i < row.size(); ++i)
      absl::StrAppendFormat(&text, "  %*s", widths[i], row[i]);
    text += '\n';
  }
  return text;
}

Json MetricsToJson(const MetricValues& score) {
  Json object = Json::object();
  for (const MetricSpec& metric : GetMetricSpecs()) {
    const auto value = score.Find(metric.key);
    if (!value) continue;
    object[std::string(metric.key)] = metric.unit == MetricSpec::Unit::kCount
                                          ? Json(std::llround(*value))
                                          : Json(std::round(*value * 1e8) / 1e8);
  }
  return object;
}

// Returns a sentence that states the mode, the scene count and the protocol.
std::string DescribeEvaluation(const Evaluation& evaluation) {
  const size_t count = evaluation.scenes.size();
  const std::string scenes = count > 1 ? absl::StrCat(" in ", count, " scenes") : "";
  if (!evaluation.people) {
    return absl::StrCat("Objects", scenes,
                        evaluation.protocol == Protocol::kOfficial
                            ? ", with hidden frames counted as MITracker's script does."
                            : ", with hidden frames excluded.");
  }
  const MotSequence& sequence = evaluation.scenes.front().mot;
  return absl::StrCat("People", scenes, ", matched within ", kDetectionGateM, " m for detection",
                      sequence.has_identities
                          ? absl::StrCat(" and ", sequence.gate_m, " m for tracking.")
                          : ". Without ids, tracking is not scored.");
}

Table MakeSceneTable(const Evaluation& evaluation) {
  if (evaluation.scenes.size() < 2) return {};
  NamedScores scores;
  for (const auto& scene : evaluation.scenes)
    scores.emplace_back(scene.labelled->name, &scene.score);
  return MakeMetricTable("Scene", scores, /*with_counts=*/false);
}

Table MakeAttributeTable(const Evaluation& evaluation) {
  NamedScores scores;
  for (const auto& [name, score] : evaluation.attributes) scores.emplace_back(name, &score);
  return MakeMetricTable("Attribute", scores, /*with_counts=*/true);
}

}  // namespace

std::string FormatSummaryText(const Evaluation& evaluation) {
  Table metrics;
  for (const MetricSpec& metric : GetMetricSpecs()) {
    const auto value = evaluation.score.Find(metric.key);
    if (value) metrics.rows.push_back({FormatHeading(metric), metric.Format(*value)});
  }
  return absl::StrCat(DescribeEvaluation(evaluation), "\n", FormatTable(MakeSceneTable(evaluation)),
                      FormatTable(MakeAttributeTable(evaluation)), FormatTable(std::move(metrics)));
}

std::string FormatSummaryJson(const Evaluation& evaluation) {
  Json summary = MetricsToJson(evaluation.score);
  for (const auto& [name, score] : evaluation.attributes)
    summary["attributes"][name] = MetricsToJson(score);
  if (evaluation.scenes.size() > 1) {
    // Appended directly, because ordered_json's operator[] is linear in the number of keys.
    Json::object_t scenes;
    for (const SceneEvaluation& scene : evaluation.scenes) {
      scenes.emplace_back(scene.labelled->name, MetricsToJson(scene.score));
    }
    summary["scenes"] = std::move(scenes);
  }
  return summary.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

Page BuildReport(const Evaluation& evaluation, std::string title, const std::string& subtitle) {
  Page page{std::move(title), absl::StrCat(subtitle, " ", DescribeEvaluation(evaluation))};
  Section other_metrics{"Other figures"};
  for (const MetricSpec& metric : GetMetricSpecs()) {
    const auto value = evaluation.score.Find(metric.key);
    if (!value) continue;
    (metric.is_headline ? page.metrics : other_metrics.metrics)
        .push_back({std::string(metric.title), metric.Format(*value), metric.GetUnitName()});
  }
  if (evaluation.people) {
    AddMotCharts(evaluation, page);
  } else {
    AddSotCharts(evaluation, page);
    page.sections.push_back(MakeFailureCaseSection(evaluation));
  }
  page.sections.push_back({.title = "By attribute",
                           .note = "A view counts for each attribute that any of its frames has.",
                           .table = MakeAttributeTable(evaluation)});
  page.sections.push_back({.title = "By scene", .table = MakeSceneTable(evaluation)});
  page.sections.push_back(std::move(other_metrics));
  return page;
}

Series MakeCurveSeries(const MetricValues& score, std::string_view key, double first, double step) {
  const MetricSpec& metric = *std::ranges::find(GetMetricSpecs(), key, &MetricSpec::key);
  Series series{absl::StrCat(metric.title, " ", metric.Format(score.values.at(key)))};
  for (const double value : score.curves.at(key)) {
    series.points.emplace_back(first + step * static_cast<double>(series.points.size()), value);
  }
  return series;
}

void AddTrack(const std::vector<std::pair<int64_t, Eigen::Vector2d>>& track, size_t max_points,
              Series& series) {
  constexpr int64_t kMaxBridgedGapFrames = 10;
  const size_t stride = 1 + track.size() / std::max<size_t>(max_points, 1);
  for (size_t i = 0; i < track.size(); ++i) {
    const bool is_segment_end =
        i + 1 == track.size() || track[i + 1].first > track[i].first + kMaxBridgedGapFrames;
    if (is_segment_end || i % stride == 0) series.points.push_back(track[i].second);
    if (is_segment_end) series.points.emplace_back(NAN, NAN);
  }
}

std::vector<const SceneEvaluation*> SelectWorstScenes(const Evaluation& evaluation,
                                                      std::string_view key, size_t max_count) {
  std::vector<const SceneEvaluation*> scenes;
  scenes.reserve(evaluation.scenes.size());
  for (const SceneEvaluation& scene : evaluation.scenes) scenes.push_back(&scene);
  std::ranges::stable_sort(scenes, {},
                           [&](auto* scene) { return scene->score.Find(key).value_or(INFINITY); });
  scenes.resize(std::min(scenes.size(), max_count));
  return scenes;
}

}  // namespace epipole
