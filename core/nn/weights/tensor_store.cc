#include "core/nn/weights/tensor_store.h"

#include <ATen/core/Tensor.h>

#include <cmath>
#include <mutex>
#include <stdexcept>

namespace epipole::nn {
namespace {

using Reader = std::function<at::Tensor(const std::string&, const Shape&)>;

class CallbackStore final : public TensorStore {
 public:
  explicit CallbackStore(Reader read) : read_(std::move(read)) {}

  std::optional<Shape> FindShape(const std::string& /*name*/) const override { return {}; }
  at::Tensor Read(const std::string& name, const Shape& shape) const override {
    return read_(name, shape);
  }

 private:
  Reader read_;
};

}  // namespace

std::shared_ptr<const TensorStore> MakeCallbackStore(Reader read) {
  return std::make_shared<CallbackStore>(std::move(read));
}

std::map<std::string, Shape> RecordTensorReads(
    const TensorStore& store,
    const std::function<void(const std::shared_ptr<const TensorStore>&)>& use) {
  std::mutex mutex;
  std::map<std::string, Shape> read;
  use(MakeCallbackStore([&](const std::string& name, const Shape& shape) {
    at::Tensor tensor = store.Read(name, shape);
    const std::lock_guard lock(mutex);
    read[name] = shape;
    return tensor;
  }));
  return read;
}

at::Tensor TensorFile::Read(const std::string& name, const Shape& shape) const {
  const std::optional<Shape> stored = FindShape(name);
  if (!stored) ThrowFileError("tensor " + name + " is missing");
  if (*stored != shape) {
    ThrowFileError(c10::str("tensor ", name, " has shape ", at::IntArrayRef(*stored),
                            "; it must have ", at::IntArrayRef(shape)));
  }
  at::Tensor tensor = Load(name, shape).to(at::kFloat).contiguous();
  if (!std::isfinite(tensor.sum().item<float>()))
    ThrowFileError("tensor " + name + " is not finite");
  return tensor;
}

void TensorFile::ThrowFileError(const std::string& message) const {
  throw std::invalid_argument(path_ + ": " + message);
}

}  // namespace epipole::nn
