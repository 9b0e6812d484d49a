#include <cuda_bf16.h>

#include <stdexcept>

#include "cuda/launch.h"

namespace epipole::kernels {
namespace {

constexpr int kThreadsPerBlock = 256;
constexpr int kChannelsPerThread = 8;
constexpr int kThreadsPerVoxel = kFeatureChannels / kChannelsPerThread;

// Returns at least 1, because CUDA rejects an empty grid.
int CountBlocks(int items) { return items / kThreadsPerBlock + 1; }

void CheckLaunch() {
  const cudaError_t error = cudaGetLastError();
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

__global__ void CropKernel(const Crop* crops, Resampling resampling, int width, int height,
                           float* out) {
  const int pixel = blockIdx.x * kThreadsPerBlock + threadIdx.x;
  if (pixel >= width * height) return;
  const Crop crop = crops[blockIdx.y];
  uint8_t rgb[3];
  SamplePixel(crop, resampling, ComputeTaps(crop, resampling, width, pixel % width, true),
              ComputeTaps(crop, resampling, height, pixel / width, false), rgb);
  NormalisePixel(rgb, out + 3 * (int64_t{blockIdx.y} * width * height + pixel));
}

__global__ void CopyRowsKernel(float* const* addresses, int size, bool to_dense, float* dense) {
  const int index = blockIdx.x * kThreadsPerBlock + threadIdx.x;
  float* row = addresses[blockIdx.y];
  if (index >= size || row == nullptr) return;
  float& dense_value = dense[int64_t{blockIdx.y} * size + index];
  if (to_dense) {
    dense_value = row[index];
  } else {
    row[index] = dense_value;
  }
}

__global__ void CopyRaggedRowsKernel(const int32_t* source, int row_words, int32_t* destination) {
  const int64_t start = int64_t{blockIdx.x} * row_words;
  const int length = Clamp(source[start], 1, row_words);
  for (int i = threadIdx.x; i < length; i += kThreadsPerBlock)
    destination[start + i] = source[start + i];
}

__global__ void MaskReductionKernel(MaskReductionArgs args) {
  __shared__ MaskAccumulators shared;
  MaskReducer(args, blockIdx.x, shared).Run();
}

template <typename Scalar>
__global__ void EpilogueKernel(EpilogueParams args) {
  struct alignas(16) Unit {
    Scalar values[kChannelUnit];
  };
  const int64_t item = int64_t{blockIdx.x} * kThreadsPerBlock + threadIdx.x;
  if (item >= args.count / kChannelUnit) return;
  Unit unit = static_cast<Unit*>(args.maps)[item];
  const Unit bias = static_cast<const Unit*>(args.bias)[item % (args.channels / kChannelUnit)];
  const Unit residual =
      args.residual != nullptr ? static_cast<const Unit*>(args.residual)[item] : Unit{};
  for (int i = 0; i < kChannelUnit; ++i) {
    const float total = float{unit.values[i]} + float{bias.values[i]} + float{residual.values[i]};
    unit.values[i] = args.relu && total < 0 ? 0 : total;
  }
  static_cast<Unit*>(args.maps)[item] = unit;
}

__global__ void LiftKernel(LiftArgs args, float* bev) {
  const int item = blockIdx.x * kThreadsPerBlock + threadIdx.x;
  if (item >= CountVoxels(args) * kThreadsPerVoxel) return;
  LiftVoxel<kChannelsPerThread>(args, item / kThreadsPerVoxel,
                                item % kThreadsPerVoxel * kChannelsPerThread, bev);
}

__global__ void LiftBackwardKernel(LiftArgs args, const float* grad_bev, float* grad_features) {
  const int item = blockIdx.x * kThreadsPerBlock + threadIdx.x;
  if (item >= CountVoxels(args) * kThreadsPerVoxel) return;
  LiftVoxelBackward<kChannelsPerThread>(args, item / kThreadsPerVoxel,
                                        item % kThreadsPerVoxel * kChannelsPerThread, grad_bev,
                                        grad_features);
}

__global__ void __launch_bounds__(kMaxMapCells)
    PeaksKernel(const MapCell* maps, int side, Peak* peaks) {
  __shared__ CellRank ranks[kMaxMapCells];
  const MapCell* map = maps + blockIdx.x * side * side;
  ranks[threadIdx.x] = RankCell(map, side, threadIdx.x);
  __syncthreads();
  WritePeakIfSelected(map, ranks, side, threadIdx.x, peaks + blockIdx.x * kPeaks);
}

__global__ void DeformableKernel(DeformableArgs args, float* out) {
  const int units = args.width / kChannelUnit;
  const int item = blockIdx.x * kThreadsPerBlock + threadIdx.x;
  if (item >= args.queries * args.heads * units) return;
  SampleHead<kChannelUnit>(args, item / units / args.heads, item / units % args.heads,
                           item % units * kChannelUnit, out);
}

__global__ void DeformableBackwardKernel(DeformableArgs args, DeformableGradients gradients) {
  const int item = blockIdx.x * kThreadsPerBlock + threadIdx.x;
  if (item >= args.queries * args.heads) return;
  SampleHeadBackward(args, item / args.heads, item % args.heads, gradients);
}

__global__ void PoolingKernel(ViewPoolingArgs args, float* out) {
  const int units = args.channels / kChannelUnit;
  const int item = blockIdx.x * kThreadsPerBlock + threadIdx.x;
  if (item >= args.voxels * units) return;
  PoolVoxel<kChannelUnit>(args, item / units, item % units * kChannelUnit, out);
}

__global__ void PoolingBackwardKernel(ViewPoolingArgs args, const float* out,
                                      const float* grad_output, float* grad_features) {
  const int item = blockIdx.x * kThreadsPerBlock + threadIdx.x;
  if (item >= args.voxels * args.channels) return;
  // One thread per channel, so that a warp's atomic additions are coalesced.
  PoolVoxelBackward<1>(args, item / args.channels, item % args.channels, out, grad_output,
                       grad_features);
}

}  // namespace

void LaunchCrop(const Crop* crops, int count, Resampling resampling, int width, int height,
                float* out, cudaStream_t stream) {
  const dim3 grid(CountBlocks(width * height), count);
  CropKernel<<<grid, kThreadsPerBlock, 0, stream>>>(crops, resampling, width, height, out);
  CheckLaunch();
}

void LaunchCopyRows(float* const* addresses, int count, int size, bool to_dense, float* dense,
                    cudaStream_t stream) {
  const dim3 grid(CountBlocks(size), count);
  CopyRowsKernel<<<grid, kThreadsPerBlock, 0, stream>>>(addresses, size, to_dense, dense);
  CheckLaunch();
}

void LaunchCopyRaggedRows(const int32_t* source, int row_count, int row_words, int32_t* destination,
                          cudaStream_t stream) {
  CopyRaggedRowsKernel<<<row_count, kThreadsPerBlock, 0, stream>>>(source, row_words, destination);
  CheckLaunch();
}

void LaunchMaskReduction(const MaskReductionArgs& args, int mask_count, cudaStream_t stream) {
  MaskReductionKernel<<<mask_count, kThreadsPerBlock, 0, stream>>>(args);
  CheckLaunch();
}

void LaunchEpilogue(const EpilogueParams& args, cudaStream_t stream) {
  const auto kernel = args.is_bfloat16 ? EpilogueKernel<__nv_bfloat16> : EpilogueKernel<float>;
  kernel<<<CountBlocks(static_cast<int>(args.count / kChannelUnit)), kThreadsPerBlock, 0, stream>>>(
      args);
  CheckLaunch();
}

void LaunchLift(const LiftArgs& args, float* bev, cudaStream_t stream) {
  LiftKernel<<<CountBlocks(CountVoxels(args) * kThreadsPerVoxel), kThreadsPerBlock, 0, stream>>>(
      args, bev);
  CheckLaunch();
}

void LaunchLiftBackward(const LiftArgs& args, const float* grad_bev, float* grad_features,
                        cudaStream_t stream) {
  const int grid = CountBlocks(CountVoxels(args) * kThreadsPerVoxel);
  LiftBackwardKernel<<<grid, kThreadsPerBlock, 0, stream>>>(args, grad_bev, grad_features);
  CheckLaunch();
}

void LaunchPeaks(const MapCell* maps, int count, int side, Peak* peaks, cudaStream_t stream) {
  PeaksKernel<<<count, side * side, 0, stream>>>(maps, side, peaks);
  CheckLaunch();
}

void LaunchDeformable(const DeformableArgs& args, float* out, cudaStream_t stream) {
  const int grid = CountBlocks(args.queries * args.heads * (args.width / kChannelUnit));
  DeformableKernel<<<grid, kThreadsPerBlock, 0, stream>>>(args, out);
  CheckLaunch();
}

void LaunchDeformableBackward(const DeformableArgs& args, const DeformableGradients& gradients,
                              cudaStream_t stream) {
  const int grid = CountBlocks(args.queries * args.heads);
  DeformableBackwardKernel<<<grid, kThreadsPerBlock, 0, stream>>>(args, gradients);
  CheckLaunch();
}

void LaunchViewPooling(const ViewPoolingArgs& args, float* out, cudaStream_t stream) {
  const int grid = CountBlocks(args.voxels * (args.channels / kChannelUnit));
  PoolingKernel<<<grid, kThreadsPerBlock, 0, stream>>>(args, out);
  CheckLaunch();
}

void LaunchViewPoolingBackward(const ViewPoolingArgs& args, const float* out,
                               const float* grad_output, float* grad_features,
                               cudaStream_t stream) {
  const int grid = CountBlocks(args.voxels * args.channels);
  PoolingBackwardKernel<<<grid, kThreadsPerBlock, 0, stream>>>(args, out, grad_output,
                                                               grad_features);
  CheckLaunch();
}

}  // namespace epipole::kernels
