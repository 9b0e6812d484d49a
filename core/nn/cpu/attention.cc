#include "core/nn/cpu/attention.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "core/nn/cpu/scratch.h"
#include "core/nn/cpu/vectorised.h"

namespace epipole::nn {
namespace {

constexpr int64_t kBlockQueries = 48;  // Small enough that a block's scores stay in cache.
constexpr float kMaskedScore = -1e30F;

// 2^x for x <= 0, to about 2e-7.
[[gnu::always_inline]] inline float Exp2(float x) {
  x = x < -120.0F ? -120.0F : x;
  const float integer_part = __builtin_nearbyintf(x);
  const float f = x - integer_part;
  float p = 1.5403530e-4F;
  p = p * f + 1.3333558e-3F;
  p = p * f + 9.6181291e-3F;
  p = p * f + 5.5504109e-2F;
  p = p * f + 2.4022651e-1F;
  p = p * f + 6.9314718e-1F;
  p = p * f + 1.0F;
  return std::bit_cast<float>(std::bit_cast<int32_t>(p) +
                              static_cast<int32_t>(integer_part) * (1 << 23));
}

// Computes an unnormalised base-2 softmax of each row in place, and writes the normalisation
// factors to `inverse_sums`. Each row is padded to `stride`, a multiple of the vector width.
EPIPOLE_VECTORISED void ExponentiateRows(float* scores, int64_t rows, int64_t keys, int64_t stride,
                                         float* inverse_sums) {
  for (int64_t r = 0; r < rows; ++r) {
    float* row = scores + r * stride;
    std::fill(row + keys, row + stride, kMaskedScore);
    float max_value = kMaskedScore;
    for (int64_t i = 0; i < stride; ++i) max_value = row[i] > max_value ? row[i] : max_value;
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < stride; ++i) {
      row[i] = Exp2(row[i] - max_value);
      sum += row[i];
    }
    inverse_sums[r] = 1 / sum;
  }
}

EPIPOLE_VECTORISED void ScaleRows(const float* factors, int64_t rows, int64_t width, float* out,
                                  int64_t stride) {
  for (int64_t r = 0; r < rows; ++r) {
    const float factor = factors[r];
    for (int64_t i = 0; i < width; ++i) out[r * stride + i] *= factor;
  }
}

// Writes `scale` * rows^T with row stride `stride`, padded with zeros. Tiles are transposed in
// registers.
EPIPOLE_VECTORISED void Transpose(StridedRows rows, int64_t width, float scale,
                                  float* __restrict transposed, int64_t stride) {
  for (int64_t first = 0; first < stride; first += kColumnUnit) {
    const int64_t count = std::min<int64_t>(kColumnUnit, rows.count - first);
    for (int64_t column = 0; column < width; column += kColumnUnit) {
      float tile[kColumnUnit * kColumnUnit];
      for (int64_t r = 0; r < kColumnUnit; ++r) {
        const float* from = rows.data + (first + std::min(r, count - 1)) * rows.stride + column;
        const float factor = r < count ? scale : 0;
        for (int i = 0; i < kColumnUnit; ++i) tile[r * kColumnUnit + i] = factor * from[i];
      }
      float transposed_tile[kColumnUnit][kColumnUnit];
#pragma GCC unroll 1
      for (int r = 0; r < kColumnUnit; ++r) {
#pragma GCC unroll 16
        for (int i = 0; i < kColumnUnit; ++i) transposed_tile[i][r] = tile[r * kColumnUnit + i];
      }
      for (int i = 0; i < kColumnUnit; ++i) {
        std::copy_n(transposed_tile[i], kColumnUnit, transposed + (column + i) * stride + first);
      }
    }
  }
}

}  // namespace

void ComputeAttentionHead(StridedRows queries, StridedRows keys, StridedRows values, int64_t width,
                          float* out, int64_t out_stride) {
  thread_local ScratchBuffer<float> scratch;
  const int64_t stride = (keys.count + kColumnUnit - 1) / kColumnUnit * kColumnUnit;
  float* scores = scratch.Reserve((kBlockQueries + 2 * width) * stride);
  float* transposed_keys = scores + kBlockQueries * stride;
  float* dense_values = transposed_keys + width * stride;
  const auto scale = static_cast<float>(std::numbers::log2e / std::sqrt(width));
  Transpose(keys, width, scale, transposed_keys, stride);
  for (int64_t key = 0; key < keys.count; ++key) {
    std::copy_n(values.data + key * values.stride, width, dense_values + key * width);
  }

  for (int64_t first = 0; first < queries.count; first += kBlockQueries) {
    const int64_t rows = std::min(kBlockQueries, queries.count - first);
    float* block = out + first * out_stride;
    float inverse_sums[kBlockQueries];
    RunSmallGemm({queries.data + first * queries.stride, rows, queries.stride},
                 {transposed_keys, width, stride}, stride, scores, stride);
    ExponentiateRows(scores, rows, keys.count, stride, inverse_sums);
    RunSmallGemm({scores, rows, stride}, {dense_values, keys.count, width}, width, block,
                 out_stride);
    ScaleRows(inverse_sums, rows, width, block, out_stride);
  }
}

}  // namespace epipole::nn
