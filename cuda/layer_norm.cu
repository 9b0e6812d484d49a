#include <stdexcept>

#include "cuda/layer_norm.h"

namespace epipole::kernels {
namespace {

constexpr int kWarpLanes = 32;
constexpr int kNormBlockThreads = 128;
constexpr int kMaxUnitsPerLane = kMaxLayerNormWidth / (kWarpLanes * kChannelUnit);

// Every lane of the warp must call this.
__device__ float SumOverLanes(float value, int lanes) {
  for (int mask = lanes / 2; mask > 0; mask /= 2) value += __shfl_xor_sync(~0U, value, mask);
  return value;
}

// Each row belongs to `lanes` adjacent threads, a power of two, and stays in their registers.
template <typename Scalar, int kUnitsPerLane>
__global__ void LayerNormKernel(const LayerNormArgs<Scalar> args, int lanes) {
  const int64_t row = int64_t{blockIdx.x} * (kNormBlockThreads / lanes) + threadIdx.x / lanes;
  const int width = row < args.rows ? args.width : 0;  // Excess threads only shuffle.
  const int first_channel = threadIdx.x % lanes * kChannelUnit;
  const int channel_stride = lanes * kChannelUnit;

  float values[kUnitsPerLane][kChannelUnit] = {};
  float sum = 0;
#pragma unroll
  for (int unit = 0; unit < kUnitsPerLane; ++unit) {
    const int channel = first_channel + unit * channel_stride;
    if (channel >= width) continue;
    const auto x = LoadScalars<kChannelUnit>(args.x + row * width + channel);
    for (int c = 0; c < kChannelUnit; ++c) sum += values[unit][c] = x[c];
  }
  const float mean = SumOverLanes(sum, lanes) / args.width;

  float squares = 0;
#pragma unroll
  for (int unit = 0; unit < kUnitsPerLane; ++unit) {
    if (first_channel + unit * channel_stride >= width) continue;
    for (float& value : values[unit]) {
      value -= mean;
      squares += value * value;
    }
  }
  const float scale = rsqrtf(SumOverLanes(squares, lanes) / args.width + args.epsilon);

#pragma unroll
  for (int unit = 0; unit < kUnitsPerLane; ++unit) {
    const int channel = first_channel + unit * channel_stride;
    if (channel >= width) continue;
    const auto weight = LoadScalars<kChannelUnit>(args.weight + channel);
    const auto bias = LoadScalars<kChannelUnit>(args.bias + channel);
    for (int c = 0; c < kChannelUnit; ++c) {
      values[unit][c] = values[unit][c] * scale * weight[c] + bias[c];
    }
    StoreScalars<kChannelUnit>(values[unit], args.out + row * width + channel);
  }
}

}  // namespace

template <typename Scalar>
void LaunchLayerNorm(const LayerNormArgs<Scalar>& args, cudaStream_t stream) {
  int lanes = 1;
  while (lanes < kWarpLanes && lanes * kChannelUnit < args.width) lanes *= 2;
  const auto kernel = lanes * kChannelUnit >= args.width
                          ? LayerNormKernel<Scalar, 1>
                          : LayerNormKernel<Scalar, kMaxUnitsPerLane>;
  const auto blocks = static_cast<unsigned>(args.rows * lanes / kNormBlockThreads + 1);
  kernel<<<blocks, kNormBlockThreads, 0, stream>>>(args, lanes);
  const cudaError_t error = cudaGetLastError();
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

template void LaunchLayerNorm(const LayerNormArgs<float>&, cudaStream_t);
template void LaunchLayerNorm(const LayerNormArgs<Bfloat16>&, cudaStream_t);

}  // namespace epipole::kernels
