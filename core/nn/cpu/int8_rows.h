// The element-wise loops on either side of an 8-bit matrix product.
#pragma once

#include <cstdint>

#include "core/nn/cpu/activation.h"

namespace epipole::nn {

// value = scale * quantised + offset
struct RowScale {
  float scale;
  float offset;
};

struct ValueRange {
  float min_value;
  float max_value;
};

ValueRange ComputeValueRange(const float* values, int64_t size);
RowScale ComputeRowScale(ValueRange range);
void QuantiseRow(const float* values, int64_t size, RowScale row_scale, uint8_t* quantised);

// Returns the scale, such that weight = scale * quantised and |quantised| <= limit.
float QuantiseWeights(const float* weights, int64_t size, int limit, int8_t* quantised);

// One entry for each output channel.
struct ChannelScales {
  const float* scale;
  const float* weight_sum;
  const float* bias;
};

// out = activation(product + bias) + residual. `residual` may be null. Works in place to reduce
// cache traffic: on entry, `out` holds the bits of the int32 sums.
void DequantiseRow(int64_t size, RowScale row, ChannelScales channels, Activation activation,
                   const float* residual, float* out);

}  // namespace epipole::nn
