#pragma once

#include <vector>

#include "cli/common/output_guard.h"
#include "cli/track/track_jobs.h"

namespace epipole::cli {

// Guards the outputs of `track`: --output or standard output, --render and --export.
class TrackOutputs {
 public:
  // Fails if an output of any job is an input of any job. `flags` must outlive the result.
  static absl::StatusOr<TrackOutputs> Create(const TrackFlags& flags,
                                             const std::vector<TrackJob>& jobs);

  // Returns where `job` writes CSV or JSON Lines, if it does. "-" is standard output.
  std::optional<std::filesystem::path> GetResultsPath(const TrackJob& job) const;
  // Call before the job's first write. Earlier jobs' outputs stay locked, up to a limit.
  absl::Status LockJob(const TrackJob& job);
  // Call when the job's outputs are complete.
  void FinishJob();

 private:
  explicit TrackOutputs(const TrackFlags& flags) : flags_(flags) {}
  // Returns each output's flag and path.
  std::vector<std::pair<std::string_view, std::filesystem::path>> ListOutputs(
      const TrackJob& job) const;

  const TrackFlags& flags_;
  OutputGuard guard_;
  std::vector<OutputLock> locks_;
};

}  // namespace epipole::cli
