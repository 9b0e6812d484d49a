#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <string>

#include "core/nn/runtime/precision.h"
#include "core/nn/weights/tensor_store.h"

namespace epipole::nn {

// Converts `tensor` to the device and activation dtype of `execution`.
at::Tensor MoveToDevice(const at::Tensor& tensor, const ExecutionOptions& execution);

// The tensors of a store that share a name prefix, with the execution options of the layers built
// from them.
class Weights {
 public:
  Weights(std::shared_ptr<const TensorStore> store, ExecutionOptions execution)
      : store_(std::move(store)), execution_(execution) {}

  Weights operator[](const std::string& child) const;
  Weights operator[](int index) const { return (*this)[std::to_string(index)]; }
  // For layers that lose accuracy in int8.
  Weights WithoutInt8() const;
  Weights WithFloat32() const;

  // Float32, and on the CPU unless it is being trained. Throws, naming the tensor, if it is missing
  // or has another shape.
  at::Tensor Read(const std::string& name, const Shape& shape) const {
    return store_->Read(prefix_ + name, shape);
  }
  at::Tensor MoveToDevice(const at::Tensor& tensor) const {
    return nn::MoveToDevice(tensor, execution_);
  }
  at::Tensor ReadToDevice(const std::string& name, const Shape& shape) const {
    return MoveToDevice(Read(name, shape));
  }
  const ExecutionOptions& execution() const { return execution_; }

 private:
  std::shared_ptr<const TensorStore> store_;
  ExecutionOptions execution_;
  std::string prefix_;
};

}  // namespace epipole::nn
