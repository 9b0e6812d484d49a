#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/nn/cpu/int8_rows.h"
#include "core/nn/cpu/packed_matrix.h"

namespace epipole::nn {

// A weight matrix, quantised by output channel. Inputs are quantised row by row and summed in
// integers, so no row's result depends on the rows beside it. Thread-safe.
class Int8Matrix {
 public:
  // `weights` is outputs x inputs, row-major.
  Int8Matrix(const float* weights, const float* bias, int64_t outputs, int64_t inputs);

  // out = activation(in * weights^T + bias) + residual. `residual` may be null.
  void Multiply(const float* in, int64_t rows, Activation activation, const float* residual,
                float* out) const;
  // The same for rows that are quantised already, with a scale for each.
  void Multiply(const uint8_t* in, std::span<const RowScale> scales, Activation activation,
                const float* residual, float* out) const;

 private:
  int64_t outputs_;
  int64_t inputs_;
  std::vector<float> channel_scales_;
  std::vector<float> weight_sum_;
  std::vector<float> bias_;
  std::optional<PackedMatrix> packed_;
};

}  // namespace epipole::nn
