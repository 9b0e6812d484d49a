#include "core/base/thread_pool.h"

#include <atomic>

#include "absl/strings/str_cat.h"

namespace epipole {

ThreadPool::ThreadPool(int thread_count, size_t max_queue_size, std::string name)
    : max_queue_size_(max_queue_size), name_(std::move(name)) {
  while (std::ssize(threads_) < thread_count) {
    threads_.emplace_back([this](const std::stop_token& stop) { RunWorker(stop); });
  }
}

ThreadPool::~ThreadPool() {
  // Stops all threads before joining any, so that none starts another task meanwhile.
  for (std::jthread& thread : threads_) thread.request_stop();
}

absl::Status ThreadPool::Submit(std::move_only_function<void()> task) {
  if (Enqueue(std::move(task), max_queue_size_)) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "the ", name_, " queue is full (max_queue_size=", max_queue_size_, "); retry with backoff"));
}

bool ThreadPool::Enqueue(std::move_only_function<void()> task, size_t max_queue_size) {
  const std::lock_guard lock(mutex_);
  if (queue_.size() >= max_queue_size) return false;
  queue_.push_back(std::move(task));
  task_available_.notify_one();
  return true;
}

void ThreadPool::RunWorker(const std::stop_token& stop) {
  while (true) {
    std::unique_lock lock(mutex_);
    task_available_.wait(lock, stop, [this] { return !queue_.empty(); });
    if (stop.stop_requested()) return;
    auto task = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();  // The task and its destructor may schedule other tasks.
    task();
  }
}

absl::Status ParallelFor(int64_t count, int thread_count,
                         const std::function<absl::Status(int64_t)>& task) {
  std::atomic<int64_t> next_index = 0;
  std::mutex mutex;
  int64_t failed_index = count;
  std::future<absl::Status> failure;
  // Indices are claimed in order, so every index below a failing one runs to completion.
  const auto run_tasks = [&] {
    for (int64_t index = next_index++; index < count; index = next_index++) {
      std::promise<absl::Status> outcome;
      try {
        const absl::Status status = task(index);
        if (status.ok()) continue;
        outcome.set_value(status);
      } catch (...) {
        outcome.set_exception(std::current_exception());
      }
      next_index = count;
      const std::lock_guard lock(mutex);
      if (index < failed_index) failure = outcome.get_future();
      failed_index = std::min(failed_index, index);
    }
  };
  {
    const int worker_count = static_cast<int>(std::min<int64_t>(thread_count, count)) - 1;
    ThreadPool pool(worker_count);
    for (int i = 0; i < worker_count; ++i) pool.SubmitWithFuture(run_tasks);
    run_tasks();
  }
  return failure.valid() ? failure.get() : absl::OkStatus();
}

}  // namespace epipole
