#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

namespace epipole::nn {

// Makes LibTorch and oneDNN run the calling thread's operators single-threaded.
void DisableIntraOpParallelism();
// Calls `work` single-threaded and in inference mode, as a worker does.
void RunInInferenceMode(const std::function<void()>& work);

// Fixed threads in inference mode, each of which runs LibTorch and oneDNN on one core. Giving each
// its own samples scales far better on small crops than sharing every operator between them.
class WorkerPool {
 public:
  explicit WorkerPool(int threads);

  int size() const { return static_cast<int>(threads_.size()); }

  // Runs task(0) ... task(count - 1), waits for all, and rethrows the first exception. Thread-safe.
  // A nested call from a worker, or any call on an empty pool, runs the tasks inline. A nested call
  // from a `low_priority` task may first run queued normal tasks, for up to half its time, so that
  // it does not delay other sessions.
  void Run(size_t count, const std::function<void(size_t)>& task, bool low_priority = false);

  struct Range {
    int64_t first, count;
  };
  // Splits `count` items into nearly equal ranges of at most `max_size`, with the same number of
  // ranges per worker.
  std::vector<Range> PartitionRange(int64_t count, int64_t max_size) const;
  void RunRanges(int64_t count, int64_t max_size,
                 const std::function<void(int64_t, int64_t)>& task);

 private:
  struct Task {
    std::packaged_task<void()> work;
    bool low_priority;
  };

  void RunWorkerLoop(const std::stop_token& stop);
  void YieldToShortTasks();

  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::deque<Task> tasks_;
  std::vector<std::jthread> threads_;
};

}  // namespace epipole::nn
