#pragma once

#include <memory>

#include "absl/synchronization/mutex.h"

namespace epipole::server {

// A byte semaphore shared by all sessions. It must outlive its reservations. Thread-safe.
class MemoryBudget {
 public:
  // The bytes are released when the last copy is destroyed.
  using Reservation = std::shared_ptr<const void>;

  explicit MemoryBudget(size_t bytes) : limit_(bytes) {}

  bool IsExhausted() const {
    const absl::MutexLock lock(mutex_);
    return used_ >= limit_;
  }

  // For bytes that are already allocated. May exceed the limit.
  Reservation ReserveWithoutWaiting(size_t bytes) {
    const absl::MutexLock lock(mutex_);
    return MakeReservation(bytes);
  }

  // Returns null if `bytes` do not fit.
  Reservation TryReserve(size_t bytes) {
    const absl::MutexLock lock(mutex_);
    return used_ + bytes <= limit_ ? MakeReservation(bytes) : nullptr;
  }

  // Blocks until `bytes` fit, in FIFO order. More than the limit fits if nothing is reserved.
  Reservation Reserve(size_t bytes) {
    if (bytes == 0) return nullptr;
    const absl::MutexLock lock(mutex_);
    const auto is_next = [this, bytes, ticket = next_ticket_++] {
      return ticket == current_ticket_ && (used_ == 0 || used_ + bytes <= limit_);
    };
    mutex_.Await(absl::Condition(&is_next));
    ++current_ticket_;
    return MakeReservation(bytes);
  }

 private:
  Reservation MakeReservation(size_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    used_ += bytes;
    return Reservation(this, [this, bytes](const void*) {
      const absl::MutexLock lock(mutex_);
      used_ -= bytes;
    });
  }

  const size_t limit_;
  mutable absl::Mutex mutex_;
  size_t used_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t next_ticket_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t current_ticket_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace epipole::server
