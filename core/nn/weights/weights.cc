#include "core/nn/weights/weights.h"

namespace epipole::nn {

at::Tensor MoveToDevice(const at::Tensor& tensor, const ExecutionOptions& execution) {
  return tensor.to(at::Device(execution.on_gpu ? at::kCUDA : at::kCPU),
                   execution.precision == Precision::kBfloat16 ? at::kBFloat16 : at::kFloat);
}

Weights Weights::operator[](const std::string& child) const {
  Weights weights = *this;
  weights.prefix_ += child + ".";
  return weights;
}

Weights Weights::WithoutInt8() const {
  return execution_.precision == Precision::kInt8 ? WithFloat32() : *this;
}

Weights Weights::WithFloat32() const {
  Weights weights = *this;
  weights.execution_.precision = Precision::kFloat32;
  return weights;
}

}  // namespace epipole::nn
