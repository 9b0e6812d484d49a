#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "absl/synchronization/mutex.h"

namespace epipole::server {

// Items may share a batch if their keys are equal.
struct BatchKey {
  const void* operation = nullptr;
  int64_t variant = 0;

  bool operator==(const BatchKey&) const = default;
};

// A bounded FIFO queue that releases its items in batches. It never delays an item, so batches form
// only while its consumers are busy. Thread-safe.
template <typename Item>
class Batcher {
 public:
  struct Options {
    size_t max_items;
    // The maximum total size of a batch. A single larger item is a batch by itself.
    int batch_size = 1;
  };

  explicit Batcher(Options options) : options_(options) {}

  // Returns false if the queue already holds `max_items`.
  bool Push(Item item, int size = 1, BatchKey key = {}) {
    const absl::MutexLock lock(mutex_);
    if (queue_.size() >= options_.max_items) return false;
    queue_.push_back({std::move(item), size, key});
    changed_.Signal();
    return true;
  }

  void Erase(const Item& item) {
    const absl::MutexLock lock(mutex_);
    std::erase_if(queue_, [&](const Entry& entry) { return entry.item == item; });
  }

  // Waits for an item. Returns the oldest, and the next ones with its key that fit in its batch.
  // Empty once stopped.
  std::vector<Item> Pop() {
    const absl::MutexLock lock(mutex_);
    while (!stopped_ && queue_.empty()) changed_.Wait(&mutex_);
    if (stopped_) return {};
    const BatchKey key = queue_.front().key;
    std::vector<Item> batch;
    int total = 0;
    for (auto entry = queue_.begin(); entry != queue_.end();) {
      if (entry->key != key) {
        ++entry;
        continue;
      }
      total += entry->size;
      if (total > options_.batch_size && !batch.empty()) break;
      batch.push_back(std::move(entry->item));
      entry = queue_.erase(entry);
    }
    return batch;
  }

  void Stop() {
    const absl::MutexLock lock(mutex_);
    stopped_ = true;
    changed_.SignalAll();
  }

 private:
  struct Entry {
    Item item;
    int size;
    BatchKey key;
  };

  const Options options_;
  absl::Mutex mutex_;
  absl::CondVar changed_;
  std::deque<Entry> queue_ ABSL_GUARDED_BY(mutex_);
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace epipole::server
