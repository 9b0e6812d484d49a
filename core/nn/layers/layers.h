// Building blocks of the networks. Images are channels-last: batch x height x width x channels.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/nn/layers/linear.h"
#include "core/nn/weights/weights.h"

namespace epipole::nn {

class LayerNorm {
 public:
  LayerNorm() = default;
  LayerNorm(const Weights& weights, int64_t channels, double epsilon = 1e-5);
  at::Tensor operator()(const at::Tensor& x) const;

 private:
  at::Tensor weight_;
  at::Tensor bias_;
  double epsilon_ = 0;
};

// A square convolution padded by half its kernel size. With packed weights it is an im2col matrix
// product.
class Convolution {
 public:
  Convolution(const Weights& weights, int64_t inputs, int64_t outputs, int64_t kernel,
              int64_t stride);
  // `weight` is outputs x inputs x kernel x kernel.
  Convolution(const at::Tensor& weight, const at::Tensor& bias, int64_t stride,
              const ExecutionOptions& execution);
  at::Tensor operator()(const at::Tensor& image) const;
  // This and ApplyWithEpilogue require unpacked weights.
  at::Tensor ApplyWithoutBias(const at::Tensor& image) const;
  // Convolves, adds `residual` if it is defined, and applies ReLU if `relu`. Not differentiable.
  at::Tensor ApplyWithEpilogue(const at::Tensor& image, const at::Tensor& residual,
                               bool relu) const;

 private:
  Linear linear_;
  at::Tensor weight_, bias_;  // Undefined if packed.
  int64_t kernel_;
  int64_t stride_;
};

// A square depthwise convolution that keeps the image size.
class DepthwiseConvolution {
 public:
  DepthwiseConvolution(const Weights& weights, int64_t channels, int64_t kernel);
  at::Tensor operator()(const at::Tensor& image) const;

 private:
  at::Tensor weight_;
  at::Tensor bias_;
};

// A transposed convolution whose stride is its kernel, as a map from each pixel to its block of
// kernel x kernel x outputs.
Linear MakeBlockUpscale(const Weights& weights, int64_t inputs, int64_t outputs, int64_t kernel);

// A transposed convolution with kernel and stride 2.
class Upscale {
 public:
  Upscale(const Weights& weights, int64_t inputs, int64_t outputs);
  at::Tensor operator()(const at::Tensor& image) const;

 private:
  Linear linear_;
};

// Fused multi-head attention. Arguments and result are batch x tokens x channels.
at::Tensor ComputeAttention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                            int64_t heads);

// 2x2 max pooling with stride 2.
at::Tensor MaxPool(const at::Tensor& image);

}  // namespace epipole::nn
