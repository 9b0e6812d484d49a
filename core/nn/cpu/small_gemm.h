#pragma once

#include <cstdint>

namespace epipole::nn {

inline constexpr int64_t kColumnUnit = 16;

// Rows of floats that are `stride` apart.
struct StridedRows {
  const float* data;
  int64_t count;
  int64_t stride;
};

// out = left * right, for operands that are in cache and change with every call. `columns` is a
// multiple of kColumnUnit. On these, LibTorch's MKL takes a generic path on AMD's processors.
void RunSmallGemm(StridedRows left, StridedRows right, int64_t columns, float* out,
                  int64_t out_stride);

}  // namespace epipole::nn
