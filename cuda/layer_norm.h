// A layer norm with at most one warp for each row. LibTorch's uses a block for each row, which is
// mostly idle at these widths.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "cuda/scalars.h"

namespace epipole::kernels {

inline constexpr int kMaxLayerNormWidth = 1024;

// The pointers are to dense tensors in GPU memory, aligned to kVectorAlignment.
template <typename Scalar>
struct LayerNormArgs {
  int64_t rows;
  int width;  // A multiple of kChannelUnit.
  float epsilon;
  const Scalar* x;
  const Scalar* weight;
  const Scalar* bias;
  Scalar* out;
};

// Only enqueues, and throws if that fails.
template <typename Scalar>
void LaunchLayerNorm(const LayerNormArgs<Scalar>& args, cudaStream_t stream);

}  // namespace epipole::kernels
