#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "cli/common/scene_flags.h"
#include "core/train/dataset.h"
#include "core/train/options.h"
#include "core/train/run_directory.h"

namespace epipole::cli {

// The flags that `train object` and `train crowd` share.
struct TrainFlags {
  std::vector<std::string> data;
  std::string validation;
  CalibrationFlags calibration;
  std::filesystem::path output, report;
  std::string preset, config, init;
  bool print_config = false;
  bool allow_changes = false;
  int64_t frames = INT64_MAX;
  int seed = 1;
  std::string device = "auto";
  std::string precision = "auto";
  int threads = 0;
  double checkpoint_interval_s = 60;

  void AddToCommand(CLI::App& command);
  bool UsesGpu() const;
  int GetThreadCount() const;
};

void AddObjectFlags(CLI::App& command, train::SotOptions& options);
void AddCrowdFlags(CLI::App& command, train::MotOptions& options);

// Sets the flags that the command line and the config file left unset: first from
// `init_sizes_toml`, the layer sizes of the --init weights, then from the preset.
absl::Status ApplyDefaultFlags(const TrainFlags& flags, const std::string& init_sizes_toml,
                               CLI::App& command);

// The flags that the weights depend on.
train::RunDirectory::Settings CollectRunSettings(const CLI::App& command);
// The flags that --allow-changes may change: all but the data, the network and the run options.
std::set<std::string> GetOptimisationFlagNames(const CLI::App& command);

std::string ToToml(const models::mitracker::Config& config);
std::string ToToml(const models::mvtracktrans::Config& config);
std::string_view GetPresetText(const std::string& kind, const TrainFlags& flags);

// Opens the scenes in `flags`, with their labels or, if `self_label`, with pseudo-labels from the
// default tracker.
absl::StatusOr<train::DatasetSplit> OpenTrainingData(const TrainFlags& flags, bool self_label,
                                                     const train::RunDirectory& run_directory);

}  // namespace epipole::cli
