#pragma once

#include <atomic>
#include <map>

#include "absl/synchronization/mutex.h"
#include "server/options.h"
#include "server/session/session_record.h"
#include "server/store/valkey.h"

namespace epipole::server {

// Looks up the sessions that the servers share. Methods block on the store, or fail immediately if
// it is known to be down. Thread-safe.
class SessionStore {
 public:
  SessionStore(const Options& options, const ValkeyAddress& address, const std::atomic<bool>& is_up)
      : options_(options), is_up_(is_up), valkey_(address) {}

  struct StoredSession {
    v1::Epoch epoch;
    std::string snapshot;
  };
  absl::StatusOr<StoredSession> Load(const SessionKey& key);
  absl::StatusOr<v1::GetSessionResponse> Describe(const SessionKey& key);
  absl::StatusOr<std::map<std::string, v1::SessionInfo>> List(const std::string& tenant);
  absl::StatusOr<bool> Contains(const SessionKey& key);
  absl::Status Delete(const SessionKey& key);

 private:
  absl::StatusOr<std::vector<Valkey::Reply>> RunCommands(
      const std::vector<Valkey::Command>& commands, size_t max_reply_bytes = 0);

  const Options& options_;
  const std::atomic<bool>& is_up_;
  absl::Mutex mutex_;
  Valkey valkey_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace epipole::server
