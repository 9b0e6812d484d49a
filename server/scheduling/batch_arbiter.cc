#include "server/scheduling/batch_arbiter.h"

#include <algorithm>
#include <bit>
#include <ranges>

namespace epipole::server {

int GetSizeClass(int crop_count, int batch_crops) {
  const auto extra_batch_count = static_cast<unsigned>(std::max(crop_count - 1, 0) / batch_crops);
  return std::min<int>(std::bit_width(extra_batch_count), kSizeClassCount - 1);
}

void BatchArbiter::BeginStep(int size_class) {
  const absl::MutexLock lock(mutex_);
  ++step_counts_[size_class];
}

void BatchArbiter::EndStep(int size_class) {
  const absl::MutexLock lock(mutex_);
  --step_counts_[size_class];
  StartEligibleBatches();
}

BatchArbiter::BatchId BatchArbiter::SubmitBatch(const BatchOptions& options) {
  const absl::MutexLock lock(mutex_);
  batches_[next_id_] = {options};
  StartEligibleBatches();
  return next_id_++;
}

bool BatchArbiter::HasStarted(BatchId id) const {
  const absl::MutexLock lock(mutex_);
  return batches_.at(id).start_time.has_value();
}

void BatchArbiter::WaitUntilStarted(BatchId id) const {
  const absl::MutexLock lock(mutex_);
  const auto has_started = [&batch = batches_.at(id)] { return batch.start_time.has_value(); };
  mutex_.Await(absl::Condition(&has_started));
}

void BatchArbiter::FinishBatch(BatchId id) {
  const absl::MutexLock lock(mutex_);
  const Batch batch = batches_.extract(id).mapped();
  if (batch.options.size_class > GetSmallestRunningClass()) {
    const absl::Time now = now_();
    pause_end_time_ = now + (now - *batch.start_time);
  }
  StartEligibleBatches();
}

int BatchArbiter::GetSmallestRunningClass() const {
  const auto found = std::ranges::find_if(step_counts_, [](int count) { return count > 0; });
  return static_cast<int>(found - step_counts_.begin());
}

bool BatchArbiter::CanStart(const BatchOptions& options, int smallest_class, absl::Time now) const {
  if (options.size_class == 0) return true;
  const bool is_throttled = options.size_class > smallest_class;
  if (is_throttled && now <= pause_end_time_) return false;
  int running_count = 0;
  for (const auto& [other, start_time] : batches_ | std::views::values) {
    if (!start_time || other.size_class == 0) continue;
    const bool is_other_throttled = other.size_class > smallest_class;
    if (is_throttled && is_other_throttled) return false;
    if (!is_other_throttled || !other.is_preemptible) ++running_count;
  }
  return running_count == 0;
}

void BatchArbiter::StartEligibleBatches() {
  const absl::Time now = now_();
  const int smallest_class = GetSmallestRunningClass();
  for (auto& [options, start_time] : batches_ | std::views::values) {
    if (!start_time && CanStart(options, smallest_class, now)) start_time = now;
  }
}

}  // namespace epipole::server
