#include "core/train/optimiser.h"

#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/autograd.h>

#include <numbers>
#include <ranges>

#include "core/nn/layers/training.h"
#include "core/nn/weights/weights.h"

namespace epipole::train {
namespace {

bool IsStatistic(const std::string& name) {
  return name.ends_with(".running_mean") || name.ends_with(".running_var");
}

void AccumulateTensors(NamedTensors& sums, const NamedTensors& addends) {
  for (const auto& [name, tensor] : addends) {
    const auto [sum, is_new] = sums.emplace(name, tensor);
    // Not in place, since two gradients may share their memory.
    if (!is_new) sum->second = sum->second.add(tensor);
  }
}

// `statistics` receives the copies of the running statistics that the network updates.
NamedTensors RunForward(const Stage& stage, const NamedTensors& parameters, NamedTensors batch,
                        nn::Precision precision, nn::Device& device, NamedTensors& statistics) {
  nn::DisableIntraOpParallelism();
  for (auto& [name, tensor] : batch) tensor = tensor.to(device.on_gpu() ? at::kCUDA : at::kCPU);
  const auto store = nn::MakeCallbackStore([&](const std::string& name, const auto& /*shape*/) {
    const at::Tensor& tensor = parameters.at(name);
    return IsStatistic(name) ? statistics.emplace(name, tensor.clone()).first->second : tensor;
  });
  return stage.compute_losses(
      nn::Weights(store, {precision, device.on_gpu(), /*use_reference_ops=*/true}), batch, device);
}

MetricAccumulator ToMetrics(const NamedTensors& scalars) {
  MetricAccumulator metrics;
  for (const auto& [name, value] : scalars) metrics.Add(name, value.item<double>());
  return metrics;
}

}  // namespace

void GradientBatch::Add(const GradientBatch& other) {
  AccumulateTensors(gradients, other.gradients);
  AccumulateTensors(batch_norm_updates, other.batch_norm_updates);
  metrics.Add(other.metrics);
}

void SetRequiresGrad(const Stage& stage, NamedTensors& parameters) {
  for (auto& [name, tensor] : parameters)
    tensor.set_requires_grad(!IsStatistic(name) && stage.get_learning_rate(name) > 0);
}

GradientBatch ComputeGradients(const Stage& stage, const NamedTensors& parameters,
                               const NamedTensors& batch, nn::Precision precision, uint64_t seed,
                               nn::Device& device) {
  const nn::TrainingModeGuard training(stage.optimisation.drop_rate, seed, device.on_gpu());
  GradientBatch result;
  const NamedTensors scalars =
      RunForward(stage, parameters, batch, precision, device, result.batch_norm_updates);
  for (auto& [name, update] : result.batch_norm_updates) update = update.sub(parameters.at(name));

  std::vector<std::string> names;
  nn::Tensors trainable;
  for (const auto& [name, tensor] : parameters) {
    if (!tensor.requires_grad()) continue;
    names.push_back(name);
    trainable.push_back(tensor);
  }
  const nn::Tensors gradients =
      torch::autograd::grad({scalars.at(kLoss)}, trainable, {}, /*retain_graph=*/false,
                            /*create_graph=*/false, /*allow_unused=*/true);
  for (size_t i = 0; i < names.size(); ++i) {
    if (gradients[i].defined()) result.gradients[names[i]] = gradients[i].contiguous();
  }
  result.metrics = ToMetrics(scalars);
  return result;
}

MetricAccumulator EvaluateBatch(const Stage& stage, const NamedTensors& parameters,
                                const NamedTensors& batch, nn::Precision precision,
                                nn::Device& device) {
  const c10::NoGradGuard no_grad;
  NamedTensors detached, statistics;
  for (const auto& [name, tensor] : parameters) detached[name] = tensor.detach();
  return ToMetrics(RunForward(stage, detached, batch, precision, device, statistics));
}

double ComputeLearningRateFactor(const Optimisation& optimisation, int64_t step) {
  const double progress = (step + 0.5) / optimisation.steps;
  const double warm_up = optimisation.warm_up_fraction;
  if (progress < warm_up) return progress / warm_up;
  if (optimisation.decay_at_fraction > 0)
    return progress < optimisation.decay_at_fraction ? 1 : 0.1;
  return (1 + std::cos(std::numbers::pi * (progress - warm_up) / (1 - warm_up))) / 2;
}

bool ApplyAdamWStep(const Stage& stage, int64_t step, const GradientBatch& total,
                    NamedTensors& parameters, NamedTensors& moments) {
  const c10::NoGradGuard no_grad;
  const Optimisation& optimisation = stage.optimisation;
  const nn::Tensors all_gradients(std::from_range, total.gradients | std::views::values);
  const double norm = at::stack(at::_foreach_norm(all_gradients, 2)).norm().item<double>() /
                      optimisation.batches_per_step;
  if (!std::isfinite(norm)) return false;
  const double clip_divisor =
      optimisation.max_gradient_norm > 0 ? std::max(1.0, norm / optimisation.max_gradient_norm) : 1;

  struct Group {
    nn::Tensors parameters, gradients, means, squares;
  };
  std::map<double, Group> by_rate;
  for (const auto& [name, gradient] : total.gradients) {
    const auto moment = [&](const char* kind) {
      at::Tensor& found = moments[kind + name];
      if (!found.defined()) found = at::zeros_like(gradient);
      return found;
    };
    Group& group = by_rate[stage.get_learning_rate(name)];
    group.parameters.push_back(parameters.at(name));
    group.gradients.push_back(gradient.div(optimisation.batches_per_step * clip_divisor));
    group.means.push_back(moment("mean."));
    group.squares.push_back(moment("square."));
  }
  const at::Tensor step_number = all_gradients[0].new_full({}, step + 1);
  for (const auto& [learning_rate, group] : by_rate) {
    at::_fused_adamw_(group.parameters, group.gradients, group.means, group.squares, {},
                      nn::Tensors(group.parameters.size(), step_number),
                      learning_rate * ComputeLearningRateFactor(optimisation, step), /*beta1=*/0.9,
                      /*beta2=*/0.999, optimisation.weight_decay, /*eps=*/1e-8, /*amsgrad=*/false,
                      /*maximize=*/false);
  }
  for (const auto& [name, update] : total.batch_norm_updates)
    parameters.at(name).add_(update, 1.0 / optimisation.batches_per_step);
  return true;
}

}  // namespace epipole::train
