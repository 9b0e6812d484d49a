#include "core/nn/layers/layers.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/maximum.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include <vector>

#include "core/nn/cpu/attention.h"
#include "core/nn/cpu/layer_norm.h"
#include "core/nn/layers/fused_ops.h"
#include "core/nn/layers/kernel_ops.h"

namespace epipole::nn {

namespace {

// Input and output are channels-last, so cuDNN and oneDNN need no reorder.
at::Tensor ConvolveWithLibTorch(const at::Tensor& images, const at::Tensor& weight,
                                const at::Tensor& bias, int64_t stride) {
  // The CPU convolves one sample at a time, because LibTorch selects its algorithm by batch size.
  std::vector<at::Tensor> results =
      images.permute({0, 3, 1, 2})
          .split(images.is_cpu() && !TrainingModeGuard::IsActive() ? 1 : images.size(0));
  for (at::Tensor& part : results) {
    part = at::conv2d(part, weight, bias, stride, weight.size(2) / 2, /*dilation=*/1,
                      /*groups=*/part.size(1) / weight.size(1))
               .permute({0, 2, 3, 1});
  }
  return results.size() == 1 ? results[0].contiguous() : at::cat(results).contiguous();
}

at::Tensor ComputeAttentionOnCpu(const at::Tensor& query, const at::Tensor& key,
                                 const at::Tensor& value, int64_t heads) {
  TORCH_CHECK(query.stride(2) == 1 && key.stride(2) == 1 && value.stride(2) == 1);
  at::Tensor out = at::empty(query.sizes());
  const int64_t channels = query.size(2);
  for (int64_t sample = 0; sample < query.size(0); ++sample) {
    for (int64_t first = 0; first < channels; first += channels / heads) {
      const auto rows = [&](const at::Tensor& x) {
        return StridedRows{x.const_data_ptr<float>() + sample * x.stride(0) + first, x.size(1),
                           std::max(x.stride(1), channels)};
      };
      ComputeAttentionHead(rows(query), rows(key), rows(value), channels / heads,
                           out.data_ptr<float>() + sample * out.stride(0) + first, channels);
    }
  }
  return out;
}

}  // namespace

LayerNorm::LayerNorm(const Weights& weights, int64_t channels, double epsilon)
    : weight_(weights.ReadToDevice("weight", {channels})),
      bias_(weights.ReadToDevice("bias", {channels})),
      epsilon_(epsilon) {}

at::Tensor LayerNorm::operator()(const at::Tensor& x) const {
  if (auto out = TryFusedLayerNorm(x, weight_, bias_, epsilon_)) return *std::move(out);
  if (!x.is_cpu() || x.scalar_type() != at::kFloat || x.requires_grad() ||
      weight_.requires_grad()) {
    return at::layer_norm(x, weight_.sizes(), weight_, bias_, epsilon_);
  }
  const int64_t width = weight_.numel();
  TORCH_CHECK(x.size(-1) == width, "expected ", width, " channels, got ", x.sizes());
  at::Tensor out = at::empty(x.sizes());
  NormaliseRows(x.contiguous().const_data_ptr<float>(), x.numel() / width, width,
                weight_.const_data_ptr<float>(), bias_.const_data_ptr<float>(),
                static_cast<float>(epsilon_), out.data_ptr<float>());
  return out;
}

Convolution::Convolution(const Weights& weights, int64_t inputs, int64_t outputs, int64_t kernel,
                         int64_t stride)
    : Convolution(weights.Read("weight", {outputs, inputs, kernel, kernel}),
                  weights.Read("bias", {outputs}), stride, weights.execution()) {}

Convolution::Convolution(const at::Tensor& weight, const at::Tensor& bias, int64_t stride,
                         const ExecutionOptions& execution)
    : kernel_(weight.size(2)), stride_(stride) {
  if (execution.UsesPackedWeights()) {
    linear_ = Linear(weight.permute({0, 2, 3, 1}).flatten(1), bias, execution);
  } else {
    weight_ = MoveToDevice(weight, execution).contiguous(at::MemoryFormat::ChannelsLast);
    bias_ = MoveToDevice(bias, execution);
  }
}

at::Tensor Convolution::operator()(const at::Tensor& image) const {
  if (weight_.defined()) return ConvolveWithLibTorch(image, weight_, bias_, stride_);
  const int64_t pad = kernel_ / 2;
  return linear_(at::constant_pad_nd(image, {0, 0, pad, pad, pad, pad})
                     .unfold(1, kernel_, stride_)
                     .unfold(2, kernel_, stride_)
                     .permute({0, 1, 2, 4, 5, 3})
                     .flatten(3));
}

at::Tensor Convolution::ApplyWithoutBias(const at::Tensor& image) const {
  return ConvolveWithLibTorch(image, weight_, {}, stride_);
}

at::Tensor Convolution::ApplyWithEpilogue(const at::Tensor& image, const at::Tensor& residual,
                                          bool relu) const {
  if (kernel_ == 1 && stride_ == 1) {
    if (auto out = TryFusedLinear(image, weight_.flatten(1), bias_, residual, relu))
      return *std::move(out);
  }
  return ApplyBiasResidualRelu(ApplyWithoutBias(image), bias_, residual, relu);
}

DepthwiseConvolution::DepthwiseConvolution(const Weights& weights, int64_t channels, int64_t kernel)
    : weight_(weights.ReadToDevice("weight", {channels, 1, kernel, kernel})),
      bias_(weights.ReadToDevice("bias", {channels})) {}

at::Tensor DepthwiseConvolution::operator()(const at::Tensor& image) const {
  return ConvolveWithLibTorch(image, weight_, bias_, 1);
}

Linear MakeBlockUpscale(const Weights& weights, int64_t inputs, int64_t outputs, int64_t kernel) {
  const at::Tensor weight = weights.Read("weight", {inputs, outputs, kernel, kernel});
  return {weight.permute({2, 3, 1, 0}).flatten(0, 2),
          weights.Read("bias", {outputs}).repeat({kernel * kernel}), weights.execution()};
}

Upscale::Upscale(const Weights& weights, int64_t inputs, int64_t outputs)
    : linear_(MakeBlockUpscale(weights, inputs, outputs, 2)) {}

at::Tensor Upscale::operator()(const at::Tensor& image) const {
  const int64_t batch = image.size(0);
  const int64_t height = image.size(1);
  const int64_t width = image.size(2);
  return linear_(image)
      .view({batch, height, width, 2, -1})
      .transpose(2, 3)
      .reshape({batch, 2 * height, 2 * width, -1});
}

at::Tensor ComputeAttention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                            int64_t heads) {
  if (query.is_cpu() && !query.requires_grad() && query.scalar_type() == at::kFloat &&
      query.size(2) / heads % kColumnUnit == 0) {
    return ComputeAttentionOnCpu(query, key, value, heads);
  }
  const auto split = [heads](const at::Tensor& x) {
    return x.unflatten(2, {heads, -1}).transpose(1, 2);
  };
  return at::scaled_dot_product_attention(split(query), split(key), split(value))
      .transpose(1, 2)
      .flatten(2);
}

at::Tensor MaxPool(const at::Tensor& image) {
  const auto halve = [](const at::Tensor& x, int64_t dimension) {
    const int64_t size = x.size(dimension);
    return at::maximum(x.slice(dimension, 0, size, 2), x.slice(dimension, 1, size, 2));
  };
  return halve(halve(image, 1), 2);
}

}  // namespace epipole::nn
