#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "server/session/session_observer.h"

namespace epipole::server {

// A subscriber to a session's results. No method blocks.
class Watcher {
 public:
  virtual ~Watcher() = default;
  virtual const Caller& caller() const = 0;
  // `missed_count` earlier results never reached this server.
  virtual void Publish(const v1::FrameResult& result, int64_t missed_count) = 0;
  virtual void End(const absl::Status& status) = 0;
};

// Delivers results to this server's watchers, whichever server runs the session. Thread-safe.
class WatchHub final : public SessionObserver {
 public:
  void OnStepFinished(const SessionRecord& record, const QueuedRequest& /*request*/) override {
    Publish(record.key, *record.latest_result, record.counts.tracked);
  }
  void OnSessionDetached(const SessionRecord& record, AttachmentState attachment) override {
    if (attachment != AttachmentState::kDetached) End(record.key);
  }

  absl::Status AddWatcher(const SessionKey& key, const std::shared_ptr<Watcher>& watcher);

  // `tracked_count` is the session's result count. Drops a duplicate result, as from a replay.
  void Publish(const SessionKey& key, const v1::FrameResult& result, int64_t tracked_count);
  void End(const SessionKey& key, const absl::Status& status = absl::OkStatus());
  void EndMatching(const std::function<bool(const Caller&)>& predicate, const absl::Status& status);

  std::vector<SessionKey> GetWatchedSessions();

 private:
  struct SubscriberList {
    std::vector<std::weak_ptr<Watcher>> watchers;
    int64_t last_frame = -1;
    int64_t tracked_count = 0;
  };

  absl::Mutex mutex_;
  std::map<SessionKey, SubscriberList> subscribers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace epipole::server
