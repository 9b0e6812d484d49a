#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "server/session/session.h"
#include "server/store/session_store.h"

namespace epipole::server {

// The server's streams and their session slots. Thread-safe.
class SessionRegistry {
 public:
  explicit SessionRegistry(Session::Dependencies dependencies)
      : dependencies_(std::move(dependencies)) {}

  // Called at the start and at the end of each stream.
  absl::StatusOr<std::shared_ptr<Session>> AddStream(Caller caller,
                                                     std::shared_ptr<ClientStream> stream);
  void RemoveStream(const std::shared_ptr<Session>& session);

  // Assigns a free slot, or takes over the slot of `key` from an older epoch, whose stream ends.
  absl::Status AcquireSlot(const std::shared_ptr<Session>& session, const SessionKey& key,
                           const v1::Epoch& epoch, bool has_other_servers);

  // Null if there is none.
  std::shared_ptr<Session> FindSession(const SessionKey& key) const;
  // Whether a slot is occupied by or reserved for `key`.
  bool HasSlot(const SessionKey& key) const;
  std::vector<std::shared_ptr<Session>> GetAllSessions() const;
  // The number of streams that have a slot.
  int session_count() const { return session_count_; }

  // While `cause` is set, no stream is admitted.
  void SetClosed(std::optional<HandoffCause> cause);
  void SetOverloaded(bool overloaded);
  // Hands off the heaviest session; see SelectSessionToShed. Its slot stays reserved for a time, in
  // case no other server accepts it.
  void ShedOneSession();
  // Whether a session that was shed is still processing its queued frame sets.
  bool IsShedding() const;
  void ReleaseReservedSlots();
  bool WaitUntilEmpty(absl::Time deadline) const;

 private:
  struct Slot {
    std::shared_ptr<Session> session;  // Null while the slot is only reserved.
    v1::Epoch epoch;
    bool is_shed = false;
    absl::Time reserved_until = absl::InfinitePast();
  };

  absl::Status CheckCapacity(const Tenant& tenant) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  void UpdateCounts() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Session::Dependencies dependencies_;
  std::atomic<int> session_count_ = 0;
  mutable absl::Mutex mutex_;
  std::map<std::shared_ptr<Session>, std::optional<SessionKey>> streams_ ABSL_GUARDED_BY(mutex_);
  std::map<SessionKey, Slot> slots_ ABSL_GUARDED_BY(mutex_);
  std::optional<HandoffCause> close_cause_ ABSL_GUARDED_BY(mutex_);
  bool overloaded_ ABSL_GUARDED_BY(mutex_) = false;
};

// Accesses a tenant's sessions, local or in the store. The methods may block on the store.
struct SessionLookup {
  SessionRegistry& registry;
  SessionStore* store;  // Null if there is none.

  v1::ListSessionsResponse ListSessions(const std::string& tenant) const;
  absl::StatusOr<v1::GetSessionResponse> GetSession(const SessionKey& key) const;
  absl::Status DeleteSession(const SessionKey& key) const;
};

}  // namespace epipole::server
