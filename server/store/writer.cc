#include "server/store/writer.h"

#include <ranges>

#include "server/monitoring/log.h"

namespace epipole::server {
namespace {

constexpr absl::Duration kMaxIdleWait = absl::Milliseconds(50);
constexpr absl::Duration kProbePeriod = absl::Milliseconds(500);
constexpr absl::Duration kLeaseMargin = absl::Seconds(2);
constexpr size_t kMaxSavesPerBatch = 16;
constexpr size_t kMaxBytesPerPipeline = 16 << 20;  // The last save may exceed it.
// Queue limits for a slow or unavailable store. Above them, the oldest item is dropped.
constexpr size_t kMaxResults = 1024;
constexpr size_t kMaxDetachedStreams = 256;

constexpr absl::Duration kOversizedSnapshotRetryPeriod = absl::Minutes(1);

}  // namespace

StoreWriter::StoreWriter(const Options& options, const ValkeyAddress& address, Metrics& metrics)
    : options_(options), address_(address.host_and_port), metrics_(metrics), valkey_(address) {}

StoreWriter::~StoreWriter() {
  const absl::MutexLock lock(mutex_);
  stopped_ = woken_ = true;
}

absl::Status StoreWriter::Start() {
  const absl::Status status = WriteDueEntries();
  if (absl::IsPermissionDenied(status))
    return InvalidArgument("--store ", address_, ": ", status.message());
  ReportStoreStatus(status);
  thread_ = std::jthread(&StoreWriter::Run, this);
  return absl::OkStatus();
}

// Does nothing while the store is down, so that retries stay kProbePeriod apart.
void StoreWriter::WakeThread() { woken_ |= is_up_; }

void StoreWriter::OnSessionStarted(const SessionRecord& record, const Caller& caller,
                                   const EndCallback& fence) {
  const absl::MutexLock lock(mutex_);
  entries_[record.stream_id] = {record, caller.tenant, fence};
  WakeThread();
}

void StoreWriter::OnStepFinished(const SessionRecord& record, const QueuedRequest& request) {
  const absl::MutexLock lock(mutex_);
  const auto it = entries_.find(record.stream_id);
  if (it == entries_.end()) return;
  it->second.record = record;
  if (request.has_changes || request.edited) it->second.due_time = absl::InfinitePast();
  if (!is_up_) return;
  if (results_.size() >= kMaxResults) results_.pop_front();
  results_.push_back({record.key, record.latest_result, record.counts.tracked});
  WakeThread();
}

void StoreWriter::OnSessionDetached(const SessionRecord& record, AttachmentState attachment) {
  const absl::MutexLock lock(mutex_);
  const auto it = entries_.find(record.stream_id);
  if (it == entries_.end()) return;
  Entry& entry = it->second;
  entry.record = record;
  entry.attachment = attachment;
  entry.due_time = absl::InfinitePast();
  detached_streams_.push_back(it->first);
  if (detached_streams_.size() > kMaxDetachedStreams) {
    entries_.erase(detached_streams_.front());
    detached_streams_.pop_front();
  }
  WakeThread();
}

void StoreWriter::AnnotateResult(const SessionRecord& record, v1::FrameResult& result) {
  const absl::MutexLock lock(mutex_);
  const auto it = entries_.find(record.stream_id);
  result.set_durable(it != entries_.end() && IsDurable(it->second));
}

bool StoreWriter::IsDurable(const Entry& entry) const {
  return is_up_ && entry.stored_result_count >= 0 && eviction_policy_ &&
         eviction_policy_->KeepsRecords();
}

void StoreWriter::Flush(absl::Time deadline) {
  const auto done = [this] { return detached_streams_.empty() || !is_up_; };
  const absl::MutexLock lock(mutex_);
  mutex_.AwaitWithDeadline(absl::Condition(&done), deadline);
}

void StoreWriter::Run() {
  while (true) {
    {
      const absl::MutexLock lock(mutex_);
      mutex_.AwaitWithTimeout(absl::Condition(&woken_), is_up_ ? kMaxIdleWait : kProbePeriod);
      if (stopped_) return;
      woken_ = false;
    }
    ReportStoreStatus(WriteDueEntries());
  }
}

absl::Status StoreWriter::ProbeStore() {
  RETURN_IF_ERROR(valkey_.Run(std::array{schema::MakeProbeCommand()}).status());
  ASSIGN_OR_RETURN(const Valkey::Reply info, valkey_.RunAllowingErrorReply({"INFO", "memory"}));
  const EvictionPolicy policy = EvictionPolicy::Parse(GetReplyText(*info));
  {
    const absl::MutexLock lock(mutex_);
    const std::optional<EvictionPolicy> previous = std::exchange(eviction_policy_, policy);
    if (previous == policy) return absl::OkStatus();
    if (previous && !previous->KeepsRecords()) {
      // The records may have been evicted since they were written.
      for (auto& [stream, entry] : entries_) {
        entry.stored_result_count = -1;
        entry.due_time = absl::InfinitePast();
      }
    }
  }
  if (policy.KeepsRecords()) {
    Log(options_, LogLevel::kInfo, "store keeps sessions",
        {{"address", address_}, {"policy", policy.name}, {"maxmemory", policy.max_memory_bytes}});
  } else {
    Log(options_, LogLevel::kWarning, "store may evict sessions",
        {{"address", address_},
         {"policy", policy.name},
         {"maxmemory", policy.max_memory_bytes},
         {"advice", "results are not durable until INFO reports maxmemory-policy noeviction"}});
  }
  return absl::OkStatus();
}

std::optional<std::string> StoreWriter::SerialiseSnapshotIfStorable(Entry& entry) {
  const SessionRecord& record = entry.record;
  if (entry.stored_result_count == record.counts.tracked ||
      entry.attachment == AttachmentState::kFinished ||
      entry.attachment == AttachmentState::kDeleted) {
    return std::nullopt;
  }
  const size_t max_bytes = std::min(
      static_cast<size_t>(entry.tenant->quotas().max_stored_mib) << 20, Valkey::kMaxValueBytes);
  const size_t view_track_count =
      record.state->GetTargets().size() * record.state->rig.cameras.size();
  if (view_track_count == entry.oversized.view_track_count &&
      absl::Now() < entry.oversized.retry_time) {
    return std::nullopt;
  }
  std::string snapshot = record.SerialiseSnapshot();
  if (snapshot.size() > max_bytes) {
    entry.oversized = {view_track_count, absl::Now() + kOversizedSnapshotRetryPeriod};
    return std::nullopt;
  }
  entry.oversized = {};
  return snapshot;
}

absl::Status StoreWriter::WriteDueEntries() {
  const absl::Time now = absl::Now();
  if (!is_up_ || now >= next_probe_time_) {
    next_probe_time_ = now + kProbePeriod;
    RETURN_IF_ERROR(ProbeStore());
  }
  std::deque<PendingResult> results;
  std::vector<Entry> due_entries;
  {
    const absl::MutexLock lock(mutex_);
    results.swap(results_);
    std::multimap<absl::Time, Entry*> by_age;
    for (auto& [stream, entry] : entries_) {
      if (entry.due_time <= now) by_age.emplace(entry.due_time, &entry);
    }
    for (const auto& [since, entry] : by_age) {
      if (due_entries.size() == kMaxSavesPerBatch) break;
      entry->due_time = now + options_.snapshot_interval;
      due_entries.push_back(*entry);
    }
    if (by_age.size() > due_entries.size()) WakeThread();
  }

  std::vector<Valkey::Command> commands;
  commands.reserve(results.size() + due_entries.size());
  for (const auto& [key, result, tracked] : results) {
    commands.push_back(schema::MakePublishCommand(key, *result, tracked));
  }
  for (std::span<Entry> remaining = due_entries; !remaining.empty() || !commands.empty();) {
    size_t save_count = 0;
    while (save_count < remaining.size() && CountBytes(commands) < kMaxBytesPerPipeline) {
      Entry& entry = remaining[save_count++];
      commands.push_back(schema::MakeSaveCommand(
          entry.record, entry.attachment, SerialiseSnapshotIfStorable(entry),
          {options_.store_ttl, options_.snapshot_interval + kLeaseMargin, entry.tenant->quotas()}));
    }
    ASSIGN_OR_RETURN(const auto replies, valkey_.Run(std::exchange(commands, {})));
    for (const auto& [entry, reply] :
         std::views::zip(remaining, std::span(replies).last(save_count))) {
      const absl::Status fence = HandleWriteResult(entry, schema::ParseSaveOutcome(*reply));
      if (!fence.ok()) entry.fence(fence);
    }
    remaining = remaining.subspan(save_count);
  }
  return absl::OkStatus();
}

absl::Status StoreWriter::HandleWriteResult(const Entry& written, schema::SaveOutcome outcome) {
  using enum schema::SaveOutcome;
  const absl::MutexLock lock(mutex_);
  const auto it = entries_.find(written.record.stream_id);
  if (it == entries_.end()) return absl::OkStatus();
  Entry& entry = it->second;
  entry.stored_result_count = outcome == kSaved ? written.record.counts.tracked : -1;
  if (outcome == kSaved) metrics_.store_writes.Increment();
  entry.oversized = written.oversized;
  // Only a failed renewal is retried at once: an oversized snapshot would be omitted again.
  if (outcome == kRecordMissing && written.stored_result_count == written.record.counts.tracked) {
    entry.due_time = absl::InfinitePast();
    WakeThread();
    return absl::OkStatus();
  }
  const bool fenced = outcome == kStaleEpoch || outcome == kDeleted;
  if (fenced || (written.attachment != AttachmentState::kAttached &&
                 written.attachment == entry.attachment)) {
    std::erase(detached_streams_, it->first);
    entries_.erase(it);
  }
  if (!fenced) return absl::OkStatus();
  return outcome == kDeleted ? MakeDeletedError() : MakeTakenOverError();
}

void StoreWriter::ReportStoreStatus(const absl::Status& status) {
  bool changed = false;
  {
    const absl::MutexLock lock(mutex_);  // Flush waits on it.
    changed = is_up_.exchange(status.ok()) != status.ok();
    metrics_.store_down.Set(status.ok() ? 0 : 1);
    metrics_.undurable_sessions.Set(
        static_cast<double>(std::ranges::count_if(entries_, [&](const auto& entry) {
          return entry.second.attachment == AttachmentState::kAttached && !IsDurable(entry.second);
        })));
  }
  if (!changed) return;
  if (status.ok()) return Log(options_, LogLevel::kInfo, "store is up", {{"address", address_}});
  Log(options_, LogLevel::kError, "store is down",
      {{"address", address_}, {"error", status.message()}});
}

}  // namespace epipole::server
