#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"

namespace epipole {

// A fixed set of threads that start tasks in FIFO order. Thread-safe. The destructor waits for
// running tasks and discards queued ones.
class ThreadPool {
 public:
  // `name` identifies the queue in the error of Submit.
  explicit ThreadPool(int thread_count, size_t max_queue_size = SIZE_MAX,
                      std::string name = "task");
  ~ThreadPool();

  // Returns ResourceExhausted if max_queue_size tasks are waiting. `task` must not throw.
  absl::Status Submit(std::move_only_function<void()> task);

  // Returns the future result or exception of `task`, ignoring max_queue_size. Without threads,
  // the task runs in the future's get().
  template <typename Task>
  std::future<std::invoke_result_t<Task>> SubmitWithFuture(Task task) {
    if (threads_.empty()) return std::async(std::launch::deferred, std::move(task));
    std::packaged_task<std::invoke_result_t<Task>()> packaged(std::move(task));
    auto future = packaged.get_future();
    Enqueue(std::move(packaged), SIZE_MAX);
    return future;
  }

 private:
  bool Enqueue(std::move_only_function<void()> task, size_t max_queue_size);
  void RunWorker(const std::stop_token& stop);

  const size_t max_queue_size_;
  const std::string name_;
  std::mutex mutex_;
  std::condition_variable_any task_available_;
  std::deque<std::move_only_function<void()>> queue_;
  std::vector<std::jthread> threads_;  // Last, so that they are joined first.
};

// Runs task(0) ... task(count - 1) on up to `thread_count` threads, including the caller's, and
// starts no more after a failure. Returns the error, or rethrows the exception, of the lowest
// failing index, so that the result does not depend on `thread_count`.
absl::Status ParallelFor(int64_t count, int thread_count,
                         const std::function<absl::Status(int64_t)>& task);

// Yields produce(first) ... produce(end - 1) in order, computing up to `thread_count` of them in
// advance. With no threads, each is computed in GetNext.
template <typename Item>
class Prefetcher {
 public:
  Prefetcher(int64_t first, int64_t end, int thread_count, std::function<Item(int64_t)> produce)
      : next_index_(first),
        end_(end),
        depth_(std::max(1, thread_count)),
        produce_(std::move(produce)),
        pool_(thread_count) {}

  // Call at most end - first times.
  Item GetNext() {
    SubmitTasks();
    std::future<Item> next = std::move(pending_.front());
    pending_.pop_front();
    Item item = next.get();
    SubmitTasks();
    return item;
  }

 private:
  void SubmitTasks() {
    while (next_index_ < end_ && std::ssize(pending_) < depth_) {
      pending_.push_back(
          pool_.SubmitWithFuture([this, index = next_index_++] { return produce_(index); }));
    }
  }

  int64_t next_index_, end_, depth_;
  std::function<Item(int64_t)> produce_;
  std::deque<std::future<Item>> pending_;
  ThreadPool pool_;  // Last, so that running tasks finish before `produce_` is destroyed.
};

}  // namespace epipole
