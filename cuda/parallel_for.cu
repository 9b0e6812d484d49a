#include <stdexcept>

#include "cuda/map_ops.h"
#include "cuda/parallel_for.h"
#include "cuda/person_colours.h"
#include "cuda/sampling_ops.h"

namespace epipole::kernels {
namespace {

constexpr int kItemsPerBlock = 128;

template <typename Op>
__global__ void ParallelForKernel(int item_count, const Op op) {
  const unsigned item = blockIdx.x * kItemsPerBlock + threadIdx.x;
  if (item < static_cast<unsigned>(item_count)) op(static_cast<int>(item));
}

}  // namespace

template <typename Op>
void LaunchParallelFor(int item_count, const Op& op, cudaStream_t stream) {
  ParallelForKernel<<<item_count / kItemsPerBlock + 1, kItemsPerBlock, 0, stream>>>(item_count, op);
  const cudaError_t error = cudaGetLastError();
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

#define INSTANTIATE(Op) template void LaunchParallelFor(int, const Op&, cudaStream_t)
#define INSTANTIATE_FOR_SCALARS(Op) \
  INSTANTIATE(Op<float>);           \
  INSTANTIATE(Op<Bfloat16>)

INSTANTIATE_FOR_SCALARS(SpaceToDepthOp);
INSTANTIATE_FOR_SCALARS(BiasReluPoolOp);
INSTANTIATE_FOR_SCALARS(AddUpsampledOp);
INSTANTIATE_FOR_SCALARS(ChannelSumsOp);
INSTANTIATE_FOR_SCALARS(NormCoefficientsOp);
INSTANTIATE_FOR_SCALARS(ScaleAndShiftOp);
INSTANTIATE_FOR_SCALARS(DeformableAttentionOp);
INSTANTIATE_FOR_SCALARS(DeformableTapsOp);
INSTANTIATE_FOR_SCALARS(ViewPoolingOp);
INSTANTIATE(StripeColoursOp);
INSTANTIATE(PersonBoxesOp);

}  // namespace epipole::kernels
