#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "core/base/status.h"

namespace epipole::train {

// The directory beside a run's output that holds its resumable state. Locked by one process.
class RunDirectory {
 public:
  using Settings = std::map<std::string, std::string>;

  // Fails if the stored run has different settings, other than `mutable_settings`. The destructor
  // removes a directory that holds no progress.
  static absl::StatusOr<std::unique_ptr<RunDirectory>> Open(
      const std::filesystem::path& output, const Settings& settings,
      const std::set<std::string>& mutable_settings);
  ~RunDirectory();

  // Records new settings, and fails if one differs from its recorded value.
  absl::Status RecordSettings(const Settings& settings);
  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path GetCheckpointPath() const { return path_ / "checkpoint.safetensors"; }
  std::filesystem::path GetTrackPointsPath(size_t scene) const;
  // Call after the output is written.
  void DeleteProgress();

 private:
  RunDirectory(std::filesystem::path path, int lock) : path_(std::move(path)), lock_(lock) {}
  bool HasProgress() const;

  std::filesystem::path path_;
  int lock_;
  Settings settings_;
};

}  // namespace epipole::train
