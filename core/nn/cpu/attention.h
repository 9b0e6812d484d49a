#pragma once

#include "core/nn/cpu/small_gemm.h"

namespace epipole::nn {

// One head of attention, on the calling thread. `width` is a multiple of kColumnUnit, and `out`
// has a row for each query.
void ComputeAttentionHead(StridedRows queries, StridedRows keys, StridedRows values, int64_t width,
                          float* out, int64_t out_stride);

}  // namespace epipole::nn
