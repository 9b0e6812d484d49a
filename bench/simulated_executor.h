#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>

#include "core/nn/runtime/executor.h"

namespace epipole::bench {

// A device with a fixed latency that computes on the CPU, and counts what a GPU would transfer and
// wait for. It shows the host's side of a step. Its times are not a GPU's.
class SimulatedExecutor : public nn::Executor {
 public:
  struct Options {
    std::chrono::microseconds latency{0};  // The minimum duration of Run.
    int stream_count = 1;
    int64_t max_batch = 128;
    bool records_outputs = false;
  };
  struct Counters {
    int64_t uploaded_bytes = 0;  // By Upload: pixels, and the memories of a resumed session.
    int64_t input_bytes = 0;
    int64_t output_bytes = 0;      // Of Run.
    int64_t downloaded_bytes = 0;  // By Download: memories for snapshots.
    int64_t wait_count = 0;
    int64_t capture_count = 0;  // Of calls with a new name or new shapes.
  };

  explicit SimulatedExecutor(const Options& options);
  ~SimulatedExecutor() override;

  Counters TakeCounters();
  // From now on, nothing is computed: the calls must repeat the recorded ones, and get their
  // outputs. The process's CPU time is then the host's alone.
  void StartReplay();

  Properties GetProperties() const override;
  nn::Tensors Run(const Call& call) override;
  std::shared_ptr<const nn::Event> Launch(const Call& call) override;
  void ForEachStream(const std::function<void()>& work) override { work(); }
  void ReleaseGraphs() override {}
  std::shared_ptr<float> Allocate(size_t size) override;
  at::Tensor Upload(const at::Tensor& tensor) override;
  std::vector<std::vector<float>> Download(std::span<const nn::DeviceBlock> blocks,
                                           nn::Deadline deadline) override;

 private:
  // Counts the call's inputs, and returns the recorded outputs of its name and shapes.
  std::deque<nn::Tensors>& BeginCall(const Call& call);

  const Options options_;
  std::atomic<bool> is_replaying_ = false;
  std::mutex mutex_;
  Counters counters_;
  std::map<std::string, std::deque<nn::Tensors>> recordings_;
};

}  // namespace epipole::bench
