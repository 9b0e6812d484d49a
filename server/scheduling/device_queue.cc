#include "server/scheduling/device_queue.h"

namespace epipole::server {

DeviceQueue::DeviceQueue(Options options) : options_(std::move(options)) {
  const auto run_lane = [this](Lane lane) {
    JobQueue& queue = GetQueue(lane);
    for (auto jobs = queue.Pop(); !jobs.empty(); jobs = queue.Pop()) {
      if (lane == Lane::kInference) options_.on_inference_batch(jobs.size());
      RunJobs(lane, std::exchange(jobs, {}));
    }
  };
  memory_update_thread_ = std::jthread(run_lane, Lane::kMemoryUpdate);
  inference_threads_.reserve(options_.stream_count);
  for (int i = 0; i < options_.stream_count; ++i)
    inference_threads_.emplace_back(run_lane, Lane::kInference);
}

DeviceQueue::~DeviceQueue() {
  inference_jobs_.Stop();
  inference_threads_.clear();  // They may be waiting for memory updates.
  memory_update_jobs_.Stop();
}

DeviceQueue::JobQueue& DeviceQueue::GetQueue(Lane lane) {
  return lane == Lane::kInference ? inference_jobs_ : memory_update_jobs_;
}

void DeviceQueue::Enqueue(const JobOptions& options, std::unique_ptr<Job> job) {
  GetQueue(options.lane).Push(std::move(job), options.cost, options.key);
}

void DeviceQueue::RunJobs(Lane lane, std::span<const std::unique_ptr<Job>> jobs) const try {
  jobs.front()->RunBatch(jobs);
} catch (const std::exception& error) {
  if (jobs.size() > 1) {
    for (size_t i = 0; i < jobs.size(); ++i) RunJobs(lane, jobs.subspan(i, 1));
    return;
  }
  if (lane == Lane::kMemoryUpdate) options_.on_memory_update_error(error);
  jobs.front()->Fail(std::current_exception());
}

}  // namespace epipole::server
