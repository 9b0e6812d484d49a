#include "core/nn/cpu/int8_matrix.h"

#include <algorithm>
#include <numeric>

#include "core/nn/cpu/scratch.h"
#include "core/nn/runtime/precision.h"

namespace epipole::nn {
namespace {

// Rows are multiplied in blocks of this many, so that their sums are still in cache afterwards.
constexpr int64_t kBlockRows = 288;

}  // namespace

Int8Matrix::Int8Matrix(const float* weights, const float* bias, int64_t outputs, int64_t inputs)
    : outputs_(outputs), inputs_(inputs), bias_(bias, bias + outputs) {
  // Without VNNI, 2 * 255 * limit has to fit in a signed 16-bit sum.
  const int limit = DetectInt8Support() == Int8Support::kVnni ? 127 : 64;
  std::vector<int8_t> quantised(outputs * inputs);
  for (int64_t channel = 0; channel < outputs; ++channel) {
    int8_t* row = &quantised[channel * inputs];
    const float scale = QuantiseWeights(weights + channel * inputs, inputs, limit, row);
    channel_scales_.push_back(scale);
    weight_sum_.push_back(scale * static_cast<float>(std::reduce(row, row + inputs, 0)));
  }
  packed_.emplace(quantised.data(), outputs, inputs);
}

void Int8Matrix::Multiply(const float* in, int64_t rows, Activation activation,
                          const float* residual, float* out) const {
  thread_local ScratchBuffer<uint8_t> scratch;
  for (int64_t first = 0; first < rows; first += kBlockRows) {
    const int64_t count = std::min(kBlockRows, rows - first);
    uint8_t* quantised = scratch.Reserve(count * inputs_);
    RowScale scales[kBlockRows];
    for (int64_t row = 0; row < count; ++row) {
      const float* values = in + (first + row) * inputs_;
      scales[row] = ComputeRowScale(ComputeValueRange(values, inputs_));
      QuantiseRow(values, inputs_, scales[row], quantised + row * inputs_);
    }
    Multiply(quantised, std::span(scales, count), activation,
             residual == nullptr ? nullptr : residual + first * outputs_, out + first * outputs_);
  }
}

void Int8Matrix::Multiply(const uint8_t* in, std::span<const RowScale> scales,
                          Activation activation, const float* residual, float* out) const {
  packed_->Multiply(in, std::ssize(scales), out);
  const ChannelScales channels{channel_scales_.data(), weight_sum_.data(), bias_.data()};
  for (int64_t row = 0; row < std::ssize(scales); ++row) {
    const int64_t offset = row * outputs_;
    DequantiseRow(outputs_, scales[row], channels, activation,
                  residual == nullptr ? nullptr : residual + offset, out + offset);
  }
}

}  // namespace epipole::nn
