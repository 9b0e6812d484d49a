#include "core/nn/layers/linear.h"

#include <ATen/ops/_addmm_activation.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/linear.h>

#include <stdexcept>

#include "core/nn/cpu/int8_matrix.h"
#include "core/nn/cpu/linear_autograd.h"
#include "core/nn/layers/fused_ops.h"

namespace epipole::nn {
namespace {

// Without bf16 instructions, LibTorch multiplies with scalar reference code. Multiplying in fp32
// and rounding the output is the same arithmetic, and many times faster.
bool NeedsBfloat16Emulation(const at::Tensor& x) {
  return x.is_cpu() && x.scalar_type() == at::kBFloat16 && !CpuSupportsBfloat16();
}

at::Tensor ApplyDifferentiableLinear(const at::Tensor& x, const at::Tensor& weight,
                                     const at::Tensor& bias) {
  if (x.is_cpu() && x.scalar_type() == at::kFloat) return ApplyLinearWithAutograd(x, weight, bias);
  if (!NeedsBfloat16Emulation(x)) return at::linear(x, weight, bias);
  return ApplyLinearWithAutograd(x.to(at::kFloat), weight.to(at::kFloat), bias.to(at::kFloat))
      .to(at::kBFloat16);
}

}  // namespace

at::Tensor ApplyActivation(at::Tensor x, Activation activation) {
  if (activation == Activation::kRelu) x.relu_();
  if (activation == Activation::kGelu) at::gelu_(x);
  return x;
}

Linear::Linear(const at::Tensor& weight, const at::Tensor& bias, const ExecutionOptions& execution)
    : inputs_(weight.size(1)), outputs_(weight.size(0)) {
  const bool int8 = execution.precision == Precision::kInt8;
  if (int8 && (!execution.UsesPackedWeights() || DetectInt8Support() == Int8Support::kNone)) {
    throw std::invalid_argument("int8 needs a CPU with AVX2 and a build with oneDNN; use fp32");
  }
  const at::Tensor dense = weight.contiguous();
  bias_ = MoveToDevice(bias.contiguous(), execution);
  if (!execution.UsesPackedWeights()) {
    weight_ = MoveToDevice(dense, execution).t();
    return;
  }
  const auto* values = dense.const_data_ptr<float>();
  const auto* offsets = bias_.const_data_ptr<float>();
  if (int8) {
    int8_ = std::make_shared<Int8Matrix>(values, offsets, outputs_, inputs_);
  } else {
    packed_ = std::make_shared<PackedMatrix>(values, offsets, outputs_, inputs_);
  }
}

Linear::Linear(const Weights& weights, int64_t inputs, int64_t outputs)
    : Linear(weights.Read("weight", {outputs, inputs}), weights.Read("bias", {outputs}),
             weights.execution()) {}

Linear Linear::FromPointwiseConv(const Weights& weights, int64_t inputs, int64_t outputs) {
  return {weights.Read("weight", {outputs, inputs, 1, 1}).flatten(1),
          weights.Read("bias", {outputs}), weights.execution()};
}

at::Tensor Linear::ApplyWithResidual(const at::Tensor& residual, const at::Tensor& x,
                                     const DropoutSpec& dropout) const {
  if (TrainingModeGuard::IsActive())
    return residual.add(TrainingModeGuard::ApplyDropout((*this)(x), dropout));
  if (x.is_cuda()) {
    if (auto out = TryFusedLinear(x, weight_.t(), bias_, residual, /*relu=*/false))
      return *std::move(out);
  }
  return Apply(x, Activation::kNone, residual);
}

at::Tensor Linear::Apply(const at::Tensor& x, Activation activation,
                         const at::Tensor& residual) const {
  TORCH_CHECK(x.size(-1) == inputs_, "expected ", inputs_, " channels, got ", x.sizes());
  if (TrainingModeGuard::IsActive()) {
    const at::Tensor out = ApplyDifferentiableLinear(x, weight_.t(), bias_);
    if (activation == Activation::kGelu) return at::gelu(out);
    return activation == Activation::kRelu ? out.relu() : out;
  }
  const at::Tensor in = x.contiguous();
  at::DimVector shape(in.sizes());
  shape.back() = outputs_;
  at::Tensor out = at::empty(shape, in.options());
  TORCH_CHECK(!residual.defined() || residual.numel() == out.numel(),
              "residual and output differ in size");
  const int64_t rows = in.numel() / inputs_;

  if (int8_) {
    const at::Tensor dense_residual = residual.defined() ? residual.contiguous() : residual;
    int8_->Multiply(in.const_data_ptr<float>(), rows, activation,
                    dense_residual.defined() ? dense_residual.const_data_ptr<float>() : nullptr,
                    out.data_ptr<float>());
    return out;
  }
  // The CPU multiplies one sample at a time, because the summation order depends on the matrix
  // size.
  const int64_t rows_per_product = in.is_cpu() ? rows / in.size(0) : rows;
  for (int64_t first = 0; first < rows; first += rows_per_product) {
    const at::Tensor from = in.view({rows, inputs_}).narrow(0, first, rows_per_product);
    at::Tensor to = out.view({rows, outputs_}).narrow(0, first, rows_per_product);
    if (packed_)
      packed_->Multiply(from.const_data_ptr<float>(), rows_per_product, to.data_ptr<float>());
    // cuBLAS's GELU is the approximation by tanh, whose error is below that of bf16.
    const bool gelu = activation == Activation::kGelu && to.scalar_type() == at::kBFloat16;
    if (to.is_cuda() && (gelu || activation == Activation::kRelu)) {
      at::_addmm_activation_out(to, bias_, from, weight_, 1, 1, gelu);
      continue;
    }
    if (NeedsBfloat16Emulation(from)) {
      to.copy_(at::addmm(bias_.to(at::kFloat), from.to(at::kFloat), weight_.to(at::kFloat)));
    } else if (!packed_) {
      at::addmm_out(to, bias_, from, weight_);
    }
    ApplyActivation(to, activation);
  }
  return residual.defined() ? out.add_(residual.reshape(shape)) : out;
}

}  // namespace epipole::nn
