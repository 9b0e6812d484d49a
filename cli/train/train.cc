#include <CLI/CLI.hpp>
#include <iostream>

#include "absl/strings/str_format.h"
#include "cli/common/console.h"
#include "cli/common/device_flag.h"
#include "cli/common/flags.h"
#include "cli/common/model_flags.h"
#include "cli/train/train_flags.h"
#include "core/base/files.h"
#include "core/model_registry/checkpoint/weight_file.h"
#include "core/nn/runtime/gpu_probe.h"
#include "core/train/history.h"
#include "core/train/trainer.h"

namespace epipole::cli {
namespace {

namespace fs = std::filesystem;

// The operations that differ between `train object` and `train crowd`.
struct NetworkTraining {
  // Returns the layer sizes of initial weights as TOML, or nullopt if they are of another network.
  std::function<std::optional<std::string>(const nn::TensorStore&)> get_sizes_toml;
  std::function<absl::StatusOr<HubFile>()> validate_and_get_backbone;
  std::function<absl::StatusOr<train::Task>(const train::DatasetSplit&,
                                            const train::InitialWeights&)>
      make_task;
};

absl::Status ValidateTrainFiles(const TrainFlags& flags) {
  if (flags.data.empty()) return InvalidArgument("name the data to train on; see --help");
  if (flags.output.empty()) return InvalidArgument("give --output FILE.safetensors");
  RETURN_IF_ERROR(ValidateOutputPath(flags.output, {".safetensors"}));
  if (fs::exists(flags.output))
    return InvalidArgument(flags.output.string(), " exists, and weights are never overwritten");
  RETURN_IF_ERROR(ValidateDevice(flags.device));
  return flags.report.empty() ? absl::OkStatus() : ValidateOutputPath(flags.report, {".html"});
}

absl::StatusOr<OutputLock> LockTrainingReport(const TrainFlags& flags) {
  if (flags.report.empty()) return OutputLock();
  OutputGuard guard;
  guard.AddInput(flags.config, "the --config file");
  guard.AddInput(flags.init, "the --init weights");
  guard.AddScene({.calibration = flags.calibration.path});
  for (const std::string& path : flags.data) guard.AddDataset(path);
  guard.AddDataset(flags.validation);
  return guard.LockOutput("--report", flags.report);
}

absl::Status RunTask(const train::Task& task, const TrainFlags& flags,
                     const train::RunDirectory& run, OutputLock& report_lock) {
  const bool bf16 = flags.precision == "bf16" || (flags.precision == "auto" && flags.UsesGpu() &&
                                                  nn::ProbeGpu().supports_bfloat16);
  train::TrainerOptions options{run.GetCheckpointPath(),
                                flags.output,
                                flags.seed,
                                flags.UsesGpu(),
                                bf16 ? nn::Precision::kBfloat16 : nn::Precision::kFloat32,
                                flags.GetThreadCount(),
                                flags.checkpoint_interval_s};
  std::optional<Progress> progress;
  const train::Stage* current_stage = nullptr;
  int64_t first_step = 0;
  options.on_step = [&](const train::Stage& stage, int64_t step) {
    if (std::exchange(current_stage, &stage) != &stage) {
      first_step = step;
      progress.emplace(stage.name, "steps", stage.optimisation.steps - step);
      if (step > 0) progress->PrintMessage(absl::StrCat(stage.name, " resumes from step ", step));
      if (stage.data.validation.sources.empty())
        options.warn("there is too little data to hold any out for validation");
    }
    progress->Update(step - first_step);
    return !IsInterrupted();
  };
  std::mutex mutex;
  std::set<std::string> reported;
  options.warn = [&](std::string_view warning) {
    const std::lock_guard lock(mutex);
    if (reported.emplace(warning).second)
      progress->PrintMessage(absl::StrCat("warning: ", warning));
  };
  const auto write_report = [&](const train::History& history) -> absl::Status {
    if (flags.report.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(WriteFileAtomically(
        flags.report, train::RenderTrainingReport(flags.output.filename(), history)));
    // The lock was on the file that has just been replaced.
    ASSIGN_OR_RETURN(report_lock, OutputGuard().LockOutput("--report", flags.report));
    return absl::OkStatus();
  };
  options.on_validation = [&](const train::History& history) {
    if (!history.empty()) progress->PrintMessage(FormatRecord(history.back()));
    // A failure to write the report must not abort the training run.
    if (const absl::Status written = write_report(history); !written.ok())
      options.warn(written.message());
  };
  ASSIGN_OR_RETURN(const train::History history, train::Train(task, options));
  return write_report(history);
}

absl::Status RunTrain(CLI::App& command, const TrainFlags& flags, bool self_label,
                      const NetworkTraining& network) try {
  if (!flags.config.empty()) RETURN_IF_ERROR(ReadConfig(flags.config, command));
  if (flags.print_config) {
    std::cout << GetPresetText(command.get_name(), flags);
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(ValidateTrainFiles(flags));
  train::InitialWeights start{flags.init.empty() ? nullptr : OpenWeightFile(flags.init),
                              flags.init.empty()};
  const std::optional<std::string> sizes =
      start.is_backbone ? "" : network.get_sizes_toml(*start.weights);
  if (!sizes)
    return InvalidArgument("--init ", flags.init, ": these are not weights that `train ",
                           command.get_name(), "` makes");
  RETURN_IF_ERROR(ApplyDefaultFlags(flags, *sizes, command));
  ASSIGN_OR_RETURN(const HubFile backbone, network.validate_and_get_backbone());
  ASSIGN_OR_RETURN(const auto run,
                   train::RunDirectory::Open(flags.output, CollectRunSettings(command),
                                             flags.allow_changes ? GetOptimisationFlagNames(command)
                                                                 : std::set<std::string>()));
  ASSIGN_OR_RETURN(OutputLock report_lock, LockTrainingReport(flags));
  if (start.is_backbone) {
    ASSIGN_OR_RETURN(const fs::path file, FetchWeights(backbone));
    start.weights = OpenWeightFile(file);
  }

  InstallInterruptHandler();
  ASSIGN_OR_RETURN(const train::DatasetSplit data, OpenTrainingData(flags, self_label, *run));
  RETURN_IF_ERROR(run->RecordSettings({{"training data", data.training.ComputeFingerprint()}}));
  ASSIGN_OR_RETURN(const train::Task task, network.make_task(data, start));
  RETURN_IF_ERROR(RunTask(task, flags, *run, report_lock));
  run->DeleteProgress();
  absl::PrintF("%s\n", flags.output.string());
  return absl::OkStatus();
} catch (const std::invalid_argument& error) {
  return InvalidArgument(error.what());
}

Action DefineTrainObjectCommand(CLI::App& command) {
  const auto flags = std::make_shared<TrainFlags>();
  const auto options = std::make_shared<train::SotOptions>();
  flags->AddToCommand(command);
  AddObjectFlags(command, *options);
  const NetworkTraining network{
      [](const nn::TensorStore& weights) {
        const auto config = models::mitracker::Config::FromWeights(weights);
        return config.IsPaper() ? std::optional(ToToml(config)) : std::nullopt;
      },
      [options] {
        options->network.hyperparameters.Validate();
        return GetDinov2Weights(options->network.width);
      },
      [options](const auto& data, const auto& start) {
        return train::MakeSotTask(*options, data, start);
      }};
  return [=, &command] { return RunTrain(command, *flags, /*self_label=*/false, network); };
}

Action DefineTrainCrowdCommand(CLI::App& command) {
  struct Flags {
    TrainFlags common;
    train::MotOptions options;
    bool self_label = false;
    std::vector<double> area;

    std::optional<GroundArea> GetArea() const {
      return area.empty() ? std::nullopt
                          : std::optional(GroundArea{{area[0], area[1]}, {area[2], area[3]}});
    }
  };
  const auto flags = std::make_shared<Flags>();
  flags->common.AddToCommand(command);
  command.add_flag("--self-label", flags->self_label,
                   "Label the scenes with the default crowd tracker");
  AddAreaFlag(command, flags->area, "Of the map, in metres; give `track` the same");
  AddCrowdFlags(command, flags->options);
  const NetworkTraining network{
      [](const nn::TensorStore& weights) {
        const auto config = models::mvtracktrans::Config::FromWeights(weights);
        return config ? std::optional(ToToml(*config)) : std::nullopt;
      },
      [flags]() -> absl::StatusOr<HubFile> {
        flags->options.network.Validate();
        if (const auto area = flags->GetArea())
          RETURN_IF_ERROR(AnnotateStatus("--area", Validate(*area)));
        return GetResNet18Weights();
      },
      [flags](const auto& data, const auto& start) {
        return train::MakeMotTask(flags->options, data, start, flags->GetArea());
      }};
  return [=, &command] { return RunTrain(command, flags->common, flags->self_label, network); };
}

}  // namespace

Action DefineTrainCommand(CLI::App& command) {
  command.require_subcommand(1);
  CLI::App* object = command.add_subcommand("object", "Train MITracker");
  const Action train_object = DefineTrainObjectCommand(*object);
  const Action train_crowd =
      DefineTrainCrowdCommand(*command.add_subcommand("crowd", "Train MVTrackTrans"));
  return [=] { return object->parsed() ? train_object() : train_crowd(); };
}

}  // namespace epipole::cli
