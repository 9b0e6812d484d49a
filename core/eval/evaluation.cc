#include "core/eval/evaluation.h"

#include <algorithm>

namespace epipole {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<std::vector<TargetSpec>> LoadTargetSpecs(
    const LabelledScene& scene, const EvalOptions& options,
    std::vector<std::string>* warnings = nullptr) {
  if (const auto file = options.init ? options.init : scene.scene.targets_file) {
    return ReadTargetsFile(*file, warnings);
  }
  std::vector<TargetSpec> targets;
  targets.reserve(scene.labels.targets.size());
  for (const LabelledTarget& target : scene.labels.targets) targets.push_back({{target.id}});
  return targets;
}

// In a scene labelled for both modes, single-object results have the ids of the initial boxes.
absl::StatusOr<bool> IsMotResult(const Results& results, const LabelledScene& scene,
                                 const EvalOptions& options) {
  if (options.people || scene.mot_spec) return true;
  if (options.init || !scene.labels.mot_area) return false;
  if (!scene.scene.targets_file) return true;
  ASSIGN_OR_RETURN(const auto targets, LoadTargetSpecs(scene, options));
  return !std::ranges::all_of(results.targets, [&](const auto& predicted) {
    return std::ranges::any_of(targets,
                               [&](auto& spec) { return spec.init.id == predicted.first; });
  });
}

// Warns of a truncated or differently numbered file, which would otherwise just score poorly.
std::optional<std::string> CheckFrameCoverage(const Results& results, int64_t first, int64_t last) {
  int64_t first_predicted = INT64_MAX, last_predicted = -1;
  const auto extend_range = [&](const auto& by_frame) {
    if (by_frame.empty()) return;
    first_predicted = std::min(first_predicted, by_frame.begin()->first);
    last_predicted = std::max(last_predicted, by_frame.rbegin()->first);
  };
  for (const auto& [id, target] : results.targets) {
    extend_range(target.positions);
    for (const auto& [camera, boxes] : target.boxes) extend_range(boxes);
  }
  if (last_predicted < 0) return "the results have no frame of the scene";
  constexpr int64_t kToleranceFrames = 5;  // A tracker needs a few frames to confirm a track.
  if (first_predicted <= first + kToleranceFrames && last_predicted >= last - kToleranceFrames)
    return std::nullopt;
  return absl::StrCat("the results cover frames ", first_predicted, " to ", last_predicted,
                      ", and the labels ", first, " to ", last, "; the others count as missed");
}

class Evaluator {
 public:
  Evaluator(fs::path results, const EvalOptions& options)
      : path_(std::move(results)), options_(options) {
    evaluation_.protocol = options.protocol;
  }

  absl::Status Add(const LabelledScene& scene, const Results& results) {
    ASSIGN_OR_RETURN(const bool people, IsMotResult(results, scene, options_));
    if (!evaluation_.scenes.empty() && people != evaluation_.people) {
      return InvalidArgument(path_.string(),
                             ": it has results of objects and of people; keep them in ",
                             "separate directories");
    }
    evaluation_.people = people;
    SceneEvaluation scored{&scene};
    first_frame_ = INT64_MAX;
    last_frame_ = -1;
    RETURN_IF_ERROR(people ? ScorePeople(results, scored) : ScoreTargets(results, scored));
    if (scored.score.values.empty()) {
      return InvalidArgument(scene.name, ": no frame has a label to score",
                             people ? " inside the area of people.json" : " for these targets");
    }
    if (const auto warning = CheckFrameCoverage(results, first_frame_, last_frame_)) {
      evaluation_.warnings.push_back(absl::StrCat(scene.name, ": ", *warning));
    }
    for (const std::string& warning : scored.sot.warnings) {
      evaluation_.warnings.push_back(absl::StrCat(scene.name, ": ", warning));
    }
    evaluation_.scenes.push_back(std::move(scored));
    return absl::OkStatus();
  }

  Evaluation Finish() && {
    std::vector<MetricValues> scores;
    std::vector<const SotSequence*> sequences;
    std::map<std::string, std::vector<const ViewSequence*>> by_attribute;
    for (const SceneEvaluation& scene : evaluation_.scenes) {
      scores.push_back(scene.score);
      sequences.push_back(&scene.sot);
      for (const TargetSequence& target : scene.sot.targets) {
        for (const ViewSequence& view : target.views) {
          for (const std::string& name : view.attributes) by_attribute[name].push_back(&view);
        }
      }
    }
    // Benchmarks weight views equally, not sequences.
    const bool pooled =
        !evaluation_.people && evaluation_.scenes.front().labelled->benchmark != Benchmark::kNone;
    evaluation_.score =
        pooled ? ComputeSotMetrics(sequences, options_.protocol) : AverageMetrics(scores);
    overlap_.WriteTo(evaluation_.score);
    for (const auto& [name, views] : by_attribute) {
      evaluation_.attributes[name] = ComputeBoxMetrics(views, options_.protocol);
    }
    return std::move(evaluation_);
  }

 private:
  void ExtendFrameRange(int64_t first, int64_t last) {
    first_frame_ = std::min(first_frame_, first);
    last_frame_ = std::max(last_frame_, last);
  }

  absl::Status ScorePeople(const Results& results, SceneEvaluation& scored) {
    const LabelledScene& scene = *scored.labelled;
    if (!scene.labels.mot_area) {
      return InvalidArgument(scene.name,
                             ": to score people, add people.json with the labelled area");
    }
    ASSIGN_OR_RETURN(scored.mot, AnnotateStatus(scene.name, BuildMotSequence(scene, results)));
    if (scored.mot.frames.empty()) return absl::OkStatus();
    scored.mot.gate_m = options_.gate_m.value_or(scored.mot.gate_m);
    scored.score = ComputeMotMetrics(scored.mot);
    ExtendFrameRange(scored.mot.frames.front().frame, scored.mot.frames.back().frame);
    return absl::OkStatus();
  }

  absl::Status ScoreTargets(const Results& results, SceneEvaluation& scored) {
    const LabelledScene& scene = *scored.labelled;
    ASSIGN_OR_RETURN(const auto targets, LoadTargetSpecs(scene, options_, &evaluation_.warnings));
    if (targets.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(scored.sot,
                     AnnotateStatus(path_.string(),
                                    BuildSotSequence(scene, targets, results, options_.protocol)));
    const SotSequence* sequence = &scored.sot;
    scored.score = ComputeSotMetrics({&sequence, 1}, options_.protocol);
    for (const TargetSequence& target : sequence->targets) {
      for (const ViewSequence& view : target.views) {
        ExtendFrameRange(view.frames.front().frame, view.frames.back().frame);
      }
      if (const auto& ground_truth = target.ground_truth_positions; !ground_truth.empty()) {
        ExtendFrameRange(ground_truth.begin()->first, ground_truth.rbegin()->first);
      }
    }
    if (scene.benchmark != Benchmark::kGot10k) return absl::OkStatus();
    AverageOverlap scene_overlap;
    for (AverageOverlap* overlap : {&scene_overlap, &overlap_})
      overlap->Add(*sequence, scene.scene.rig);
    scene_overlap.WriteTo(scored.score);
    return absl::OkStatus();
  }

  fs::path path_;
  const EvalOptions& options_;
  Evaluation evaluation_;
  AverageOverlap overlap_;
  int64_t first_frame_ = 0, last_frame_ = 0;  // The range scored in the latest scene.
};

}  // namespace

absl::StatusOr<Evaluation> Evaluate(std::span<const LabelledScene> scenes, const fs::path& results,
                                    const EvalOptions& options) {
  if (scenes.size() > 1 && fs::is_regular_file(results)) {
    return InvalidArgument(results.string(), ": there are ", scenes.size(),
                           " scenes; pass the directory that contains their results");
  }
  Evaluator evaluator(results, options);
  std::vector<std::string> missing;
  for (const LabelledScene& scene : scenes) {
    if (scene.benchmark == Benchmark::kGot10k && scene.labels.targets[0].boxes[0].size() == 1) {
      return InvalidArgument(scene.name,
                             ": it has only its first box, as GOT-10k's test split has; ",
                             "submit those results, or score --split val");
    }
    ASSIGN_OR_RETURN(const std::optional<Results> scene_results, FindResults(results, scene));
    if (scene_results) {
      RETURN_IF_ERROR(evaluator.Add(scene, *scene_results));
    } else {
      missing.push_back(scene.name);
    }
  }
  if (missing.empty()) return std::move(evaluator).Finish();

  const std::string missing_message =
      absl::StrCat(results.string(), ": it has no results for ", missing.size(), " of ",
                   scenes.size(), " scenes, such as ", missing.front(), ".csv");
  // A score on part of a benchmark must not be mistaken for the full benchmark's.
  if (missing.size() == scenes.size() || scenes.front().benchmark != Benchmark::kNone) {
    return InvalidArgument(missing_message,
                           "; track them, or name the --split or the sequence that was tracked");
  }
  Evaluation evaluation = std::move(evaluator).Finish();
  evaluation.warnings.push_back(missing_message + "; they are excluded");
  return evaluation;
}

}  // namespace epipole
