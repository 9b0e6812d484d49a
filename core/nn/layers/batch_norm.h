#pragma once

#include <ATen/core/Tensor.h>

#include "core/nn/weights/weights.h"

namespace epipole::nn {

struct Filter {
  at::Tensor weight;  // Outputs x inputs x ...
  at::Tensor bias;    // May be undefined.

  // Returns this filter with the batch norm `norm` folded in, using its running statistics.
  Filter FoldBatchNorm(const Weights& norm) const;
};

// A batch norm after a filter. Under a TrainingModeGuard it uses each batch's statistics and
// updates the store's running statistics. Otherwise it is folded into the filter, and is the
// identity.
class BatchNorm {
 public:
  BatchNorm() = default;
  BatchNorm(const Weights& weights, int64_t channels);

  bool IsFolded() const { return !weight_.defined(); }
  // Returns the filter to apply before this layer: folded for inference, unchanged for training.
  static Filter PrepareFilter(const Filter& filter, const Weights& weights);
  // `x` is channels-last.
  at::Tensor operator()(const at::Tensor& x) const;

 private:
  at::Tensor weight_, bias_, mean_, variance_;
};

}  // namespace epipole::nn
