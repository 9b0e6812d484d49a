#include "server/replica.h"

#include "server/dashboard/session_dashboard.h"
#include "server/monitoring/log.h"

namespace epipole::server {
namespace {

// Latency windows between handoffs, so that the effect of each one is measured.
constexpr int kWindowsPerHandoff = 2;

absl::Status MakeRevokedCredentialsError() {
  return absl::UnavailableError("the credentials were withdrawn; connect again with new ones");
}

}  // namespace

Replica::Replica(Options initial_options, std::vector<LoadedModel> loaded_models,
                 const std::optional<ValkeyAddress>& address)
    : options(std::move(initial_options)),
      models(std::move(loaded_models)),
      store_writer(address ? std::make_unique<StoreWriter>(options, *address, metrics) : nullptr),
      store(address ? std::make_unique<SessionStore>(options, *address, store_writer->is_up())
                    : nullptr),
      registry({options, metrics, scheduler, received_memory, decoded_memory, video_resources,
                store_writer ? std::vector<SessionObserver*>{store_writer.get(), &watchers}
                             : std::vector<SessionObserver*>{&watchers},
                [this] { return std::make_unique<SessionDashboard>(options, metrics, scheduler); },
                std::bind_front(&Replica::EnqueueOpen, this)}) {
  for (const LoadedModel& model : models)
    trackers.push_back(CreateTracker(scheduler.InterleaveModel(model), options.decode_threads));
  metrics.max_sessions.Set(options.max_sessions);
  if (!address) return;
  subscriber_ = std::make_unique<StoreSubscriber>(
      *address, *store, watchers, std::bind_front(&SessionRegistry::HasSlot, &registry));
}

absl::StatusOr<std::unique_ptr<Replica>> Replica::Create(Options options,
                                                         std::vector<LoadedModel> models) {
  std::optional<ValkeyAddress> address;
  if (!options.store.empty()) {
    ASSIGN_OR_RETURN(
        address, AnnotateStatus("--store", ValkeyAddress::Parse(options.store, options.store_ca)));
  }
  std::unique_ptr<Replica> replica(new Replica(std::move(options), std::move(models), address));
  RETURN_IF_ERROR(replica->authenticator.Load());
  if (replica->store_writer) RETURN_IF_ERROR(replica->store_writer->Start());
  return replica;
}

absl::Status Replica::EnqueueOpen(std::shared_ptr<Session> session) {
  return open_pool.Submit([this, session = std::move(session)] {
    SessionFactory{options, trackers, metrics, registry, store.get(), rebuild_pool}.OpenSession(
        session);
  });
}

void Replica::HandOffAll(HandoffCause cause, bool immediately) {
  for (const auto& session : registry.GetAllSessions()) session->HandOff(cause, immediately);
}

void Replica::RunPeriodicTasks() {
  const absl::MutexLock lock(mutex_);
  for (const auto& session : registry.GetAllSessions()) {
    authenticator.IsStillAuthorised(session->caller())
        ? session->CheckTimers()
        : session->ForceClose(MakeRevokedCredentialsError());
  }
  watchers.EndMatching(
      [&](const Caller& caller) { return !authenticator.IsStillAuthorised(caller); },
      MakeRevokedCredentialsError());
  registry.ReleaseReservedSlots();
  if (!store) {
    for (const SessionKey& key : watchers.GetWatchedSessions()) {
      if (!registry.HasSlot(key)) watchers.End(key, MakeSessionNotFoundError());
    }
  }
  UpdateHealth();
  UpdateLoad();
}

void Replica::UpdateHealth() {
  const DeviceHealth::State state = health.CheckState();
  const bool is_healthy = state == DeviceHealth::State::kHealthy;
  if (std::exchange(health_state_, state) == state) return;
  ready_ = is_healthy && !draining_;
  alive_ = state != DeviceHealth::State::kDead;
  metrics.device_failed.Set(is_healthy ? 0 : 1);
  Log(options, is_healthy ? LogLevel::kInfo : LogLevel::kError,
      is_healthy ? "device recovered"
      : alive_   ? "device unfit: not ready"
                 : "device unfit: not alive");
  if (!draining_)
    registry.SetClosed(is_healthy ? std::nullopt : std::optional(HandoffCause::kDeviceFailed));
  if (!is_healthy) HandOffAll(HandoffCause::kDeviceFailed, /*immediately=*/true);
}

void Replica::UpdateLoad() {
  const double sessions = registry.session_count();
  const bool was_overloaded = latency_ratio_ > 1;
  const auto latency = latency_window.CloseWindow(options.now());
  if (latency) latency_ratio_ = absl::FDivDuration(*latency, options.overload_latency);
  // A single session would be no faster on another server.
  if (sessions < 2) latency_ratio_ = 0;
  const bool overloaded = latency_ratio_ > 1;
  if (overloaded && !was_overloaded) Log(options, LogLevel::kWarning, "overloaded");
  metrics.overloaded.Set(overloaded ? 1 : 0);
  metrics.occupancy.Set(std::clamp(latency_ratio_, sessions / options.max_sessions, 1.0));
  registry.SetOverloaded(overloaded);
  // A heavy session may take long to finish its queued frame sets, and causes the load until then.
  if (!overloaded || registry.IsShedding()) overloaded_windows_ = 0;
  if (overloaded && latency && ++overloaded_windows_ % kWindowsPerHandoff == 0)
    registry.ShedOneSession();
}

void Replica::BeginDrain() {
  const absl::MutexLock lock(mutex_);
  draining_ = true;
  ready_ = false;
  registry.SetClosed(HandoffCause::kStopping);
  HandOffAll(HandoffCause::kStopping, /*immediately=*/false);
}

void Replica::FinishDrain(absl::Duration grace_period) {
  const absl::Time start = absl::Now();
  registry.WaitUntilEmpty(start + 0.7 * grace_period);
  HandOffAll(HandoffCause::kStopping, /*immediately=*/true);
  registry.WaitUntilEmpty(start + 0.8 * grace_period);
  watchers.EndMatching([](const Caller&) { return true; },
                       absl::UnavailableError(DescribeHandoffCause(HandoffCause::kStopping)));
  if (store_writer) store_writer->Flush(start + 0.9 * grace_period);
}

}  // namespace epipole::server
