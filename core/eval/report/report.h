// An evaluation as text, as JSON and as the page that `epipole eval --report` writes.
#pragma once

#include "core/eval/evaluation.h"
#include "core/visualisation/page.h"

namespace epipole {

std::string FormatSummaryText(const Evaluation& evaluation);
std::string FormatSummaryJson(const Evaluation& evaluation);

// Reads a few frames of the recordings, where they exist.
Page BuildReport(const Evaluation& evaluation, std::string title, const std::string& subtitle);

// The rest is shared by the sources of this directory.

inline const Eigen::Vector2d kPercentRange(0, 100);

// The values of a curve at evenly spaced thresholds.
Series MakeCurveSeries(const MetricValues& score, std::string_view key, double first, double step);
// Appends `track` to `series`, subsampled to about `max_points`, with a line break at each gap.
void AddTrack(const std::vector<std::pair<int64_t, Eigen::Vector2d>>& track, size_t max_points,
              Series& series);
// Returns up to `max_count` scenes, in ascending order of the metric `key`.
std::vector<const SceneEvaluation*> SelectWorstScenes(const Evaluation& evaluation,
                                                      std::string_view key, size_t max_count);

void AddSotCharts(const Evaluation& evaluation, Page& page);
Section MakeFailureCaseSection(const Evaluation& evaluation);
void AddMotCharts(const Evaluation& evaluation, Page& page);

}  // namespace epipole
