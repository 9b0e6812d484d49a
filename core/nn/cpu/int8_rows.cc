#include "core/nn/cpu/int8_rows.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/nn/cpu/vectorised.h"

namespace epipole::nn {
namespace {

// x * Phi(x), with Phi as an odd polynomial on [-4, 4]. Its error is below 1e-3, well under an
// 8-bit step, and it needs neither exp nor a division.
[[gnu::always_inline]] inline float Gelu(float x) {
  const float t = x < -4.0F ? -4.0F : (x > 4.0F ? 4.0F : x);
  const float s = t * t;
  float p = 2.36938077e-08F;
  p = p * s - 1.64748484e-06F;
  p = p * s + 4.89738257e-05F;
  p = p * s - 8.24402725e-04F;
  p = p * s + 8.82587226e-03F;
  p = p * s - 6.47005592e-02F;
  p = p * s + 3.97987507e-01F;
  return x * (0.5F + t * p);
}

}  // namespace

EPIPOLE_VECTORISED ValueRange ComputeValueRange(const float* values, int64_t size) {
  float min_value = values[0];
  float max_value = values[0];
  for (int64_t i = 0; i < size; ++i) {
    min_value = values[i] < min_value ? values[i] : min_value;
    max_value = values[i] > max_value ? values[i] : max_value;
  }
  return {min_value, max_value};
}

RowScale ComputeRowScale(ValueRange range) {
  return {std::max((range.max_value - range.min_value) / 255, 1e-20F), range.min_value};
}

EPIPOLE_VECTORISED void QuantiseRow(const float* __restrict values, int64_t size,
                                    RowScale row_scale, uint8_t* __restrict quantised) {
  const float inverse = 1 / row_scale.scale;
  for (int64_t i = 0; i < size; ++i) {
    const float level = (values[i] - row_scale.offset) * inverse;
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): never negative, and lround is not vectorised.
    quantised[i] = static_cast<uint8_t>(static_cast<int32_t>(level + 0.5F));
  }
}

EPIPOLE_VECTORISED float QuantiseWeights(const float* __restrict weights, int64_t size, int limit,
                                         int8_t* __restrict quantised) {
  float max_magnitude = 1e-20F;
  for (int64_t i = 0; i < size; ++i) {
    max_magnitude = std::abs(weights[i]) > max_magnitude ? std::abs(weights[i]) : max_magnitude;
  }
  const float inverse = static_cast<float>(limit) / max_magnitude;
  for (int64_t i = 0; i < size; ++i) {
    quantised[i] = static_cast<int8_t>(static_cast<int32_t>(std::nearbyint(weights[i] * inverse)));
  }
  return 1 / inverse;
}

EPIPOLE_VECTORISED void DequantiseRow(int64_t size, RowScale row, ChannelScales channels,
                                      Activation activation, const float* __restrict residual,
                                      float* __restrict out) {
  for (int64_t i = 0; i < size; ++i) {
    out[i] = static_cast<float>(std::bit_cast<int32_t>(out[i])) * row.scale * channels.scale[i] +
             (row.offset * channels.weight_sum[i] + channels.bias[i]);
  }
  if (activation == Activation::kRelu) {
    for (int64_t i = 0; i < size; ++i) out[i] = out[i] > 0 ? out[i] : 0;
  } else if (activation == Activation::kGelu) {
    for (int64_t i = 0; i < size; ++i) out[i] = Gelu(out[i]);
  }
  if (residual != nullptr) {
    for (int64_t i = 0; i < size; ++i) out[i] += residual[i];
  }
}

}  // namespace epipole::nn
