#pragma once

#include <cstdint>

namespace epipole::nn {

// Applies layer normalisation to each row. LibTorch's implementation is slow on short rows.
void NormaliseRows(const float* in, int64_t rows, int64_t width, const float* weight,
                   const float* bias, float epsilon, float* out);

}  // namespace epipole::nn
