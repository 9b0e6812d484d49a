#include <algorithm>

#include "cuda/planes.h"
#include "cuda/resources.h"

namespace epipole::kernels {
namespace {

constexpr int kWarpSize = 32;
constexpr int kCellsPerBlock = 8;
constexpr size_t kMaxPlanesPerLaunch = 32;
static_assert(kCellCount % kCellsPerBlock == 0);

struct PlaneBatch {
  PlaneView planes[kMaxPlanesPerLaunch];
};

// Pinned host memory, which the kernel writes directly.
struct CellBuffer {
  CellBuffer() {
    ThrowIfFailed(cudaMallocHost(&means, kMaxPlanesPerLaunch * kCellCount * sizeof(uint32_t)));
  }

  uint32_t* means = nullptr;
};

// One warp for each cell.
__global__ void CellMeansKernel(const __grid_constant__ PlaneBatch batch, uint32_t* means) {
  const PlaneView& plane = batch.planes[blockIdx.y];
  const int cell = blockIdx.x * kCellsPerBlock + threadIdx.y;
  const CellSamples rows = GetSampledRows(plane, cell / kCellColumns);
  const CellSamples bytes = GetSampledBytes(plane, cell % kCellColumns);
  uint32_t sum = 0;
  for (int i = 0; i < rows.count; ++i) {
    const uint8_t* row = plane.pixels + (rows.start + i * rows.stride) * plane.row_bytes;
    for (int j = threadIdx.x; j < bytes.count; j += kWarpSize) sum += row[bytes.start + j];
  }
  for (int offset = kWarpSize / 2; offset > 0; offset /= 2) {
    sum += __shfl_down_sync(~0U, sum, offset);
  }
  if (threadIdx.x == 0) {
    means[blockIdx.y * kCellCount + cell] = ComputeCellMean(sum, rows.count * bytes.count);
  }
}

}  // namespace

std::vector<uint32_t> ComputeCellMeansOnGpu(std::span<const PlaneView> planes,
                                            cudaStream_t stream) {
  const RelaxedCaptureScope scope;
  const Pooled<CellBuffer> buffer;
  std::vector<uint32_t> means;
  for (size_t start = 0; start < planes.size(); start += kMaxPlanesPerLaunch) {
    const size_t count = std::min(planes.size() - start, kMaxPlanesPerLaunch);
    PlaneBatch batch{};
    std::copy_n(&planes[start], count, batch.planes);
    void* arguments[] = {&batch, &buffer->means};
    ThrowIfFailed(cudaLaunchKernel(CellMeansKernel, dim3(kCellCount / kCellsPerBlock, count),
                                   dim3(kWarpSize, kCellsPerBlock), arguments, 0, stream));
    WaitForStream(stream);
    means.insert(means.end(), buffer->means, buffer->means + count * kCellCount);
  }
  return means;
}

void DownloadPlane(const PlaneView& plane, uint8_t* destination) {
  const RelaxedCaptureScope scope;
  const Pooled<ImageStream> stream;
  const size_t width_bytes = static_cast<size_t>(plane.width) * plane.channels;
  ThrowIfFailed(cudaMemcpy2DAsync(destination, width_bytes, plane.pixels, plane.row_bytes,
                                  width_bytes, plane.height, cudaMemcpyDeviceToHost,
                                  stream->handle));
  WaitForStream(stream->handle);
}

}  // namespace epipole::kernels
