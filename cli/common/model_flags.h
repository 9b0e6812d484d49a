#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "cli/common/output_guard.h"
#include "server/server.h"

namespace epipole::cli {

// The flags that say which models run, and how.
struct ModelFlags {
  std::vector<std::string> names;
  std::string device = "auto";
  std::string precision = "auto";
  // With 0, these are chosen from the hardware.
  int threads = 0;
  int batch_size = 0;
  int stream_count = 0;
  int step_threads = 0;

  void AddToCommand(CLI::App& command, bool allow_many = false);
  // Selects the default model of people mode, unless one is named. A `remote` server applies its
  // own default for images.
  void SetDefaultPeopleModel(bool detections, bool remote);
  // Adds the weight files among `names` as inputs.
  void AddInputs(OutputGuard& guard) const;
  // Loads the named models, or the default one, and serves them.
  absl::StatusOr<std::unique_ptr<server::Server>> StartServer(server::Options options) const;
};

// For a command that has --people and --no-consensus.
void AddViewsPerStepFlag(CLI::App& command, int& views);

// Locks the --output path of new weights. Rejects an existing file, unless it is empty.
absl::StatusOr<OutputLock> LockWeightsOutput(const std::filesystem::path& path);

// Returns the file's path in the user's cache. Downloads it, with a progress bar, if it is missing.
absl::StatusOr<std::filesystem::path> FetchWeights(const HubFile& file);

}  // namespace epipole::cli
