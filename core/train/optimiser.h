// One optimisation step: the gradients of a batch, and the AdamW update.
#pragma once

#include "core/nn/runtime/precision.h"
#include "core/train/history.h"
#include "core/train/task.h"

namespace epipole::train {

// The gradients of one batch, or the sum over several.
struct GradientBatch {
  NamedTensors gradients;           // For the parameters that the loss depends on.
  NamedTensors batch_norm_updates;  // The change in the batch norms' running statistics.
  MetricAccumulator metrics;

  void Add(const GradientBatch& other);
};

// Enables gradients for the parameters whose learning rate in `stage` is positive.
void SetRequiresGrad(const Stage& stage, NamedTensors& parameters);

// Does not modify `parameters`, so several threads may call it concurrently.
GradientBatch ComputeGradients(const Stage& stage, const NamedTensors& parameters,
                               const NamedTensors& batch, nn::Precision precision, uint64_t seed,
                               nn::Device& device);

// Runs the network in inference mode.
MetricAccumulator EvaluateBatch(const Stage& stage, const NamedTensors& parameters,
                                const NamedTensors& batch, nn::Precision precision,
                                nn::Device& device);

// Returns the learning rate at the zero-based `step`, as a fraction of its peak.
double ComputeLearningRateFactor(const Optimisation& optimisation, int64_t step);

// `total` is the sum over the step's batches. `moments` is empty when a stage begins.
// Returns false and changes nothing if the gradient is not finite.
bool ApplyAdamWStep(const Stage& stage, int64_t step, const GradientBatch& total,
                    NamedTensors& parameters, NamedTensors& moments);

}  // namespace epipole::train
