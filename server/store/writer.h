#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "server/monitoring/metrics.h"
#include "server/options.h"
#include "server/session/session_observer.h"
#include "server/store/eviction_policy.h"
#include "server/store/schema.h"

namespace epipole::server {

// Copies this server's sessions and their results to the store on its own thread. Sessions never
// block on it: it writes the latest record of each once per snapshot interval. Thread-safe.
class StoreWriter final : public SessionObserver {
 public:
  StoreWriter(const Options& options, const ValkeyAddress& address, Metrics& metrics);
  ~StoreWriter() override;

  // Fails only if the store denies access. A store that is down is retried in the background.
  absl::Status Start();
  const std::atomic<bool>& is_up() const { return is_up_; }

  // `fence` is called if the session was deleted, or belongs to another stream.
  void OnSessionStarted(const SessionRecord& record, const Caller& caller,
                        const EndCallback& fence) override;
  // Sets `result.durable`.
  void AnnotateResult(const SessionRecord& record, v1::FrameResult& result) override;
  void OnStepFinished(const SessionRecord& record, const QueuedRequest& request) override;
  void OnSessionDetached(const SessionRecord& record, AttachmentState attachment) override;

  // Waits until all detached sessions are written, the store is down, or `deadline` passes.
  void Flush(absl::Time deadline);

 private:
  struct Entry {
    SessionRecord record;
    std::shared_ptr<const Tenant> tenant;
    EndCallback fence;
    AttachmentState attachment = AttachmentState::kAttached;
    absl::Time due_time = absl::InfinitePast();
    int64_t stored_result_count = -1;  // Of the stored snapshot; -1 if there is none.
    // After an oversized snapshot, none is serialised until `retry_time`, unless the number of
    // view tracks changes.
    struct OversizedSnapshot {
      size_t view_track_count = 0;
      absl::Time retry_time = absl::InfinitePast();
    } oversized = {};
  };
  struct PendingResult {
    SessionKey key;
    std::shared_ptr<const v1::FrameResult> result;
    int64_t tracked;
  };

  void Run();
  absl::Status ProbeStore();
  absl::Status WriteDueEntries();
  // Returns nullopt if the write needs no snapshot, or if it exceeds the tenant's quota or the
  // store's value size limit.
  static std::optional<std::string> SerialiseSnapshotIfStorable(Entry& entry);
  bool IsDurable(const Entry& entry) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  // Returns the error to pass to the entry's `fence`, or OK.
  absl::Status HandleWriteResult(const Entry& written, schema::SaveOutcome outcome);
  void ReportStoreStatus(const absl::Status& status);
  void WakeThread() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Options& options_;
  const std::string address_;
  Metrics& metrics_;
  Valkey valkey_;
  std::atomic<bool> is_up_ = true;
  absl::Time next_probe_time_ = absl::InfinitePast();

  mutable absl::Mutex mutex_;
  std::map<std::string, Entry> entries_ ABSL_GUARDED_BY(mutex_);      // By stream.
  std::deque<std::string> detached_streams_ ABSL_GUARDED_BY(mutex_);  // Oldest first.
  std::deque<PendingResult> results_ ABSL_GUARDED_BY(mutex_);
  std::optional<EvictionPolicy> eviction_policy_ ABSL_GUARDED_BY(mutex_);  // Empty until probed.
  bool woken_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

}  // namespace epipole::server
