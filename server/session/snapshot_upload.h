#pragma once

#include <list>
#include <memory>
#include <optional>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "core/base/status.h"
#include "epipole/v1/service.pb.h"
#include "server/scheduling/memory_budget.h"

namespace epipole::server {

// Admits uploads in FIFO order, as many as fit in a limit. The oldest is admitted whatever its
// size and does not count towards the limit, so it neither starves nor blocks smaller uploads.
// Thread-safe.
class UploadQueue {
 public:
  // A position in the queue, held until it is destroyed.
  class Ticket {
   public:
    Ticket(std::shared_ptr<UploadQueue> queue, size_t bytes);
    Ticket(const Ticket&) = delete;
    ~Ticket();
    bool IsAdmitted(size_t limit_bytes) const;

   private:
    const std::shared_ptr<UploadQueue> queue_;
    std::list<size_t>::iterator position_;
  };

 private:
  absl::Mutex mutex_;
  std::list<size_t> sizes_ ABSL_GUARDED_BY(mutex_);
};

// Assembles a `resume` request whose snapshot arrives in chunks. Memory for the received bytes
// stays reserved until it is destroyed.
class SnapshotUpload {
 public:
  // Fails if `upload_bytes` is above `max_bytes`, or if the request also has a snapshot's bytes.
  static absl::Status Validate(const v1::ResumeSession& resume, size_t max_bytes);
  // `request` must have passed Validate.
  SnapshotUpload(v1::TrackRequest request, std::shared_ptr<UploadQueue> queue, absl::Time now);

  // Call it until the queue admits the upload and it returns true. Chunks are reserved in `budget`.
  bool TryAccept(MemoryBudget& budget, size_t limit_bytes, absl::Time now);
  bool is_accepted() const { return budget_ != nullptr; }
  // Fails if the client is too slow, because it delays the uploads behind it, or if the
  // admission timeout expires and the client has other servers to try.
  absl::Status CheckProgress(absl::Time now) const;
  // Returns the complete request after the last chunk, and nullopt before it. The upload must
  // have been accepted.
  absl::StatusOr<std::optional<v1::TrackRequest>> AddChunk(const v1::TrackRequest& request,
                                                           absl::Time now);

 private:
  v1::TrackRequest request_;
  const size_t total_bytes_;
  size_t received_bytes_ = 0;
  const UploadQueue::Ticket ticket_;
  MemoryBudget* budget_ = nullptr;
  MemoryBudget::Reservation reservation_;
  absl::Time deadline_ = absl::InfiniteFuture();
};

}  // namespace epipole::server
