#include "server/scheduling/scheduler.h"

#include <bit>
#include <future>

#include "absl/log/absl_check.h"
#include "server/monitoring/log.h"
#include "server/session/session.h"

namespace epipole::server {
namespace {

// For the size classes above 0. With two, association overlaps inference. More would hold more
// steps' results in memory.
constexpr int kStepThreadsPerClass = 2;

struct StandaloneStep final : StepSource {
  explicit StandaloneStep(StepJob step_job) : job(std::move(step_job)) {}
  std::optional<StepJob> BeginStep() override { return job; }
  void FinishStep(absl::StatusOr<StepOutput> output) override {
    promise.set_value(std::move(output));
  }
  void OnDeviceFailure() override {
    FinishStep(absl::UnavailableError(DescribeHandoffCause(HandoffCause::kDeviceFailed)));
  }

  StepJob job;
  std::promise<absl::StatusOr<StepOutput>> promise;
};

}  // namespace

Scheduler::Scheduler(const Options& options, Metrics& metrics, DeviceHealth& health,
                     LatencyWindow& latency_window)
    : options_(options),
      metrics_(metrics),
      health_(health),
      latency_window_(latency_window),
      decode_queue_({.max_items = static_cast<size_t>(options.max_sessions)}) {
  for (int size_class = 0; size_class < kSizeClassCount; ++size_class) {
    step_queues_.emplace_back(StepQueue::Options{
        .max_items = static_cast<size_t>(options.max_sessions) + kMaxStandaloneSteps});
  }
  may_start_threads_.fill(true);
  for (int i = 0; i < options.decode_threads; ++i) {
    threads_.emplace_back([this] {
      for (auto batch = decode_queue_.Pop(); !batch.empty(); batch = decode_queue_.Pop()) {
        std::exchange(batch, {}).front()->DecodeNext();
      }
    });
  }
}

Scheduler::~Scheduler() {
  const absl::MutexLock lock(threads_mutex_);
  may_start_threads_.fill(false);
  decode_queue_.Stop();
  for (StepQueue& queue : step_queues_) queue.Stop();
}

LoadedModel Scheduler::InterleaveModel(LoadedModel model) {
  const DeviceQueue::Options queue_options{
      model.device ? model.device->stream_count() : 1, options_.batch_crops,
      [this](size_t job_count) { metrics_.batch_sessions.Observe(static_cast<double>(job_count)); },
      [this](const std::exception& error) {
        metrics_.failed_memory_updates.Increment();
        // A lasting fault would otherwise write a line in every step.
        if (std::has_single_bit(static_cast<uint64_t>(metrics_.failed_memory_updates.Value()))) {
          Log(options_, LogLevel::kError, "memory update failed",
              {{"reason", ExceptionToStatus(error).message()}});
        }
      }};
  DeviceQueue& queue = device_queues_.try_emplace(model.device.get(), queue_options).first->second;
  return MakeInterleavedModel(std::move(model), queue, arbiter_);
}

void Scheduler::StartStepThreads(int size_class) {
  const absl::MutexLock lock(threads_mutex_);
  if (!std::exchange(may_start_threads_[size_class], false)) return;
  const int thread_count = size_class == 0
                               ? std::min(options_.step_threads, options_.max_sessions + 1)
                               : kStepThreadsPerClass;
  for (int i = 0; i < thread_count; ++i) {
    threads_.emplace_back([this, size_class, &queue = step_queues_[size_class]] {
      for (auto sources = queue.Pop(); !sources.empty(); sources = queue.Pop()) {
        RunStep(*std::exchange(sources, {}).front(), size_class);
      }
    });
  }
}

// No queue can be full: each has capacity for every session that the registry admits.
void Scheduler::EnqueueDecode(std::shared_ptr<Session> session) {
  ABSL_CHECK(decode_queue_.Push(std::move(session)));
}

void Scheduler::EnqueueStep(std::shared_ptr<StepSource> source, int crop_count) {
  const int size_class = GetSizeClass(crop_count, options_.batch_crops);
  StartStepThreads(size_class);
  ABSL_CHECK(step_queues_[size_class].Push(std::move(source)));
}

absl::StatusOr<StepOutput> Scheduler::RunStandaloneStep(const StepJob& job) {
  const auto step = std::make_shared<StandaloneStep>(job);
  auto output = step->promise.get_future();
  standalone_slots_.acquire();
  EnqueueStep(step, job.tracker->EstimateCropCount(*job.state, *job.frames));
  output.wait();
  standalone_slots_.release();
  return output.get();
}

void Scheduler::Cancel(const std::shared_ptr<Session>& session) {
  decode_queue_.Erase(session);
  const std::shared_ptr<StepSource> source = session;
  source->is_cancelled_ = true;
  for (StepQueue& queue : step_queues_) queue.Erase(source);
}

void Scheduler::RunStep(StepSource& source, int size_class) {
  StepScope scope(arbiter_, size_class);
  const std::optional<StepJob> job = source.BeginStep();
  if (!job) return;
  const Tracker& tracker = *job->tracker;
  {
    const absl::MutexLock lock(source.statistics_mutex_);
    source.statistics_.crop_count = tracker.EstimateCropCount(*job->state, *job->frames);
    source.statistics_.end_time = absl::InfiniteFuture();
  }
  StepTimings timings;
  scope.is_cancelled = [&source] { return source.is_cancelled_.load(); };
  const StepRequest request{job->state.get(), job->frames.get(), job->views_per_step};
  auto output = std::move(tracker.RunStep({&request, 1}, timings).front());
  scope.is_cancelled = nullptr;  // A cancelled self-test would mark the device as failed.
  if (source.is_cancelled_) return;

  for (const int crop_count : timings.batch_sizes) metrics_.batch_crops.Observe(crop_count);
  if (timings.decode_s > 0) metrics_.RecordLatency(Stage::kDecode, timings.decode_s);
  metrics_.RecordLatency(Stage::kModel, timings.model_s);
  metrics_.RecordLatency(Stage::kMemory, timings.memory_s);
  metrics_.RecordLatency(Stage::kConsensus, timings.consensus_s);
  const absl::Duration latency = absl::Now() - job->ready_time;
  latency_window_.AddSample(latency);
  {
    const absl::MutexLock lock(source.statistics_mutex_);
    source.statistics_.latency = latency;
    source.statistics_.end_time = options_.now();
  }
  if (absl::IsInternal(output.status()) && !health_.RunSelfTest(tracker.model(), output.status())) {
    source.OnDeviceFailure();
  } else {
    source.FinishStep(std::move(output));
  }
}

}  // namespace epipole::server
