#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace epipole::server {

// Class 0 has the steps of at most one batch, and class N those of at most 2^N batches. The last
// class has no upper bound.
inline constexpr int kSizeClassCount = 16;
int GetSizeClass(int crop_count, int batch_crops);

// Decides when each batch of the running steps may use the CPU. Thread-safe.
//
// Batches of class 0 start immediately, and the others one at a time. While a step of a smaller
// class is running, each batch of the larger classes is followed by a pause of its own duration.
// The smallest step therefore takes at most twice its time alone plus one batch, and the larger
// steps cannot starve.
class BatchArbiter {
 public:
  using BatchId = int64_t;
  struct BatchOptions {
    int size_class = kSizeClassCount;  // The default is for work outside a step.
    // The CPU workers run other tasks between its layers, so smaller classes do not wait for it.
    bool is_preemptible = false;
  };

  explicit BatchArbiter(std::function<absl::Time()> now) : now_(std::move(now)) {}

  // A step keeps its priority between its batches, while it decodes and associates.
  void BeginStep(int size_class);
  void EndStep(int size_class);

  // Queues a batch without blocking. Call FinishBatch after it has started and run.
  BatchId SubmitBatch(const BatchOptions& options);
  bool HasStarted(BatchId id) const;
  void WaitUntilStarted(BatchId id) const;
  void FinishBatch(BatchId id);

 private:
  struct Batch {
    BatchOptions options;
    std::optional<absl::Time> start_time;  // Empty while the batch is queued.
  };

  // Returns kSizeClassCount if no step is running.
  int GetSmallestRunningClass() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool CanStart(const BatchOptions& options, int smallest_class, absl::Time now) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StartEligibleBatches() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::function<absl::Time()> now_;
  mutable absl::Mutex mutex_;
  std::array<int, kSizeClassCount> step_counts_ ABSL_GUARDED_BY(mutex_) = {};
  std::map<BatchId, Batch> batches_ ABSL_GUARDED_BY(mutex_);  // In order of submission.
  BatchId next_id_ ABSL_GUARDED_BY(mutex_) = 0;
  // Needs no timer: it is checked whenever a smaller step submits or finishes a batch, or ends.
  absl::Time pause_end_time_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace epipole::server
