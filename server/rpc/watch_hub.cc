#include "server/rpc/watch_hub.h"

#include <ranges>

namespace epipole::server {
namespace {

constexpr size_t kMaxWatchers = 32;

// Returns the number of remaining watchers.
size_t RemoveExpiredWatchers(std::vector<std::weak_ptr<Watcher>>& watchers) {
  std::erase_if(watchers, [](const auto& weak) { return weak.expired(); });
  return watchers.size();
}

}  // namespace

absl::Status WatchHub::AddWatcher(const SessionKey& key, const std::shared_ptr<Watcher>& watcher) {
  const absl::MutexLock lock(mutex_);
  auto& watchers = subscribers_[key].watchers;
  if (RemoveExpiredWatchers(watchers) >= kMaxWatchers) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a session has at most ", kMaxWatchers, " watchers on a server"));
  }
  watchers.push_back(watcher);
  return absl::OkStatus();
}

void WatchHub::Publish(const SessionKey& key, const v1::FrameResult& result,
                       int64_t tracked_count) {
  const absl::MutexLock lock(mutex_);
  const auto found = subscribers_.find(key);
  if (found == subscribers_.end() || result.frame() <= found->second.last_frame) return;
  SubscriberList& subscribers = found->second;
  const int64_t gap = tracked_count - subscribers.tracked_count - 1;
  const int64_t missed_count = subscribers.last_frame < 0 ? 0 : std::max<int64_t>(0, gap);
  subscribers.last_frame = result.frame();
  subscribers.tracked_count = tracked_count;
  for (const auto& weak : subscribers.watchers) {
    if (const auto watcher = weak.lock()) watcher->Publish(result, missed_count);
  }
}

void WatchHub::End(const SessionKey& key, const absl::Status& status) {
  const absl::MutexLock lock(mutex_);
  const auto subscribers = subscribers_.extract(key);
  if (subscribers.empty()) return;
  for (const auto& weak : subscribers.mapped().watchers) {
    if (const auto watcher = weak.lock()) watcher->End(status);
  }
}

void WatchHub::EndMatching(const std::function<bool(const Caller&)>& predicate,
                           const absl::Status& status) {
  const absl::MutexLock lock(mutex_);
  for (const auto& [key, subscribers] : subscribers_) {
    for (const auto& weak : subscribers.watchers) {
      if (const auto watcher = weak.lock(); watcher && predicate(watcher->caller())) {
        watcher->End(status);
      }
    }
  }
}

std::vector<SessionKey> WatchHub::GetWatchedSessions() {
  const absl::MutexLock lock(mutex_);
  for (auto& [key, subscribers] : subscribers_) RemoveExpiredWatchers(subscribers.watchers);
  std::erase_if(subscribers_, [](const auto& entry) { return entry.second.watchers.empty(); });
  return subscribers_ | std::views::keys | std::ranges::to<std::vector>();
}

}  // namespace epipole::server
