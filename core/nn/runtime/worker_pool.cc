#include "core/nn/runtime/worker_pool.h"

#include <ATen/Parallel.h>
#include <c10/core/InferenceMode.h>
#include <omp.h>

#include <algorithm>
#include <chrono>

namespace epipole::nn {
namespace {

using Clock = std::chrono::steady_clock;

thread_local bool is_worker = false;
thread_local Clock::time_point next_yield_time = Clock::time_point::max();

}  // namespace

void DisableIntraOpParallelism() {
  at::internal::lazy_init_num_threads();
  omp_set_num_threads(1);
}

void RunInInferenceMode(const std::function<void()>& work) {
  DisableIntraOpParallelism();
  const c10::InferenceMode inference;
  work();
}

WorkerPool::WorkerPool(int threads) {
  at::set_num_threads(1);
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back(
        [this](const std::stop_token& stop) { RunInInferenceMode([&] { RunWorkerLoop(stop); }); });
  }
}

void WorkerPool::Run(size_t count, const std::function<void(size_t)>& task, bool low_priority) {
  if (is_worker || threads_.empty()) {
    YieldToShortTasks();
    for (size_t i = 0; i < count; ++i) task(i);
    return;
  }
  std::vector<std::future<void>> results;
  {
    const std::lock_guard lock(mutex_);
    for (size_t i = 0; i < count; ++i) {
      results.push_back(
          tasks_.emplace_back(std::packaged_task<void()>([&task, i] { task(i); }), low_priority)
              .work.get_future());
    }
  }
  wake_.notify_all();
  for (const auto& result : results) result.wait();
  for (auto& result : results) result.get();
}

std::vector<WorkerPool::Range> WorkerPool::PartitionRange(int64_t count, int64_t max_size) const {
  const int64_t workers = std::max(1, size());
  const int64_t items_per_round = workers * max_size;
  const int64_t parts = std::min(count, (count + items_per_round - 1) / items_per_round * workers);
  std::vector<Range> ranges;
  for (int64_t i = 0; i < parts; ++i) {
    const int64_t first = i * count / parts;
    ranges.push_back({first, (i + 1) * count / parts - first});
  }
  return ranges;
}

void WorkerPool::RunRanges(int64_t count, int64_t max_size,
                           const std::function<void(int64_t, int64_t)>& task) {
  const std::vector<Range> ranges = PartitionRange(count, max_size);
  Run(ranges.size(), [&](size_t i) { task(ranges[i].first, ranges[i].count); });
}

void WorkerPool::RunWorkerLoop(const std::stop_token& stop) {
  is_worker = true;
  std::unique_lock lock(mutex_);
  while (wake_.wait(lock, stop, [this] { return !tasks_.empty(); })) {
    auto task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    next_yield_time = task.low_priority ? Clock::time_point::min() : Clock::time_point::max();
    task.work();
    lock.lock();
  }
}

void WorkerPool::YieldToShortTasks() {
  const Clock::time_point start = Clock::now();
  if (start < next_yield_time) return;
  std::unique_lock lock(mutex_);
  const auto waiting = std::ranges::find(tasks_, false, &Task::low_priority);
  if (waiting == tasks_.end()) return;
  std::packaged_task<void()> work = std::move(waiting->work);
  tasks_.erase(waiting);
  lock.unlock();
  next_yield_time = Clock::time_point::max();
  work();
  const Clock::time_point end = Clock::now();
  next_yield_time = end + (end - start);
}

}  // namespace epipole::nn
