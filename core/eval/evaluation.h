// Scores the results of one scene or many.
#pragma once

#include "core/eval/metrics.h"
#include "core/eval/mot_metrics.h"
#include "core/eval/sot_metrics.h"

namespace epipole {

struct EvalOptions {
  Protocol protocol = Protocol::kVisible;
  bool people = false;                        // If false, the mode is inferred from the results.
  std::optional<std::filesystem::path> init;  // Overrides the scene's init.json.
  std::optional<double> gate_m;  // Overrides the benchmark's gate, or the default of 1 m.
};

struct SceneEvaluation {
  const LabelledScene* labelled;
  MetricValues score;
  SotSequence sot;  // One of these two is empty.
  MotSequence mot;
};

struct Evaluation {
  bool people = false;
  Protocol protocol = Protocol::kVisible;
  MetricValues score;
  std::vector<SceneEvaluation> scenes;
  std::map<std::string, MetricValues> attributes;
  std::vector<std::string> warnings;
};

// `results` is as for FindResults. The scenes, at least one, must outlive the evaluation.
absl::StatusOr<Evaluation> Evaluate(std::span<const LabelledScene> scenes,
                                    const std::filesystem::path& results,
                                    const EvalOptions& options);

}  // namespace epipole
