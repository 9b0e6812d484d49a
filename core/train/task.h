// The trainer's interface to a network. Functions are thread-safe.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/base/random.h"
#include "core/base/status.h"
#include "core/nn/runtime/device.h"
#include "core/train/dataset.h"
#include "core/train/options.h"

namespace epipole::nn {
class Weights;
}

namespace epipole::train {

using NamedTensors = std::map<std::string, at::Tensor>;

inline constexpr const char* kLoss = "loss";

struct Stage {
  std::string name;
  int number;  // Seeds the stage's samples, independently of earlier stages.
  Optimisation optimisation;
  DatasetSplit data;
  // Returns a batch on the CPU, determined by `random` alone.
  std::function<absl::StatusOr<NamedTensors>(const Dataset&, bool augmented, Random& random)>
      load_batch;
  // Builds the network and runs a batch. Returns scalars, of which kLoss is minimised.
  std::function<NamedTensors(const nn::Weights&, const NamedTensors& batch, nn::Device&)>
      compute_losses;
  // Returns a tensor's peak learning rate. 0 freezes it.
  std::function<double(const std::string& name)> get_learning_rate;
  std::function<void(NamedTensors& parameters)> on_begin;  // May be empty.
};

struct Task {
  std::map<std::string, nn::Shape> tensors;
  std::shared_ptr<const nn::TensorStore> initial_weights;
  std::vector<Stage> stages;
  std::function<void(std::shared_ptr<const nn::TensorStore>, const std::filesystem::path&)>
      write_weights;
};

// A pretrained backbone, or a complete network from an earlier run.
struct InitialWeights {
  std::shared_ptr<const nn::TensorStore> weights;
  bool is_backbone;
};

// These throw std::invalid_argument if the weights do not fit.
absl::StatusOr<Task> MakeSotTask(const SotOptions& options, const DatasetSplit& data,
                                 const InitialWeights& initial);
// The BEV map covers `area` or, without one, a session's default area.
absl::StatusOr<Task> MakeMotTask(const MotOptions& options, const DatasetSplit& data,
                                 const InitialWeights& initial,
                                 const std::optional<GroundArea>& area);

}  // namespace epipole::train
