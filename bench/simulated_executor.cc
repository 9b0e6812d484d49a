#include "bench/simulated_executor.h"

#include <ATen/core/Tensor.h>

#include <thread>

namespace epipole::bench {
namespace {

// Only the used part of each ragged row is transferred.
int64_t CountOutputBytes(const at::Tensor& output) {
  if (output.scalar_type() != at::kInt) return output.numel() * output.element_size();
  int64_t word_count = 0;
  for (int64_t i = 0; i < output.numel(); i += output.size(-1))
    word_count += output.const_data_ptr<int32_t>()[i];
  return word_count * output.element_size();
}

}  // namespace

SimulatedExecutor::SimulatedExecutor(const Options& options) : options_(options) {}

SimulatedExecutor::~SimulatedExecutor() = default;

SimulatedExecutor::Counters SimulatedExecutor::TakeCounters() {
  const std::lock_guard lock(mutex_);
  return std::exchange(counters_, {});
}

void SimulatedExecutor::StartReplay() { is_replaying_ = true; }

nn::Executor::Properties SimulatedExecutor::GetProperties() const {
  return {.is_cuda = false, .stream_count = options_.stream_count, .max_batch = options_.max_batch};
}

std::deque<nn::Tensors>& SimulatedExecutor::BeginCall(const Call& call) {
  const std::string key = nn::MakeGraphKey(call);
  const std::lock_guard lock(mutex_);
  for (const at::Tensor& input : call.inputs)
    counters_.input_bytes += input.numel() * input.element_size();
  const auto [entry, is_new] = recordings_.try_emplace(key);
  counters_.capture_count += is_new ? 1 : 0;
  return entry->second;
}

nn::Tensors SimulatedExecutor::Run(const Call& call) {
  const auto end_time = std::chrono::steady_clock::now() + options_.latency;
  std::deque<nn::Tensors>& recording = BeginCall(call);
  nn::Tensors outputs = is_replaying_ ? nn::Tensors() : call.function(call.inputs);
  {
    const std::lock_guard lock(mutex_);
    if (is_replaying_) {
      TORCH_CHECK(!recording.empty(), "the replay has a call that was not recorded: ", call.name);
      // A GPU's outputs are copied out of their pinned buffer.
      for (const at::Tensor& output : recording.front()) outputs.push_back(output.clone());
      recording.pop_front();
    } else if (options_.records_outputs) {
      recording.push_back(outputs);
    }
    for (const at::Tensor& output : outputs) counters_.output_bytes += CountOutputBytes(output);
    ++counters_.wait_count;
  }
  std::this_thread::sleep_until(end_time);
  return outputs;
}

std::shared_ptr<const nn::Event> SimulatedExecutor::Launch(const Call& call) {
  BeginCall(call);
  if (!is_replaying_) call.function(call.inputs);
  return nullptr;
}

std::shared_ptr<float> SimulatedExecutor::Allocate(size_t size) {
  const auto values = std::make_shared_for_overwrite<float[]>(size);
  return {values, values.get()};
}

at::Tensor SimulatedExecutor::Upload(const at::Tensor& tensor) {
  const std::lock_guard lock(mutex_);
  counters_.uploaded_bytes += tensor.numel() * tensor.element_size();
  return tensor.clone();
}

std::vector<std::vector<float>> SimulatedExecutor::Download(std::span<const nn::DeviceBlock> blocks,
                                                            nn::Deadline /*deadline*/) {
  std::vector<std::vector<float>> values;
  values.reserve(blocks.size());
  const std::lock_guard lock(mutex_);
  ++counters_.wait_count;
  for (const nn::DeviceBlock& block : blocks) {
    values.emplace_back(block.data.get(), block.data.get() + block.size);
    counters_.downloaded_bytes += static_cast<int64_t>(block.size * sizeof(float));
  }
  return values;
}

}  // namespace epipole::bench
