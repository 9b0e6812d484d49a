#include "server/monitoring/device_health.h"

#include "server/monitoring/log.h"

namespace epipole::server {
namespace {

// Time between unready and dead, in which sessions are handed off before the restart.
constexpr absl::Duration kLivenessDelay = absl::Seconds(10);

}  // namespace

bool DeviceHealth::RunSelfTest(const LoadedModel& model, const absl::Status& failure) {
  Log(options_, LogLevel::kError, "step failed",
      {{"model", model.name}, {"error", failure.message()}});
  try {
    model.RunSelfTest();
    return true;
  } catch (const std::exception& error) {
    Log(options_, LogLevel::kError, "device failed",
        {{"model", model.name}, {"error", error.what()}});
    const absl::MutexLock lock(mutex_);
    if (!failed_at_) failed_at_ = options_.now();
    return false;
  }
}

DeviceHealth::State DeviceHealth::CheckState() {
  const absl::MutexLock lock(mutex_);
  const absl::Time now = options_.now();
  absl::Time unready_at = failed_at_.value_or(absl::InfiniteFuture());
  for (const LoadedModel& model : models_) {
    InFlightRun& oldest = oldest_runs_[model.device.get()];
    if (const auto id = model.device->GetOldestInFlightId(); id != oldest.id) oldest = {id, now};
    if (oldest.id) unready_at = std::min(unready_at, oldest.first_seen + options_.hang_timeout);
  }
  if (now < unready_at) return State::kHealthy;
  return now < unready_at + kLivenessDelay ? State::kUnready : State::kDead;
}

}  // namespace epipole::server
