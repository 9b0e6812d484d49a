#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

#include "core/nn/cpu/activation.h"
#include "core/nn/layers/training.h"
#include "core/nn/weights/weights.h"

namespace epipole::nn {

class Int8Matrix;
class PackedMatrix;

// Modifies `x` in place.
at::Tensor ApplyActivation(at::Tensor x, Activation activation);

// An affine map of the last dimension. The first dimension is the batch; on the CPU, a sample's
// result is bit-identical for any batch.
class Linear {
 public:
  Linear() = default;
  // `weight` is outputs x inputs.
  Linear(const at::Tensor& weight, const at::Tensor& bias, const ExecutionOptions& execution);
  Linear(const Weights& weights, int64_t inputs, int64_t outputs);

  // Reads the weights of a 1x1 convolution.
  static Linear FromPointwiseConv(const Weights& weights, int64_t inputs, int64_t outputs);

  at::Tensor operator()(const at::Tensor& x, Activation activation = Activation::kNone) const {
    return Apply(x, activation, {});
  }
  // residual + linear(x)
  at::Tensor ApplyWithResidual(const at::Tensor& residual, const at::Tensor& x,
                               const DropoutSpec& dropout = {}) const;

 private:
  at::Tensor Apply(const at::Tensor& x, Activation activation, const at::Tensor& residual) const;

  int64_t inputs_ = 0;
  int64_t outputs_ = 0;
  at::Tensor bias_;
  // The weights are in one of these.
  at::Tensor weight_;  // Inputs x outputs.
  std::shared_ptr<const PackedMatrix> packed_;
  std::shared_ptr<const Int8Matrix> int8_;
};

}  // namespace epipole::nn
