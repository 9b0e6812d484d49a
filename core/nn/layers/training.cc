#include "core/nn/layers/training.h"

#include <ATen/Context.h>

namespace epipole::nn {
namespace {

thread_local TrainingModeGuard* active_guard = nullptr;

}  // namespace

TrainingModeGuard::TrainingModeGuard(double drop_rate, uint64_t seed, bool on_gpu)
    : drop_rate_(drop_rate),
      random_(at::globalContext().defaultGenerator(on_gpu ? at::kCUDA : at::kCPU).clone()) {
  random_.set_current_seed(seed);
  active_guard = this;
}

TrainingModeGuard::~TrainingModeGuard() { active_guard = nullptr; }

bool TrainingModeGuard::IsActive() { return active_guard != nullptr; }

at::Tensor TrainingModeGuard::ApplyDropout(const at::Tensor& x, const DropoutSpec& dropout) {
  if (active_guard == nullptr || active_guard->drop_rate_ * dropout.rate_multiplier == 0) return x;
  const double keep_probability = 1 - active_guard->drop_rate_ * dropout.rate_multiplier;
  at::DimVector shape(x.sizes());
  if (dropout.per_sample) std::fill(shape.begin() + 1, shape.end(), 1);
  return x.mul(x.new_empty(shape)
                   .bernoulli_(keep_probability, active_guard->random_)
                   .div_(keep_probability));
}

}  // namespace epipole::nn
