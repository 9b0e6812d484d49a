#pragma once

#include <memory>
#include <optional>

#include "core/nn/cpu/conv_kernel.h"
#include "core/nn/layers/batch_norm.h"
#include "core/nn/layers/layers.h"
#include "core/nn/runtime/device.h"

namespace epipole::nn {

// A convolution, padded by half its kernel size, that is parallelised over a device's workers.
class ParallelConv2d {
 public:
  // `nominal_side` is the typical side of the input, and selects the algorithm.
  ParallelConv2d(const Filter& filter, int64_t nominal_side, const ExecutionOptions& execution,
                 int64_t stride = 1);

  // Creates a 3x3 convolution with a bias and a batch norm.
  static ParallelConv2d CreateWithBatchNorm(const Weights& convolution, const Weights& norm,
                                            int64_t inputs, int64_t outputs, int64_t nominal_side);

  at::Tensor operator()(const at::Tensor& maps, Device& device, bool relu = true) const {
    return Apply(maps, device, relu, {});
  }
  // Returns relu(residual + convolution(maps)). May overwrite `residual`.
  at::Tensor ApplyWithResidual(const at::Tensor& residual, const at::Tensor& maps,
                               Device& device) const {
    return Apply(maps, device, true, residual);
  }

 private:
  at::Tensor Apply(const at::Tensor& maps, Device& device, bool relu,
                   const at::Tensor& residual) const;

  ConvShape shape_;
  BatchNorm norm_;
  std::optional<Convolution> unpacked_;  // Exactly one of `unpacked_` and `kernel_` is set.
  std::shared_ptr<const ConvKernel> kernel_;
};

}  // namespace epipole::nn
