#pragma once

#include <functional>
#include <future>
#include <memory>
#include <ranges>
#include <span>
#include <thread>
#include <vector>

#include "server/scheduling/batcher.h"

namespace epipole::server {

// The asynchronous queue of one device. It merges the requests that different sessions submit while
// the device is busy into batches. If a batch throws, its jobs are rerun separately, so that only
// the cause fails. Thread-safe.
class DeviceQueue {
 public:
  struct Options {
    int stream_count;  // The number of inference batches that run at once.
    int batch_crops;   // The maximum total cost of a batch.
    std::function<void(size_t job_count)> on_inference_batch = [](size_t) {};
    // On a GPU, no step waits for the result of a memory update.
    std::function<void(const std::exception&)> on_memory_update_error = [](const auto&) {};
  };
  // Memory updates have their own thread, because an inference batch may wait for their arrays.
  enum class Lane { kInference, kMemoryUpdate };
  struct JobOptions {
    Lane lane;
    BatchKey key;  // Jobs with equal keys must have equivalent functions.
    int cost;      // In crops.
  };

  explicit DeviceQueue(Options options);
  // Finishes the running batches, and destroys the queued jobs.
  ~DeviceQueue();

  const Options& options() const { return options_; }

  // `run_batch` maps a span of requests to a vector of as many results. It is destroyed once the
  // job has finished.
  template <typename Request, typename Function>
  auto Submit(const JobOptions& options, std::vector<Request> requests, Function run_batch) {
    auto job =
        std::make_unique<TypedJob<Request, Function>>(std::move(requests), std::move(run_batch));
    auto results = job->promise.get_future();
    Enqueue(options, std::move(job));
    return results;
  }

 private:
  struct Job {
    virtual ~Job() = default;
    // Runs `jobs`, which have this job's type, as one batch. Throws without completing any.
    virtual void RunBatch(std::span<const std::unique_ptr<Job>> jobs) = 0;
    virtual void Fail(std::exception_ptr error) = 0;
  };

  template <typename Request, typename Function>
  struct TypedJob final : Job {
    using Results = std::invoke_result_t<Function, std::span<const Request>>;

    TypedJob(std::vector<Request> job_requests, Function function)
        : requests(std::move(job_requests)), run_batch(std::move(function)) {}

    void RunBatch(std::span<const std::unique_ptr<Job>> jobs) override {
      if (jobs.size() == 1) return promise.set_value(run_batch(std::span<const Request>(requests)));
      std::vector<Request> merged;
      for (const auto& job : jobs) merged.append_range(static_cast<TypedJob&>(*job).requests);
      Results results = run_batch(std::span<const Request>(merged));
      auto first = std::make_move_iterator(results.begin());
      for (const auto& job : jobs) {
        auto& typed_job = static_cast<TypedJob&>(*job);
        const auto last = first + std::ssize(typed_job.requests);
        typed_job.promise.set_value(Results(first, last));
        first = last;
      }
    }
    void Fail(std::exception_ptr error) override { promise.set_exception(std::move(error)); }

    std::vector<Request> requests;
    Function run_batch;
    std::promise<Results> promise;
  };

  using JobQueue = Batcher<std::unique_ptr<Job>>;

  JobQueue& GetQueue(Lane lane);
  void Enqueue(const JobOptions& options, std::unique_ptr<Job> job);
  void RunJobs(Lane lane, std::span<const std::unique_ptr<Job>> jobs) const;

  const Options options_;
  // The step threads bound their lengths: a step has only a few jobs queued at a time.
  JobQueue inference_jobs_{{SIZE_MAX, options_.batch_crops}};
  JobQueue memory_update_jobs_{{SIZE_MAX, options_.batch_crops}};
  std::jthread memory_update_thread_;
  std::vector<std::jthread> inference_threads_;
};

}  // namespace epipole::server
