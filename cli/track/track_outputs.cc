#include "cli/track/track_outputs.h"

#include <algorithm>

#include "core/datasets/results.h"

namespace epipole::cli {

absl::StatusOr<TrackOutputs> TrackOutputs::Create(const TrackFlags& flags,
                                                  const std::vector<TrackJob>& jobs) {
  TrackOutputs outputs(flags);
  OutputGuard& guard = outputs.guard_;
  for (const TrackJob& job : jobs) guard.AddScene(job.labelled.scene);
  if (flags.inputs.size() == 1) guard.AddDataset(flags.inputs.front());
  if (flags.init) guard.AddInput(*flags.init, "the --init file");
  flags.model.AddInputs(guard);
  const client::Tls& tls = flags.servers.tls;
  for (const auto& file :
       {tls.ca_file, tls.cert_file, tls.key_file, flags.servers.options.token_file}) {
    guard.AddInput(file, "a credential for --server");
  }
  for (const std::string& argument : flags.camera_certificates) {
    // It is FILE or CAMERA=FILE.
    for (const std::string& file : {argument, argument.substr(argument.find('=') + 1)})
      guard.AddInput(file, "a --camera-cert file");
  }
  for (const TrackJob& job : jobs) {
    for (const auto& [flag, path] : outputs.ListOutputs(job))
      RETURN_IF_ERROR(guard.ValidateOutput(flag, path));
  }
  return outputs;
}

std::optional<std::filesystem::path> TrackOutputs::GetResultsPath(const TrackJob& job) const {
  if (job.output || flags_.render || flags_.export_directory) return job.output;
  return "-";
}

std::vector<std::pair<std::string_view, std::filesystem::path>> TrackOutputs::ListOutputs(
    const TrackJob& job) const {
  std::vector<std::pair<std::string_view, std::filesystem::path>> outputs;
  if (const auto path = GetResultsPath(job)) outputs.emplace_back("--output", *path);
  if (flags_.render) outputs.emplace_back("--render", *flags_.render);
  if (!flags_.export_directory) return outputs;
  for (const auto& path : ListSubmissionFiles(*flags_.export_directory, job.labelled))
    outputs.emplace_back("--export", path);
  return outputs;
}

absl::Status TrackOutputs::LockJob(const TrackJob& job) {
  for (const auto& [flag, path] : ListOutputs(job)) {
    // A failure is reported by LockOutput.
    if (std::error_code ignored; flag == "--export")
      std::filesystem::create_directory(path.parent_path(), ignored);
    ASSIGN_OR_RETURN(locks_.emplace_back(), guard_.LockOutput(flag, path));
  }
  return absl::OkStatus();
}

void TrackOutputs::FinishJob() {
  constexpr size_t kMaxRetainedLocks = 256;  // Each is a file descriptor.
  if (flags_.export_directory) std::ranges::for_each(locks_, &OutputLock::KeepEmptyFile);
  locks_.resize(std::min(locks_.size(), kMaxRetainedLocks));
}

}  // namespace epipole::cli
