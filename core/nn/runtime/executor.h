#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/nn/weights/tensor_store.h"

namespace epipole::nn {

using Tensors = std::vector<at::Tensor>;
using TensorFunction = std::function<Tensors(const Tensors&)>;
using Deadline = std::optional<std::chrono::steady_clock::time_point>;  // Empty for none.

// The completion of a launch. Only the executor that returned it can interpret it.
class Event {
 public:
  virtual ~Event() = default;
};

// Floats in an executor's memory.
struct DeviceBlock {
  std::shared_ptr<float> data;
  size_t size = 0;
  std::shared_ptr<const Event> write_event;  // Null if no write is in flight.
};

// The back end of a Device that has its own memory and works asynchronously: a GPU, or a simulation
// of one. Thread-safe.
class Executor {
 public:
  struct Properties {
    bool is_cuda;  // Otherwise its tensors are CPU tensors.
    int stream_count;
    int64_t max_batch;
  };
  struct Call {
    const std::string& name;
    const Tensors& inputs;
    const TensorFunction& function;
    // The blocks that `function` accesses by address. It starts after their write events.
    std::span<const DeviceBlock> blocks;
  };

  virtual ~Executor() = default;
  virtual Properties GetProperties() const = 0;

  // See Device::Run and Device::Launch.
  virtual Tensors Run(const Call& call) = 0;
  virtual std::shared_ptr<const Event> Launch(const Call& call) = 0;
  // Calls `work` once for each stream, with the calling thread's calls to Run on that stream.
  virtual void ForEachStream(const std::function<void()>& work) = 0;
  // Frees all graphs and their memory.
  virtual void ReleaseGraphs() = 0;

  virtual std::shared_ptr<float> Allocate(size_t size) = 0;
  // Does not wait. Later calls start after the copy.
  virtual at::Tensor Upload(const at::Tensor& tensor) = 0;
  // Copies all blocks with one wait. Throws if the device has failed, or at `deadline`.
  virtual std::vector<std::vector<float>> Download(std::span<const DeviceBlock> blocks,
                                                   Deadline deadline) = 0;
};

// Returns the call's name and input shapes, which identify its graph.
std::string MakeGraphKey(const Executor::Call& call);

// A `stream_count` or `max_batch` of 0 is chosen from the GPU's size. Throws std::invalid_argument
// if there is no GPU, or this build has no CUDA.
std::shared_ptr<Executor> CreateCudaExecutor(int stream_count = 0, int max_batch = 0);

}  // namespace epipole::nn
