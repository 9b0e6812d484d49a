// Runs the functors of cuda/ on tensors. Only the sources of this library may include it, because
// only they are compiled with EPIPOLE_WITH_CUDA.
#pragma once

#include <ATen/core/Tensor.h>

#include <limits>

#include "cuda/map_ops.h"

#ifdef EPIPOLE_WITH_CUDA
#include <c10/cuda/CUDAStream.h>

#include "cuda/parallel_for.h"
#endif

namespace epipole::nn {

// Calls op(0) ... op(item_count - 1) on the device of `out`: on the current stream, or on the
// calling thread.
template <typename Op>
void RunParallelFor([[maybe_unused]] const at::Tensor& out, int64_t item_count, const Op& op) {
  TORCH_CHECK(item_count <= std::numeric_limits<int>::max(), "item_count ", item_count,
              " does not fit in an int");
#ifdef EPIPOLE_WITH_CUDA
  if (out.is_cuda()) {
    return kernels::LaunchParallelFor(static_cast<int>(item_count), op,
                                      c10::cuda::getCurrentCUDAStream());
  }
#endif
  for (int item = 0; item < item_count; ++item) op(item);
}

// Calls function.operator()<Scalar>() with the kernels' type for the elements of `tensor`.
template <typename Function>
void DispatchByScalar(const at::Tensor& tensor, const Function& function) {
  if (tensor.scalar_type() == at::kBFloat16) {
    function.template operator()<kernels::Bfloat16>();
  } else {
    function.template operator()<float>();
  }
}

// Returns `tensor`, or a copy if it is not contiguous and aligned for vector loads.
inline at::Tensor ToAlignedDense(const at::Tensor& tensor) {
  const bool is_aligned =
      reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % kernels::kVectorAlignment == 0;
  return is_aligned ? tensor.contiguous() : tensor.clone(at::MemoryFormat::Contiguous);
}

// Returns null if `dense` is undefined.
template <typename Element>
Element* GetElements(const at::Tensor& dense) {
  if (!dense.defined()) return nullptr;
  TORCH_CHECK(dense.is_contiguous() && dense.element_size() == sizeof(Element),
              "expected contiguous elements of ", sizeof(Element), " bytes, got ", dense.dtype());
  return static_cast<Element*>(dense.data_ptr());
}

inline int GetIntSize(const at::Tensor& tensor, int dimension) {
  return static_cast<int>(tensor.size(dimension));
}

inline kernels::MapShape GetMapShape(const at::Tensor& maps) {
  return {GetIntSize(maps, 1), GetIntSize(maps, 2), GetIntSize(maps, 3)};
}

}  // namespace epipole::nn
