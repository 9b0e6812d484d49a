// Layers are trainable when they are built and run under a TrainingModeGuard, from tensors that
// require gradients. Weight folding is differentiable, so a network is rebuilt for each batch.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <cstdint>

namespace epipole::nn {

// The dropout of a residual branch, relative to the guard's `drop_rate`.
struct DropoutSpec {
  double rate_multiplier = 0;
  bool per_sample = false;  // Stochastic depth if true, or else element-wise dropout.
};

// Enables training mode on the constructing thread for the guard's lifetime.
class TrainingModeGuard {
 public:
  TrainingModeGuard(double drop_rate, uint64_t seed, bool on_gpu);
  ~TrainingModeGuard();
  TrainingModeGuard(const TrainingModeGuard&) = delete;
  TrainingModeGuard& operator=(const TrainingModeGuard&) = delete;

  static bool IsActive();
  static at::Tensor ApplyDropout(const at::Tensor& x, const DropoutSpec& dropout);

 private:
  double drop_rate_;
  at::Generator random_;
};

}  // namespace epipole::nn
