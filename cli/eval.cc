#include <CLI/CLI.hpp>

#include "absl/strings/match.h"
#include "cli/commands.h"
#include "cli/common/console.h"
#include "cli/common/output_guard.h"
#include "cli/common/scene_flags.h"
#include "core/base/directory.h"
#include "core/base/files.h"
#include "core/datasets/ground_file.h"
#include "core/eval/report/report.h"
#include "core/parsing/csv_reader.h"

namespace epipole::cli {
namespace {

namespace fs = std::filesystem;

constexpr double kMinGateM = 1e-3;
constexpr double kMaxGateM = 100;

struct EvalFlags {
  fs::path labels;
  fs::path results;
  CalibrationFlags calibration;
  SplitFlag split;
  std::string benchmark;
  std::vector<int64_t> frames;
  std::string protocol = "visible";
  EvalOptions options;
  bool json = false;
  std::optional<fs::path> report;
};

// A file of ground-truth cells does not name its grid, but its path often does.
absl::StatusOr<MotBenchmarkSpec> InferMotBenchmark(const EvalFlags& flags) {
  const std::string hint =
      flags.benchmark.empty() ? fs::absolute(flags.labels).string() : flags.benchmark;
  const auto is_named = [&](auto& spec) { return absl::StrContainsIgnoreCase(hint, spec.name); };
  if (std::ranges::count_if(GetMotBenchmarks(), is_named) == 1) {
    return *std::ranges::find_if(GetMotBenchmarks(), is_named);
  }
  return InvalidArgument(flags.labels.string(),
                         ": give the scene's directory or, for a crowd benchmark's ",
                         "file of ground-truth cells, add --benchmark NAME");
}

absl::StatusOr<std::vector<LabelledScene>> FindLabels(const EvalFlags& flags, Split split) {
  if (std::error_code error; !fs::is_regular_file(flags.labels, error)) {
    if (flags.benchmark.empty() || !fs::is_directory(flags.labels, error)) {
      return FindLabelledScenes(flags.labels, split, flags.calibration.GetSource());
    }
    return InvalidArgument("--benchmark is for a file of ground-truth cells, not for a directory");
  }
  ASSIGN_OR_RETURN(MotBenchmarkSpec spec, InferMotBenchmark(flags));
  return ReadGroundLabels(flags.labels, std::move(spec), split);
}

std::string MakeReportSubtitle(const EvalFlags& flags, const std::vector<LabelledScene>& scenes) {
  const LabelledScene& first = scenes.front();
  const bool is_split =
      first.mot_spec || (first.benchmark != Benchmark::kNone && scenes.size() > 1);
  return absl::StrCat("Results ", GetFileName(flags.results),
                      is_split ? absl::StrCat(", split ", flags.split.name) : "",
                      flags.frames.empty()
                          ? ""
                          : absl::StrCat(", frames ", flags.frames[0], " to ", flags.frames[1]),
                      ".");
}

absl::StatusOr<OutputLock> LockReport(const EvalFlags& flags,
                                      std::span<const LabelledScene> scenes) {
  OutputGuard guard;
  guard.AddInput(flags.results, "the results", {".csv", ".jsonl", ".txt"});
  guard.AddDataset(flags.labels);
  if (flags.options.init) guard.AddInput(*flags.options.init, "the --init file");
  for (const LabelledScene& scene : scenes) guard.AddScene(scene.scene);
  return flags.report ? guard.LockOutput("--report", *flags.report) : OutputLock();
}

absl::Status RunEval(EvalFlags flags) {
  if (flags.report) RETURN_IF_ERROR(ValidateOutputPath(*flags.report, {".html", ".htm"}));
  if (!flags.frames.empty() && flags.frames[0] > flags.frames[1]) {
    return InvalidArgument("--frames must be FIRST,LAST, the earlier one first");
  }
  if (const auto gate = flags.options.gate_m; gate && !(*gate >= kMinGateM && *gate <= kMaxGateM)) {
    return InvalidArgument("--gate must be from ", kMinGateM, " to ", kMaxGateM, " metres");
  }
  flags.options.protocol = flags.protocol == "official" ? Protocol::kOfficial : Protocol::kVisible;
  const auto find_labels = [&](Split split) { return FindLabels(flags, split); };
  ASSIGN_OR_RETURN(auto scenes, flags.split.SelectScenes(flags.labels, "test", find_labels));
  for (LabelledScene& scene : scenes) {
    if (!flags.frames.empty()) KeepFrames(flags.frames[0], flags.frames[1], scene.labels);
  }

  ASSIGN_OR_RETURN(const OutputLock lock, LockReport(flags, scenes));
  ASSIGN_OR_RETURN(const Evaluation evaluation, Evaluate(scenes, flags.results, flags.options));
  PrintWarnings(evaluation.warnings);
  const std::string subtitle = MakeReportSubtitle(flags, scenes);
  RETURN_IF_ERROR(WriteToStdout(flags.json ? FormatSummaryJson(evaluation)
                                           : subtitle + " " + FormatSummaryText(evaluation)));
  if (!flags.report) return absl::OkStatus();
  const std::string title = scenes.size() == 1 ? scenes.front().name : GetFileName(flags.labels);
  return WriteFile(*flags.report, RenderPage(BuildReport(evaluation, title, subtitle)));
}

}  // namespace

Action DefineEvalCommand(CLI::App& command) {
  const auto flags = std::make_shared<EvalFlags>();
  command
      .add_option("labels", flags->labels,
                  "A labelled scene, a directory of scenes, a benchmark or one of its sequences")
      ->type_name("PATH")
      ->required();
  command
      .add_option("results", flags->results,
                  "`track`'s CSV or JSON Lines, the benchmark's format, or a directory of such")
      ->type_name("PATH")
      ->required();
  command.add_flag("--json", flags->json, "Print one JSON object");
  command
      .add_option("--report", flags->report, "Write an HTML report with plots and failure cases")
      ->type_name("FILE.html");
  command
      .add_option("--protocol", flags->protocol,
                  "For objects: exclude occluded frames, or count them as MITracker's script does")
      ->check(CLI::IsMember({"visible", "official"}));
  flags->calibration.AddToCommand(command);
  flags->split.AddToCommand(command, "The benchmark split; test by default");
  command.add_option("--frames", flags->frames, "Score only these, counted from 0")
      ->type_name("FIRST,LAST")
      ->delimiter(',')
      ->expected(2)
      ->allow_extra_args(false);
  CLI::Option* init =
      command.add_option("--init", flags->options.init, "The initial boxes, if not the scene's")
          ->type_name("FILE");
  command.add_flag("--people", flags->options.people, "Score people, whatever their ids suggest")
      ->excludes(init);
  command.add_option("--gate", flags->options.gate_m, "For people: the maximum matching distance")
      ->type_name("METRES");
  command.add_option("--benchmark", flags->benchmark, "The grid of a file of ground-truth cells")
      ->check(CLI::IsMember({"wildtrack", "multiviewx", "citytrack", "mvcrowdtrack"},
                            CLI::ignore_case));
  return [flags] { return RunEval(*flags); };
}

}  // namespace epipole::cli
