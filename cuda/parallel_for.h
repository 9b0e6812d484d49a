// A kernel for operations whose items are independent. The CPU runs the same functor in a loop, so
// its tests cover all of the arithmetic and indexing.
#pragma once

#include <cuda_runtime_api.h>

namespace epipole::kernels {

// Enqueues op(0) ... op(item_count - 1), one thread each. Throws if that fails. parallel_for.cu
// instantiates this for each functor.
template <typename Op>
void LaunchParallelFor(int item_count, const Op& op, cudaStream_t stream);

}  // namespace epipole::kernels
