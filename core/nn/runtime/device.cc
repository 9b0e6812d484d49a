#include "core/nn/runtime/device.h"

#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <bit>
#include <mutex>
#include <utility>

namespace epipole::nn {
namespace {

// Gives the calling thread's innermost call to Device::Run a new in-flight id, so that a watchdog
// does not mistake a long forward pass for a hang. Null outside Run.
thread_local const std::function<void()>* renew_in_flight_id = nullptr;

// With two streams, the workers start one batch while they finish another.
constexpr Executor::Properties kCpuProperties{.is_cuda = false, .stream_count = 2, .max_batch = 32};

int64_t RoundUpToBucketSize(size_t size) {
  const size_t power = std::bit_ceil(size);
  return static_cast<int64_t>(size <= power / 4 * 3 ? power / 4 * 3 : power);
}

}  // namespace

at::Tensor Slice::SelectSamples(const at::Tensor& tensor) const {
  return tensor.narrow(0, first_sample, sample_count);
}

at::Tensor Slice::SelectRows(const at::Tensor& tensor) const {
  return SelectSamples(tensor).narrow(1, first_row, row_count);
}

Device::Device(bool on_gpu, int threads)
    : Device(on_gpu ? CreateCudaExecutor() : nullptr, threads) {}

Device::Device(std::shared_ptr<Executor> executor, int threads)
    : workers_(threads),
      executor_(std::move(executor)),
      properties_(executor_ ? executor_->GetProperties() : kCpuProperties) {}

at::Tensor Device::Upload(const at::Tensor& tensor) {
  return executor_ ? executor_->Upload(tensor) : tensor;
}

Tensors Device::Run(const std::string& name, const Tensors& inputs, const TensorFunction& function,
                    ArrayBindings* bindings) {
  Tensors outputs;
  RunWatched([&] {
    const auto blocks = bindings != nullptr ? bindings->blocks() : std::span<const DeviceBlock>();
    outputs = executor_ ? executor_->Run({name, inputs, function, blocks}) : function(inputs);
    for (at::Tensor& output : outputs) {
      const bool keeps_type = output.scalar_type() == at::kByte || output.scalar_type() == at::kInt;
      output = (keeps_type ? output : output.to(at::kFloat)).contiguous();
    }
  });
  if (bindings != nullptr) bindings->PublishOutputs(nullptr);
  return outputs;
}

void Device::Launch(const std::string& name, const Tensors& inputs,
                    const std::function<void(const Tensors&)>& function, ArrayBindings& bindings) {
  const TensorFunction without_outputs = [&](const Tensors& tensors) {
    function(tensors);
    return Tensors();
  };
  std::shared_ptr<const Event> event;
  RunWatched([&] {
    if (!executor_) return function(inputs);
    event = executor_->Launch({name, inputs, without_outputs, bindings.blocks()});
  });
  bindings.PublishOutputs(event);
}

void Device::Precapture(const std::function<void()>& work) {
  if (executor_) executor_->ForEachStream(work);
}

void Device::RunWatched(const std::function<void()>& work) {
  int64_t run_id = -1;
  const std::function<void()> renew_id = [&] {
    const std::lock_guard lock(in_flight_mutex_);
    in_flight_ids_.erase(std::exchange(run_id, next_run_id_++));
    in_flight_ids_.insert(run_id);
  };
  renew_id();
  const auto* outer_renew_id = std::exchange(renew_in_flight_id, &renew_id);
  const auto unregister = c10::make_scope_exit([&] {
    renew_in_flight_id = outer_renew_id;
    const std::lock_guard lock(in_flight_mutex_);
    in_flight_ids_.erase(run_id);
  });
  RunInInferenceMode(work);
}

std::optional<int64_t> Device::GetOldestInFlightId() const {
  const std::lock_guard lock(in_flight_mutex_);
  return in_flight_ids_.empty() ? std::nullopt : std::optional(*in_flight_ids_.begin());
}

at::Tensor Device::MapSlices(const Shape& shape, int64_t max_rows,
                             const std::function<at::Tensor(const Slice&)>& compute_slice) {
  const int64_t sample_count = shape[0];
  const int64_t row_count = shape[1];
  if (!DividesWork()) return compute_slice({0, sample_count, 0, row_count});

  int64_t slices_per_sample = (row_count + max_rows - 1) / max_rows;
  while (max_rows < row_count && slices_per_sample < row_count &&
         sample_count * slices_per_sample % workers_.size() != 0)
    ++slices_per_sample;
  at::Tensor output;
  std::once_flag allocated;  // The dtype is known only after the first slice.
  workers_.Run(sample_count * slices_per_sample, [&](size_t index) {
    const auto i = static_cast<int64_t>(index);
    const int64_t first = i % slices_per_sample * row_count / slices_per_sample;
    const Slice slice{i / slices_per_sample, 1, first,
                      (i % slices_per_sample + 1) * row_count / slices_per_sample - first};
    const at::Tensor result = compute_slice(slice);
    std::call_once(allocated, [&] { output = at::empty(shape, result.options()); });
    slice.SelectRows(output).copy_(result);
  });
  if (renew_in_flight_id != nullptr) (*renew_in_flight_id)();
  return output;
}

void Device::RunBatches(std::span<const BatchGroup> groups,
                        const std::function<void(std::span<const size_t>)>& work) {
  std::vector<std::span<const size_t>> batches;
  for (const auto& [items, cpu_batch_size, low_priority] : groups) {
    std::span<const size_t> remaining = items;
    while (executor_ && !remaining.empty()) {
      RunWithOomRetry([&] {
        const auto batch = remaining.first(std::min<size_t>(remaining.size(), max_batch_));
        work(batch);
        remaining = remaining.subspan(batch.size());
      });
    }
    if (cpu_batch_size == 0) {
      for (const size_t& item : remaining) work({&item, 1});
      continue;
    }
    for (const auto& [first, count] :
         workers_.PartitionRange(std::ssize(remaining), cpu_batch_size)) {
      batches.push_back(remaining.subspan(first, count));
    }
  }
  workers_.Run(
      batches.size(), [&](size_t i) { work(batches[i]); },
      std::ranges::any_of(groups, &BatchGroup::low_priority));
}

void Device::RunWithOomRetry(const std::function<void()>& work) {
  while (true) {
    const int64_t batch_limit = max_batch_;
    try {
      return work();
    } catch (const c10::OutOfMemoryError&) {
      if (executor_) executor_->ReleaseGraphs();
      if (batch_limit == 1) throw;
      max_batch_ = std::min<int64_t>(max_batch_, batch_limit / 2);
    }
  }
}

std::vector<int64_t> Device::GetBucketSizes(int64_t max_size) {
  std::vector<int64_t> sizes;
  for (int64_t size = 1; size <= max_size; size = RoundUpToBucketSize(size + 1))
    sizes.push_back(size);
  return sizes;
}

std::vector<size_t> Device::PadToBucketSize(std::span<const size_t> batch) const {
  std::vector<size_t> items(batch.begin(), batch.end());
  if (executor_) items.resize(RoundUpToBucketSize(batch.size()), batch.back());
  return items;
}

}  // namespace epipole::nn
