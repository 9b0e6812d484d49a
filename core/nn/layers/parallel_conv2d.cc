#include "core/nn/layers/parallel_conv2d.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

namespace epipole::nn {
namespace {

// A smaller input has too few tiles to amortise Winograd's four times larger weights.
[[maybe_unused]] constexpr int64_t kMinLargeSide = 32;

}  // namespace

ParallelConv2d::ParallelConv2d(const Filter& filter, int64_t nominal_side,
                               const ExecutionOptions& execution, int64_t stride)
    : shape_{filter.weight.size(0), filter.weight.size(1), filter.weight.size(2), stride} {
  const at::Tensor bias = filter.bias.defined() ? filter.bias : at::zeros({shape_.outputs});
  if (!execution.UsesPackedWeights()) {
    unpacked_.emplace(filter.weight, bias, stride, execution);
    return;
  }
  const at::Tensor channels_last = filter.weight.permute({0, 2, 3, 1}).contiguous();
  const ConvWeights weights{channels_last.const_data_ptr<float>(), bias.const_data_ptr<float>(),
                            shape_};
  const bool int8 = execution.precision == Precision::kInt8;
  const bool large = nominal_side >= kMinLargeSide && shape_.kernel > 1;
  if (large && int8) {
    kernel_ = MakeInt8Kernel(weights);
  } else if (large && shape_.kernel == 3 && stride == 1) {
    kernel_ = MakeWinogradKernel(weights);
  } else {
    kernel_ = MakeIm2ColKernel(weights, int8);
  }
}

ParallelConv2d ParallelConv2d::CreateWithBatchNorm(const Weights& convolution, const Weights& norm,
                                                   int64_t inputs, int64_t outputs,
                                                   int64_t nominal_side) {
  const Filter filter{convolution.Read("weight", {outputs, inputs, 3, 3}),
                      convolution.Read("bias", {outputs})};
  ParallelConv2d layer(BatchNorm::PrepareFilter(filter, norm), nominal_side,
                       convolution.execution());
  layer.norm_ = BatchNorm(norm, outputs);
  return layer;
}

at::Tensor ParallelConv2d::Apply(const at::Tensor& maps, Device& device, bool relu,
                                 const at::Tensor& residual) const {
  const Shape shape = {maps.size(0), shape_.GetOutputLength(maps.size(1)),
                       shape_.GetOutputLength(maps.size(2)), shape_.outputs};
  if (unpacked_) {
    return device.MapSlices(shape, shape[1], [&](const Slice& slice) {
      const at::Tensor in = slice.SelectSamples(maps);
      const at::Tensor residual_slice =
          residual.defined() ? slice.SelectSamples(residual) : residual;
      if (!TrainingModeGuard::IsActive())
        return unpacked_->ApplyWithEpilogue(in, residual_slice, relu);
      at::Tensor out = norm_((*unpacked_)(in));
      if (residual.defined()) out = out.add(residual_slice);
      return relu ? out.relu() : out;
    });
  }
  const at::Tensor in = maps.contiguous();
  at::Tensor out = residual.defined() ? residual.contiguous() : at::empty(shape);
  TORCH_CHECK(in.size(3) == shape_.inputs && out.sizes() == shape);
  for (int64_t i = 0; i < in.size(0); ++i) {
    kernel_->Run({in[i].const_data_ptr<float>(), out[i].data_ptr<float>(), in.size(1), in.size(2),
                  residual.defined(), relu},
                 device.workers());
  }
  return out;
}

}  // namespace epipole::nn
