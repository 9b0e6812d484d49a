// Reads planes that are in device memory. The functions are thread-safe and synchronous, and throw
// if CUDA fails.
#pragma once

#include <cuda_runtime_api.h>

#include <span>
#include <vector>

#include "cuda/cell_grid.h"

namespace epipole::kernels {

// Returns kCellCount means for each plane, as it is after the work on `stream`.
std::vector<uint32_t> ComputeCellMeansOnGpu(std::span<const PlaneView> planes, cudaStream_t stream);

// Copies a complete plane to dense rows in host memory.
void DownloadPlane(const PlaneView& plane, uint8_t* destination);

}  // namespace epipole::kernels
