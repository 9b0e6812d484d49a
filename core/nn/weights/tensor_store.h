#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace at {
class Tensor;
}

namespace epipole::nn {

using Shape = std::vector<int64_t>;

// Named tensors that are read on demand, so that loading holds no more memory than the model keeps.
// Thread-safe. Errors in the source throw std::invalid_argument with its name.
class TensorStore {
 public:
  virtual ~TensorStore() = default;

  // Empty if there is no such tensor.
  virtual std::optional<Shape> FindShape(const std::string& name) const = 0;
  // Dense float32. Throws, naming the tensor, if it is missing or has another shape.
  virtual at::Tensor Read(const std::string& name, const Shape& shape) const = 0;
};

// Returns a store whose Read calls `read`, and whose FindShape always returns nullopt.
std::shared_ptr<const TensorStore> MakeCallbackStore(
    std::function<at::Tensor(const std::string& name, const Shape& shape)> read);

// Returns the names and shapes of the tensors that `use` reads from `store`.
std::map<std::string, Shape> RecordTensorReads(
    const TensorStore& store,
    const std::function<void(const std::shared_ptr<const TensorStore>&)>& use);

// A store backed by a user's file, whose tensors are validated.
class TensorFile : public TensorStore {
 public:
  at::Tensor Read(const std::string& name, const Shape& shape) const final;

 protected:
  explicit TensorFile(std::string path) : path_(std::move(path)) {}

  // `shape` is already validated. The result may have any dtype and layout.
  virtual at::Tensor Load(const std::string& name, const Shape& shape) const = 0;
  [[noreturn]] void ThrowFileError(const std::string& message) const;
  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace epipole::nn
