// The kernels. Pointers are to the GPU's memory. Each call only enqueues, so it may be captured in
// a graph, and throws if that fails.
#pragma once

#include <cuda_runtime_api.h>

#include "cuda/crop.h"
#include "cuda/lift.h"
#include "cuda/mask_reduction.h"
#include "cuda/peaks.h"
#include "cuda/sampling.h"

namespace epipole::kernels {

// `out` is count x height x width x RGB.
void LaunchCrop(const Crop* crops, int count, Resampling resampling, int width, int height,
                float* out, cudaStream_t stream);

// Copies `count` rows of `size` floats between `dense` and `addresses`. Skips null addresses.
void LaunchCopyRows(float* const* addresses, int count, int size, bool to_dense, float* dense,
                    cudaStream_t stream);
// Copies as many words of each row as its first word states. `destination` may be pinned host
// memory.
void LaunchCopyRaggedRows(const int32_t* source, int row_count, int row_words, int32_t* destination,
                          cudaStream_t stream);

void LaunchMaskReduction(const MaskReductionArgs& args, int mask_count, cudaStream_t stream);

struct EpilogueParams {
  void* maps;
  const void* bias;
  const void* residual;  // May be null.
  int64_t count;
  int channels;      // A multiple of kChannelUnit.
  bool is_bfloat16;  // Otherwise float32.
  bool relu;
};
void LaunchEpilogue(const EpilogueParams& args, cudaStream_t stream);

void LaunchLift(const LiftArgs& args, float* bev, cudaStream_t stream);
void LaunchLiftBackward(const LiftArgs& args, const float* grad_bev, float* grad_features,
                        cudaStream_t stream);

// `peaks` is count x kPeaks, and must hold zeros.
void LaunchPeaks(const MapCell* maps, int count, int side, Peak* peaks, cudaStream_t stream);

void LaunchDeformable(const DeformableArgs& args, float* out, cudaStream_t stream);
void LaunchDeformableBackward(const DeformableArgs& args, const DeformableGradients& gradients,
                              cudaStream_t stream);

void LaunchViewPooling(const ViewPoolingArgs& args, float* out, cudaStream_t stream);
void LaunchViewPoolingBackward(const ViewPoolingArgs& args, const float* out,
                               const float* grad_output, float* grad_features, cudaStream_t stream);

}  // namespace epipole::kernels
