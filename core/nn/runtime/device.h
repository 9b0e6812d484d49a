#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/nn/runtime/device_array.h"
#include "core/nn/runtime/worker_pool.h"

namespace epipole::nn {

// A range of samples and a range of rows in tensors of shape batch x rows x ...
struct Slice {
  int64_t first_sample, sample_count;
  int64_t first_row, row_count;

  at::Tensor SelectSamples(const at::Tensor& tensor) const;
  at::Tensor SelectRows(const at::Tensor& tensor) const;
};

// Runs models and partitions their work: among workers on the CPU, and into as few launches as
// memory allows on the GPU. Thread-safe.
class Device {
 public:
  // With `threads` = 0, work runs unpartitioned on the calling thread and records gradients, for
  // training.
  Device(bool on_gpu, int threads);
  // `executor` is null for the CPU.
  Device(std::shared_ptr<Executor> executor, int threads);

  bool on_gpu() const { return properties_.is_cuda; }
  // Whether it has its own memory and streams: a GPU, or a simulation of one.
  bool is_asynchronous() const { return executor_ != nullptr; }
  // The number of calls to Run that are needed at once to use the device fully.
  int stream_count() const { return properties_.stream_count; }
  bool DividesWork() const { return !is_asynchronous() && workers_.size() > 0; }
  WorkerPool& workers() { return workers_; }

  // On a GPU, returns a device copy that later calls to Run may read. On the CPU, returns `tensor`.
  at::Tensor Upload(const at::Tensor& tensor);
  ArrayBindings CreateBindings() const { return ArrayBindings(executor_); }

  // Computes `function` on this device. `inputs` are on the CPU or come from Upload. The outputs
  // are CPU tensors of float32, uint8 or int32. An int32 output is ragged: the first value of each
  // row is the row's length, and the rest of the row is not downloaded.
  //
  // On the GPU this is one upload, one CUDA graph replay and one wait, so `function` must not
  // branch on tensor values, and must be the same for the same `name` and input shapes.
  Tensors Run(const std::string& name, const Tensors& inputs, const TensorFunction& function,
              ArrayBindings* bindings = nullptr);
  // As Run, for a function whose only outputs are arrays. It does not wait for the GPU.
  void Launch(const std::string& name, const Tensors& inputs,
              const std::function<void(const Tensors&)>& function, ArrayBindings& bindings);
  // Calls `work` once for each stream of a GPU, so that its graphs are captured before they are
  // needed. Does nothing on the CPU.
  void Precapture(const std::function<void()>& work);

  // Returns the id of the oldest call to Run that has not returned, for a watchdog to detect a
  // hang.
  std::optional<int64_t> GetOldestInFlightId() const;

  // Assembles a tensor of `shape` from calls to `compute_slice`: one call or, if DividesWork(),
  // parallel calls that each cover one sample and at most `max_rows` rows.
  at::Tensor MapSlices(const Shape& shape, int64_t max_rows,
                       const std::function<at::Tensor(const Slice&)>& compute_slice);

  // Items that may share a batch.
  struct BatchGroup {
    std::vector<size_t> items;
    // The number of items that fit in a core's cache, or 0 if one item occupies all workers.
    int64_t cpu_batch_size = 0;
    bool low_priority = false;  // See WorkerPool::Run.
  };
  // Calls `work` for every item, in batches.
  void RunBatches(std::span<const BatchGroup> groups,
                  const std::function<void(std::span<const size_t>)>& work);

  // If `work` runs out of GPU memory, halves max_batch() permanently and calls it again.
  void RunWithOomRetry(const std::function<void()>& work);
  int64_t max_batch() const { return max_batch_; }
  // The batch sizes up to `max_size` that a GPU runs: 1, 2, 3, 4, 6, 8, 12 and so on.
  static std::vector<int64_t> GetBucketSizes(int64_t max_size);
  // On the GPU, repeats the last item up to the next bucket size, which limits the number of CUDA
  // graphs.
  std::vector<size_t> PadToBucketSize(std::span<const size_t> batch) const;

 private:
  // Calls `work` in inference mode, under the watchdog of GetOldestInFlightId.
  void RunWatched(const std::function<void()>& work);

  WorkerPool workers_;
  const std::shared_ptr<Executor> executor_;
  const Executor::Properties properties_;
  std::atomic<int64_t> max_batch_ = properties_.max_batch;
  mutable std::mutex in_flight_mutex_;
  int64_t next_run_id_ = 0;
  std::set<int64_t> in_flight_ids_;
};

}  // namespace epipole::nn
