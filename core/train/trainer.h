// The training loop and its checkpoints.
#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <functional>

#include "core/nn/runtime/precision.h"
#include "core/train/history.h"
#include "core/train/task.h"

namespace epipole::train {

// The state needed to resume a run, besides its settings and its data.
struct RunState {
  int stage = 0;     // Stage::number.
  int64_t step = 0;  // Completed steps of that stage.
  NamedTensors parameters, moments;
  History history;
};

// The store returns copies on the CPU.
std::shared_ptr<const nn::TensorStore> MakeTensorStore(NamedTensors tensors);
NamedTensors ReadTensors(const nn::TensorStore& store,
                         const std::map<std::string, nn::Shape>& tensors, bool on_gpu);

// `file` is replaced atomically. Both throw on failure.
void WriteCheckpoint(const RunState& state, const std::filesystem::path& file);
RunState ReadCheckpoint(const std::filesystem::path& file,
                        const std::map<std::string, nn::Shape>& tensors, bool on_gpu);

struct TrainerOptions {
  std::filesystem::path checkpoint;  // The run resumes from it, if it exists.
  std::filesystem::path output;
  int64_t seed = 0;
  bool on_gpu = false;
  nn::Precision precision = nn::Precision::kFloat32;
  int threads = 1;
  double checkpoint_s = 60;

  // Called before a stage's first step in this process, and after each. False stops the run.
  std::function<bool(const Stage&, int64_t steps_done)> on_step;
  std::function<void(const History&)> on_validation;
  std::function<void(std::string_view)> warn;  // From any thread.
};

// On the CPU the weights depend only on the task and the seed, not on the thread count or on
// interruptions. Throws std::invalid_argument for a corrupt checkpoint.
absl::StatusOr<History> Train(const Task& task, const TrainerOptions& options);

}  // namespace epipole::train
