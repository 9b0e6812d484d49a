#include "core/nn/runtime/executor.h"

#include <ATen/core/Tensor.h>

#include <stdexcept>

namespace epipole::nn {

std::string MakeGraphKey(const Executor::Call& call) {
  std::string key = call.name;
  for (const at::Tensor& input : call.inputs) {
    key += ' ';
    for (const int64_t size : input.sizes()) key += std::to_string(size) + 'x';
  }
  return key;
}

#ifndef EPIPOLE_WITH_CUDA
std::shared_ptr<Executor> CreateCudaExecutor(int /*stream_count*/, int /*max_batch*/) {
  throw std::invalid_argument("this build has no CUDA; set EPIPOLE_CUDA=1 for ./run");
}
#endif

}  // namespace epipole::nn
