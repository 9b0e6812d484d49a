#include "core/nn/cpu/layer_norm.h"

#include <cmath>

#include "core/nn/cpu/vectorised.h"

namespace epipole::nn {

EPIPOLE_VECTORISED void NormaliseRows(const float* __restrict in, int64_t rows, int64_t width,
                                      const float* __restrict weight, const float* __restrict bias,
                                      float epsilon, float* __restrict out) {
  const float inverse_width = 1 / static_cast<float>(width);
  for (int64_t row = 0; row < rows; ++row, in += width, out += width) {
    float sum = 0;
    for (int64_t i = 0; i < width; ++i) sum += in[i];
    const float mean = sum * inverse_width;
    float squares = 0;
    for (int64_t i = 0; i < width; ++i) squares += (in[i] - mean) * (in[i] - mean);
    const float scale = 1 / std::sqrt(squares * inverse_width + epsilon);
    for (int64_t i = 0; i < width; ++i) out[i] = (in[i] - mean) * scale * weight[i] + bias[i];
  }
}

}  // namespace epipole::nn
