#pragma once

#include <map>
#include <optional>
#include <span>

#include "absl/synchronization/mutex.h"
#include "core/model_registry/model_registry.h"
#include "server/options.h"

namespace epipole::server {

// Detects failed and hung devices, independently of load. Thread-safe.
class DeviceHealth {
 public:
  enum class State { kHealthy, kUnready, kDead };

  DeviceHealth(const Options& options, std::span<const LoadedModel> models)
      : options_(options), models_(models) {}

  // Call after a failed step. Runs `model` on a synthetic input, so that client input cannot mark
  // the device as failed. Returns false if that fails too, which is permanent.
  bool RunSelfTest(const LoadedModel& model, const absl::Status& failure);

  // Call periodically, to detect a hang.
  State CheckState();

 private:
  struct InFlightRun {
    std::optional<int64_t> id;
    absl::Time first_seen;
  };

  const Options& options_;
  std::span<const LoadedModel> models_;
  absl::Mutex mutex_;
  std::map<const nn::Device*, InFlightRun> oldest_runs_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Time> failed_at_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace epipole::server
