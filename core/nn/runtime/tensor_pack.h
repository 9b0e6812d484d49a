#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace epipole::nn {

// The layout of several tensors in one byte buffer, so that one copy transfers them all.
class TensorPack {
 public:
  explicit TensorPack(const std::vector<at::Tensor>& prototypes);

  int64_t bytes() const { return bytes_; }
  int64_t GetEndOffset(size_t tensor) const {
    return entries_[tensor].offset + entries_[tensor].bytes;
  }
  // Views of `buffer`, on whichever device it is.
  std::vector<at::Tensor> MakeViews(const at::Tensor& buffer) const;

 private:
  struct Entry {
    int64_t offset;
    int64_t bytes;
    at::ScalarType type;
    std::vector<int64_t> shape;
  };
  std::vector<Entry> entries_;
  int64_t bytes_ = 0;
};

}  // namespace epipole::nn
