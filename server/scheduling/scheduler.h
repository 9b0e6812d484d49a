#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <semaphore>
#include <thread>
#include <vector>

#include "core/tracking/tracker.h"
#include "server/monitoring/device_health.h"
#include "server/monitoring/metrics.h"
#include "server/options.h"
#include "server/scheduling/batcher.h"
#include "server/scheduling/interleaved_model.h"

namespace epipole::server {

class Session;

// Averages the latency from decoded to tracked, including queueing. A batching server is busy at
// almost any load, so latency is the only overload signal. Thread-safe.
class LatencyWindow {
 public:
  static constexpr absl::Duration kDuration = absl::Seconds(5);

  explicit LatencyWindow(absl::Time now) : start_(now) {}

  void AddSample(absl::Duration latency) {
    const absl::MutexLock lock(mutex_);
    total_ += latency;
    ++sample_count_;
  }

  // If the window has elapsed at `now`, starts the next one and returns the mean latency.
  std::optional<absl::Duration> CloseWindow(absl::Time now) {
    const absl::MutexLock lock(mutex_);
    if (now - start_ < kDuration) return std::nullopt;
    start_ = now;
    return std::exchange(total_, {}) / std::max<int64_t>(1, std::exchange(sample_count_, 0));
  }

 private:
  absl::Mutex mutex_;
  absl::Time start_ ABSL_GUARDED_BY(mutex_);
  absl::Duration total_ ABSL_GUARDED_BY(mutex_);
  int64_t sample_count_ ABSL_GUARDED_BY(mutex_) = 0;
};

struct StepJob {
  const Tracker* tracker;
  std::shared_ptr<const SessionState> state;
  std::shared_ptr<const FrameSet> frames;
  absl::Time ready_time = absl::Now();
  int views_per_step = 0;  // The limit under load; 0 for none.
};

// A source's current or latest step.
struct StepStatistics {
  int crop_count = 0;
  absl::Duration latency;                      // Of the latest step that has finished.
  absl::Time end_time = absl::InfinitePast();  // InfiniteFuture while the step runs.
};

// An entry of a step queue. Its virtual methods are called on a step thread.
class StepSource {
 public:
  virtual ~StepSource() = default;
  // Returns nullopt if no step is needed. Otherwise one of the other two methods follows.
  virtual std::optional<StepJob> BeginStep() = 0;
  virtual void FinishStep(absl::StatusOr<StepOutput> output) = 0;
  virtual void OnDeviceFailure() = 0;

  StepStatistics GetStepStatistics() const {
    const absl::MutexLock lock(statistics_mutex_);
    return statistics_;
  }

 private:
  friend class Scheduler;

  std::atomic<bool> is_cancelled_ = false;
  mutable absl::Mutex statistics_mutex_;
  StepStatistics statistics_ ABSL_GUARDED_BY(statistics_mutex_);
};

// Runs decoding and steps off gRPC's threads. A session has at most one entry in each queue, which
// keeps its frames in order and schedules the sessions round-robin. Each size class has its own
// step queue and threads, so a step is never queued behind a much larger one. A thread runs one
// session's step, and sleeps while its device's queue has the step's requests.
class Scheduler {
 public:
  Scheduler(const Options& options, Metrics& metrics, DeviceHealth& health,
            LatencyWindow& latency_window);
  ~Scheduler();

  // Returns `model` as the steps' trackers must use it, so that they share its device's queue. Call
  // it before the first step.
  LoadedModel InterleaveModel(LoadedModel model);

  void EnqueueDecode(std::shared_ptr<Session> session);
  // `crop_count` estimates the crops that the step will send to the model.
  void EnqueueStep(std::shared_ptr<StepSource> source, int crop_count);
  // Removes the entries of a session that has ended, and stops its step at the next batch.
  void Cancel(const std::shared_ptr<Session>& session);
  // Queues a step that belongs to no session, and waits for it. Never call it on a step thread.
  absl::StatusOr<StepOutput> RunStandaloneStep(const StepJob& job);

 private:
  static constexpr int kMaxStandaloneSteps = 8;

  using StepQueue = Batcher<std::shared_ptr<StepSource>>;

  // Starts the threads of `size_class`, unless they are running or the scheduler is stopping.
  void StartStepThreads(int size_class);
  void RunStep(StepSource& source, int size_class);

  const Options& options_;
  Metrics& metrics_;
  DeviceHealth& health_;
  LatencyWindow& latency_window_;
  BatchArbiter arbiter_{options_.now};
  std::map<const nn::Device*, DeviceQueue> device_queues_;
  Batcher<std::shared_ptr<Session>> decode_queue_;
  std::deque<StepQueue> step_queues_;  // Indexed by size class.
  std::counting_semaphore<> standalone_slots_{kMaxStandaloneSteps};
  absl::Mutex threads_mutex_;
  std::array<bool, kSizeClassCount> may_start_threads_ ABSL_GUARDED_BY(threads_mutex_);
  std::vector<std::jthread> threads_ ABSL_GUARDED_BY(threads_mutex_);
};

}  // namespace epipole::server
