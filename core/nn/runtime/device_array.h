#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "core/nn/runtime/executor.h"

namespace epipole::nn {

// Floats that are written once, and then stay on the device that computed them. They are copied to
// the host or to a device only when that side first reads them. Thread-safe.
//
// A chain of arrays that replace each other shares a backup: the latest values that reached the
// host. It substitutes for values that a failed or hung device cannot provide, so that a session
// can always be serialised.
class DeviceArray {
 public:
  // The time from an array's creation after which a reader takes the backup instead of waiting.
  static constexpr std::chrono::seconds kBackupTimeout{2};

  explicit DeviceArray(std::vector<float> values);
  // A pending array, whose readers wait until it is written, assigned or abandoned.
  DeviceArray(size_t size, const DeviceArray* predecessor);

  size_t size() const { return size_; }
  // Shares the contents of `source`, which must have the same size and must not be pending.
  void Assign(const DeviceArray& source);
  // If the array is still pending, it takes the values of its backup.
  void Abandon();

  // Copies the arrays that are only on a device to the host, with one wait. Ignores null pointers.
  static void Download(std::span<const DeviceArray* const> arrays);
  // Downloads the array if necessary. Throws if that fails and there is no backup.
  const std::vector<float>& GetValues() const;

 private:
  friend class ArrayBindings;
  using Values = std::shared_ptr<const std::vector<float>>;

  struct Contents {
    Values values;  // Never replaced once it is set.
    DeviceBlock block;
    std::shared_ptr<Executor> executor;  // The owner of `block`.
  };

  Contents WaitForContents(Deadline deadline) const;
  // Adds the parts of `contents` that are set, and ends the pending state if `is_final`.
  void Publish(Contents contents, bool is_final) const;

  const size_t size_;
  const std::chrono::steady_clock::time_point creation_time_ = std::chrono::steady_clock::now();
  const std::shared_ptr<std::atomic<Values>> backup_;
  mutable std::mutex mutex_;
  mutable std::condition_variable published_;
  mutable bool is_pending_ = true;
  mutable Contents contents_;
};

// The arrays that one call to a Device reads and writes by address, with GatherRows and
// ScatterRows. Each method returns an int64 tensor of addresses, to pass as an input of the call.
// Every array must have `size` values.
class ArrayBindings {
 public:
  // `executor` is null for the CPU.
  explicit ArrayBindings(std::shared_ptr<Executor> executor) : executor_(std::move(executor)) {}

  // Waits until each array's write has been launched, and uploads those that are on the host.
  at::Tensor BindInputs(std::span<const DeviceArray* const> arrays, size_t size);
  // The arrays must be pending. ScatterRows skips the row of a null pointer.
  at::Tensor BindOutputs(std::span<DeviceArray* const> arrays, size_t size);

  std::span<const DeviceBlock> blocks() const { return blocks_; }
  // Call after the launch. `write_event` is null if the call has finished.
  void PublishOutputs(const std::shared_ptr<const Event>& write_event);

 private:
  std::shared_ptr<Executor> executor_;
  std::vector<DeviceBlock> blocks_;
  std::vector<std::pair<DeviceArray*, DeviceArray::Contents>> outputs_;
};

}  // namespace epipole::nn
