#include "server/session/registry.h"

#include <ranges>

#include "server/scheduling/load_shedding.h"

namespace epipole::server {
namespace {

// Enough for all sessions of a failed server to reconnect at once.
constexpr int kMinUnopenedStreamLimit = 64;
constexpr absl::Duration kSlotReservationTimeout = absl::Seconds(15);
// After two latency windows without a step, a session no longer contributes to an overload.
constexpr absl::Duration kMaxStepAge = absl::Seconds(10);

}  // namespace

absl::StatusOr<std::shared_ptr<Session>> SessionRegistry::AddStream(
    Caller caller, std::shared_ptr<ClientStream> stream) {
  const absl::MutexLock lock(mutex_);
  if (close_cause_) return absl::UnavailableError(DescribeHandoffCause(*close_cause_));
  const auto unopened_count = std::ranges::count_if(streams_, [&](const auto& stream) {
    return !stream.second && stream.first->caller().tenant == caller.tenant;
  });
  if (unopened_count >= std::max(dependencies_.options.max_sessions, kMinUnopenedStreamLimit)) {
    dependencies_.metrics.CountStreamEnd(absl::StatusCode::kResourceExhausted);
    return absl::ResourceExhaustedError(
        absl::StrCat(unopened_count, " of this tenant's streams have yet to open a session"));
  }
  auto session = std::make_shared<Session>(std::move(caller), dependencies_, std::move(stream));
  streams_.emplace(session, std::nullopt);
  UpdateCounts();
  return session;
}

void SessionRegistry::RemoveStream(const std::shared_ptr<Session>& session) {
  const absl::MutexLock lock(mutex_);
  if (const auto key = streams_.extract(session).mapped()) {
    Slot& slot = slots_.at(*key);
    slot.session.reset();
    slot.reserved_until = dependencies_.options.now() + kSlotReservationTimeout;
    if (!slot.is_shed) slots_.erase(*key);
  }
  UpdateCounts();
}

absl::Status SessionRegistry::CheckCapacity(const Tenant& tenant) const {
  const int quota = tenant.quotas().max_sessions;
  if (std::ranges::count(slots_, tenant.name(),
                         [](const auto& slot) { return slot.first.tenant; }) >= quota) {
    return absl::ResourceExhaustedError(
        absl::StrCat("tenant '", tenant.name(), "' may have ", quota, " sessions on a server"));
  }
  if (std::ssize(slots_) < dependencies_.options.max_sessions) return absl::OkStatus();
  return absl::ResourceExhaustedError("the server is full");
}

absl::Status SessionRegistry::AcquireSlot(const std::shared_ptr<Session>& session,
                                          const SessionKey& key, const v1::Epoch& epoch,
                                          bool has_other_servers) {
  const absl::MutexLock lock(mutex_);
  if (close_cause_) return absl::UnavailableError(DescribeHandoffCause(*close_cause_));
  if (!streams_.contains(session)) return absl::CancelledError();
  if (overloaded_ && has_other_servers) {
    return absl::ResourceExhaustedError(DescribeHandoffCause(HandoffCause::kOverloaded));
  }
  if (const auto existing = slots_.find(key); existing == slots_.end()) {
    RETURN_IF_ERROR(CheckCapacity(*session->caller().tenant));
  } else if (!IsNewerEpoch(epoch, existing->second.epoch)) {
    return MakeTakenOverError();
  } else if (const auto& previous_session = existing->second.session) {
    previous_session->End(MakeTakenOverError());
    streams_[previous_session].reset();
  }
  slots_[key] = {session, epoch};
  streams_[session] = key;
  UpdateCounts();
  return absl::OkStatus();
}

void SessionRegistry::UpdateCounts() {
  session_count_ = static_cast<int>(std::ranges::count_if(
      streams_, [](const auto& stream) { return stream.second.has_value(); }));
  dependencies_.metrics.sessions.Set(session_count_);
  dependencies_.metrics.streams.Set(static_cast<double>(streams_.size()));
}

std::shared_ptr<Session> SessionRegistry::FindSession(const SessionKey& key) const {
  const absl::MutexLock lock(mutex_);
  const auto found = slots_.find(key);
  return found == slots_.end() ? nullptr : found->second.session;
}

bool SessionRegistry::HasSlot(const SessionKey& key) const {
  const absl::MutexLock lock(mutex_);
  return slots_.contains(key);
}

std::vector<std::shared_ptr<Session>> SessionRegistry::GetAllSessions() const {
  const absl::MutexLock lock(mutex_);
  return streams_ | std::views::keys | std::ranges::to<std::vector>();
}

void SessionRegistry::SetClosed(std::optional<HandoffCause> cause) {
  const absl::MutexLock lock(mutex_);
  close_cause_ = cause;
}

void SessionRegistry::SetOverloaded(bool overloaded) {
  const absl::MutexLock lock(mutex_);
  overloaded_ = overloaded;
}

void SessionRegistry::ShedOneSession() {
  const absl::MutexLock lock(mutex_);
  const Options& options = dependencies_.options;
  std::vector<Slot*> occupied_slots;
  std::vector<SessionLoad> loads;
  for (auto& [key, slot] : slots_) {
    if (!slot.session || slot.session->HasEnded()) continue;
    const auto [crop_count, latency, end_time] = slot.session->GetStepStatistics();
    const bool is_idle = end_time < options.now() - kMaxStepAge;
    occupied_slots.push_back(&slot);
    loads.push_back({is_idle ? 0 : crop_count, is_idle ? absl::ZeroDuration() : latency,
                     slot.session->SupportsFailover(), slot.epoch.attempt()});
  }
  const std::optional<size_t> index = SelectSessionToShed(loads, options.overload_latency);
  if (!index) return;
  Slot& slot = *occupied_slots[*index];
  slot.is_shed = true;
  slot.session->HandOff(HandoffCause::kOverloaded, /*immediately=*/false);
}

bool SessionRegistry::IsShedding() const {
  const absl::MutexLock lock(mutex_);
  return std::ranges::any_of(slots_ | std::views::values, [](const Slot& slot) {
    return slot.is_shed && slot.session && !slot.session->HasEnded();
  });
}

void SessionRegistry::ReleaseReservedSlots() {
  const absl::MutexLock lock(mutex_);
  const absl::Time now = dependencies_.options.now();
  std::erase_if(slots_, [&](const auto& entry) {
    return !entry.second.session && entry.second.reserved_until < now;
  });
}

bool SessionRegistry::WaitUntilEmpty(absl::Time deadline) const {
  const auto empty = [this] { return streams_.empty(); };
  const absl::MutexLock lock(mutex_);
  return mutex_.AwaitWithDeadline(absl::Condition(&empty), deadline);
}

v1::ListSessionsResponse SessionLookup::ListSessions(const std::string& tenant) const {
  v1::ListSessionsResponse response;
  std::map<std::string, v1::SessionInfo> by_id;
  if (store != nullptr) {
    auto stored = store->List(tenant);
    response.set_partial(!stored.ok());
    if (stored.ok()) by_id = *std::move(stored);
  }
  for (const auto& session : registry.GetAllSessions()) {
    if (session->caller().tenant->name() != tenant) continue;
    if (const auto record = session->record()) by_id[record->key.id] = record->Describe().session();
  }
  for (auto& [id, info] : by_id) *response.add_sessions() = std::move(info);
  return response;
}

absl::StatusOr<v1::GetSessionResponse> SessionLookup::GetSession(const SessionKey& key) const {
  const auto session = registry.FindSession(key);
  if (const auto record = session ? session->record() : std::nullopt) return record->Describe();
  if (store == nullptr || !ValidateRandomId("", key.id).ok()) return MakeSessionNotFoundError();
  return store->Describe(key);
}

absl::Status SessionLookup::DeleteSession(const SessionKey& key) const {
  RETURN_IF_ERROR(GetSession(key).status());
  const auto session = registry.FindSession(key);
  const bool is_local = session && session->record();
  if (is_local) session->End(MakeDeletedError(), AttachmentState::kDeleted);
  if (store == nullptr) return absl::OkStatus();
  // For a local session the store writer has queued the deletion, and retries it after an outage.
  const absl::Status erased = store->Delete(key);
  return is_local ? absl::OkStatus() : erased;
}

}  // namespace epipole::server
