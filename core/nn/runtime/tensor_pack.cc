#include "core/nn/runtime/tensor_pack.h"

namespace epipole::nn {
namespace {

constexpr int64_t kAlignment = 256;

}  // namespace

TensorPack::TensorPack(const std::vector<at::Tensor>& prototypes) {
  for (const at::Tensor& tensor : prototypes) {
    const int64_t bytes = tensor.numel() * tensor.element_size();
    entries_.push_back({bytes_, bytes, tensor.scalar_type(), tensor.sizes().vec()});
    bytes_ += (bytes / kAlignment + 1) * kAlignment;
  }
}

std::vector<at::Tensor> TensorPack::MakeViews(const at::Tensor& buffer) const {
  std::vector<at::Tensor> views;
  views.reserve(entries_.size());
  for (const auto& [offset, bytes, type, shape] : entries_) {
    views.push_back(buffer.narrow(0, offset, bytes).view(type).view(shape));
  }
  return views;
}

}  // namespace epipole::nn
