#include "core/train/trainer.h"

#include "absl/time/clock.h"
#include "core/base/thread_pool.h"
#include "core/train/optimiser.h"

namespace epipole::train {
namespace {

constexpr int kValidationBatches = 16;
constexpr int kMaxConsecutiveFailures = 10;
constexpr int64_t kRecordsPerStage = 200;
constexpr int64_t kValidationsPerStage = 20;
constexpr int64_t kMinStepsPerValidation = 200;

enum Stream { kSamples, kDropoutSeeds, kValidation };

class Trainer {
 public:
  Trainer(const Task& task, const TrainerOptions& options)
      : task_(task),
        options_(options),
        device_(options.on_gpu, /*threads=*/0),
        state_(std::filesystem::exists(options.checkpoint)
                   ? ReadCheckpoint(options.checkpoint, task.tensors, options.on_gpu)
                   : RunState{.parameters = ReadTensors(*task.initial_weights, task.tensors,
                                                        options.on_gpu)}) {}

  absl::StatusOr<History> Run() {
    for (const Stage& stage : task_.stages) {
      if (stage.number < state_.stage) continue;
      if (std::exchange(state_.stage, stage.number) != stage.number) {
        state_.step = 0;
        state_.moments.clear();
        for (auto& [name, tensor] : state_.parameters) tensor.set_requires_grad(false);
        if (stage.on_begin) stage.on_begin(state_.parameters);
      }
      RETURN_IF_ERROR(RunStage(stage));
    }
    task_.write_weights(MakeTensorStore(state_.parameters), options_.output);
    return state_.history;
  }

 private:
  using Loader = Prefetcher<absl::StatusOr<NamedTensors>>;

  // Each CPU core runs one batch, which scales far better than intra-op parallelism. GPU work stays
  // on this thread, which owns the handles and tuned kernels.
  int GetWorkerCount() const { return options_.on_gpu ? 0 : options_.threads; }

  // One corrupt image must not end a long run, nor every attempt to resume it.
  absl::StatusOr<NamedTensors> LoadBatch(const Stage& stage, bool training, Random random) const {
    nn::DisableIntraOpParallelism();  // Per-thread setting; this runs on prefetch threads.
    for (int failures = 1;; ++failures) {
      auto batch = stage.load_batch(training ? stage.data.training : stage.data.validation,
                                    training, random);
      if (!absl::IsInvalidArgument(batch.status()) || failures == kMaxConsecutiveFailures)
        return batch;
      options_.warn(absl::StrCat(batch.status().message(), "; drawing another sample"));
    }
  }

  Random MakeRandom(Stream stream, int64_t batch) const {
    return Random::FromSeeds({options_.seed, stream, state_.stage, batch});
  }

  absl::Status RunStage(const Stage& stage) {
    const int64_t steps = stage.optimisation.steps;
    const int64_t batches = stage.optimisation.batches_per_step;
    SetRequiresGrad(stage, state_.parameters);
    Loader loader(state_.step * batches, steps * batches, options_.threads, [&](int64_t index) {
      return LoadBatch(stage, /*training=*/true, MakeRandom(kSamples, index));
    });
    const auto ends_interval = [&](int64_t interval_count) {
      return state_.step * interval_count / steps > (state_.step - 1) * interval_count / steps;
    };
    absl::Time last_checkpoint_time = absl::Now();
    MetricAccumulator recent;
    int failures = 0;
    bool should_continue = options_.on_step(stage, state_.step);
    while (should_continue && state_.step < steps) {
      ASSIGN_OR_RETURN(const GradientBatch total, AccumulateGradients(stage, loader));
      if (ApplyAdamWStep(stage, state_.step++, total, state_.parameters, state_.moments)) {
        failures = 0;
        recent.Add(total.metrics);
      } else if (++failures < kMaxConsecutiveFailures) {
        options_.warn(
            absl::StrCat("step ", state_.step, " was skipped: its gradient is not finite"));
      } else {
        return absl::InternalError(
            absl::StrCat(stage.name, " has diverged; resume with lower rates and --allow-changes"));
      }
      if (ends_interval(kRecordsPerStage))
        state_.history.push_back(
            {stage.name, state_.step, false, std::exchange(recent, {}).ComputeMeans()});
      if (failures == 0 && ends_interval(std::clamp<int64_t>(steps / kMinStepsPerValidation, 1,
                                                             kValidationsPerStage)))
        RETURN_IF_ERROR(Validate(stage));
      should_continue = options_.on_step(stage, state_.step);
      if (!should_continue || state_.step == steps ||
          absl::ToDoubleSeconds(absl::Now() - last_checkpoint_time) >= options_.checkpoint_s) {
        WriteCheckpoint(state_, options_.checkpoint);
        last_checkpoint_time = absl::Now();
      }
    }
    return should_continue ? absl::OkStatus()
                           : absl::CancelledError("interrupted; run the same command to resume");
  }

  absl::StatusOr<GradientBatch> AccumulateGradients(const Stage& stage, Loader& loader) {
    const int batches = stage.optimisation.batches_per_step;
    ThreadPool pool(std::min(GetWorkerCount(), batches));
    std::deque<std::future<GradientBatch>> pending;
    GradientBatch sum;
    for (int i = 0; i < batches || !pending.empty();) {
      if (i == batches || std::ssize(pending) == std::max(1, GetWorkerCount())) {
        sum.Add(pending.front().get());
        pending.pop_front();
        continue;
      }
      ASSIGN_OR_RETURN(NamedTensors batch, loader.GetNext());
      const uint64_t seed = MakeRandom(kDropoutSeeds, state_.step * batches + i++).SampleSeed();
      pending.push_back(pool.SubmitWithFuture([&, seed, batch = std::move(batch)] {
        return ComputeGradients(stage, state_.parameters, batch, options_.precision, seed, device_);
      }));
    }
    return sum;
  }

  absl::Status Validate(const Stage& stage) {
    if (!stage.data.validation.sources.empty()) {
      Prefetcher<absl::StatusOr<MetricAccumulator>> evaluations(
          0, kValidationBatches, GetWorkerCount(),
          [&](int64_t index) -> absl::StatusOr<MetricAccumulator> {
            ASSIGN_OR_RETURN(
                const NamedTensors batch,
                LoadBatch(stage, /*training=*/false, Random::FromSeeds({kValidation, index})));
            return EvaluateBatch(stage, state_.parameters, batch, options_.precision, device_);
          });
      MetricAccumulator totals;
      for (int i = 0; i < kValidationBatches; ++i) {
        ASSIGN_OR_RETURN(const MetricAccumulator metrics, evaluations.GetNext());
        totals.Add(metrics);
      }
      state_.history.push_back({stage.name, state_.step, true, totals.ComputeMeans()});
    }
    options_.on_validation(state_.history);
    return absl::OkStatus();
  }

  const Task& task_;
  const TrainerOptions& options_;
  nn::Device device_;
  RunState state_;
};

}  // namespace

absl::StatusOr<History> Train(const Task& task, const TrainerOptions& options) {
  nn::DisableIntraOpParallelism();
  return Trainer(task, options).Run();
}

}  // namespace epipole::train
