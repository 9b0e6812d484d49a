#include "core/nn/layers/batch_norm.h"

#include <ATen/ops/batch_norm.h>

#include "core/nn/layers/training.h"

namespace epipole::nn {
namespace {

constexpr double kEpsilon = 1e-5;
constexpr double kMomentum = 0.1;

}  // namespace

Filter Filter::FoldBatchNorm(const Weights& norm) const {
  const auto read_norm = [&](const char* name) { return norm.Read(name, {weight.size(0)}); };
  const at::Tensor scale = read_norm("weight").div(read_norm("running_var").add(kEpsilon).sqrt());
  const at::Tensor mean = read_norm("running_mean");
  return {weight.flatten(1).mul(scale.unsqueeze(1)).view(weight.sizes()),
          (bias.defined() ? bias.sub(mean) : mean.neg()).mul(scale).add(read_norm("bias"))};
}

BatchNorm::BatchNorm(const Weights& weights, int64_t channels) {
  if (!TrainingModeGuard::IsActive()) return;
  weight_ = weights.Read("weight", {channels});
  bias_ = weights.Read("bias", {channels});
  mean_ = weights.Read("running_mean", {channels});
  variance_ = weights.Read("running_var", {channels});
}

Filter BatchNorm::PrepareFilter(const Filter& filter, const Weights& weights) {
  if (!TrainingModeGuard::IsActive()) return filter.FoldBatchNorm(weights);
  return {filter.weight,
          filter.bias.defined() ? filter.bias : filter.weight.new_zeros(filter.weight.size(0))};
}

at::Tensor BatchNorm::operator()(const at::Tensor& x) const {
  if (IsFolded()) return x;
  return at::batch_norm(x.reshape({-1, x.size(-1)}), weight_, bias_, mean_, variance_,
                        /*training=*/true, kMomentum, kEpsilon, /*cudnn_enabled=*/false)
      .view(x.sizes());
}

}  // namespace epipole::nn
