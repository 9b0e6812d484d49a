// The flags that select scenes and their calibration.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "cli/commands.h"
#include "core/calibration/formats/import.h"
#include "core/datasets/labels.h"

namespace epipole::cli {

// The flags that give a calibration's path, and the values that its format does not store.
struct CalibrationFlags {
  std::optional<std::filesystem::path> path;
  CalibrationSource overrides;  // Its `path` is unused.

  // With `overrides_need_path`, all overrides but --up require --calibration.
  void AddToCommand(CLI::App& command, bool overrides_need_path = true);
  // The path is empty if only --up is given, which then applies to the scene's cameras.json.
  std::optional<CalibrationSource> GetSource() const;
  CalibrationSource MakeSource(const std::filesystem::path& source_path) const;
};

// --split, and the scenes that it chooses.
struct SplitFlag {
  using SceneFinder = std::function<absl::StatusOr<std::vector<LabelledScene>>(Split)>;

  std::string name;  // Empty if not given.

  void AddToCommand(CLI::App& command, const std::string& description);
  // Without --split, selects `default_split` or, if that is empty, all scenes. Fails if there are
  // no scenes. Prints the scenes' warnings, and sets `name` to the selected split.
  absl::StatusOr<std::vector<LabelledScene>> SelectScenes(const std::string& path,
                                                          const std::string& default_split,
                                                          const SceneFinder& find_scenes);
};

}  // namespace epipole::cli
