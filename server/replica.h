#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "core/base/thread_pool.h"
#include "server/auth/authenticator.h"
#include "server/monitoring/device_health.h"
#include "server/rpc/watch_hub.h"
#include "server/scheduling/scheduler.h"
#include "server/session/session_factory.h"
#include "server/store/subscriber.h"
#include "server/store/writer.h"

namespace epipole::server {

// A server without its sockets: the components, in dependency order, and the logic that spans them.
class Replica {
 public:
  // The first model is the default.
  static absl::StatusOr<std::unique_ptr<Replica>> Create(Options options,
                                                         std::vector<LoadedModel> models);

  // Call about ten times a second.
  void RunPeriodicTasks();
  // Stops admitting sessions, and hands off each one once its queued frame sets are processed.
  void BeginDrain();
  // Waits for the handoffs. Near the end of `grace_period`, pending responses are dropped.
  void FinishDrain(absl::Duration grace_period);

  bool ready() const { return ready_; }
  bool alive() const { return alive_; }

  const Options options;
  const std::vector<LoadedModel> models;
  std::vector<std::unique_ptr<const Tracker>> trackers;  // One for each of `models`.
  Metrics metrics;
  Authenticator authenticator{options, metrics};
  WatchHub watchers;
  MemoryBudget received_memory{static_cast<size_t>(options.frame_memory_mib) << 19};  // Half each.
  MemoryBudget decoded_memory{static_cast<size_t>(options.frame_memory_mib) << 19};
  VideoResources video_resources{options, metrics};
  DeviceHealth health{options, models};
  LatencyWindow latency_window{options.now()};
  std::unique_ptr<StoreWriter> store_writer;  // This and `store` are null without a store.
  std::unique_ptr<SessionStore> store;
  Scheduler scheduler{options, metrics, health, latency_window};
  SessionRegistry registry;
  const SessionLookup session_lookup{registry, store.get()};
  // These run blocking work off gRPC's threads. They are separate, so that a burst of lookups or
  // rebuilds cannot delay a failover.
  ThreadPool lookup_pool{2, 1024, "session-lookup"};
  ThreadPool rebuild_pool{1, 2 * static_cast<size_t>(options.max_sessions), "session-rebuild"};
  ThreadPool open_pool{4, 4096, "session-open"};

 private:
  Replica(Options options, std::vector<LoadedModel> models,
          const std::optional<ValkeyAddress>& address);
  absl::Status EnqueueOpen(std::shared_ptr<Session> session);
  void HandOffAll(HandoffCause cause, bool immediately);
  void UpdateHealth() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void UpdateLoad() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::unique_ptr<StoreSubscriber> subscriber_;
  std::atomic<bool> ready_ = true;
  std::atomic<bool> alive_ = true;
  absl::Mutex mutex_;
  DeviceHealth::State health_state_ ABSL_GUARDED_BY(mutex_) = DeviceHealth::State::kHealthy;
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
  double latency_ratio_ ABSL_GUARDED_BY(mutex_) = 0;  // Mean latency / `overload_latency`.
  int overloaded_windows_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace epipole::server
