#include "core/nn/cpu/sampling_loops.h"

#include "core/nn/cpu/vectorised.h"

namespace epipole::nn {
namespace {

constexpr int kNarrowChannelCount = kernels::kChannelUnit;
constexpr int kWideChannelCount = 64;  // Shares a footprint between more channels.

}  // namespace

EPIPOLE_VECTORISED void RunDeformable(const kernels::DeformableArgs& input_args, float* out) {
  const kernels::DeformableArgs args = input_args;  // A copy cannot alias the output.
  const bool wide = args.width % kWideChannelCount == 0;
  for (int query = 0; query < args.queries; ++query) {
    for (int head = 0; head < args.heads; ++head) {
      for (int c = 0; c < args.width; c += wide ? kWideChannelCount : kNarrowChannelCount) {
        wide ? kernels::SampleHead<kWideChannelCount>(args, query, head, c, out)
             : kernels::SampleHead<kNarrowChannelCount>(args, query, head, c, out);
      }
    }
  }
}

EPIPOLE_VECTORISED void RunDeformableBackward(const kernels::DeformableArgs& args,
                                              const kernels::DeformableGradients& gradients) {
  for (int query = 0; query < args.queries; ++query) {
    for (int head = 0; head < args.heads; ++head) SampleHeadBackward(args, query, head, gradients);
  }
}

EPIPOLE_VECTORISED void RunViewPooling(const kernels::ViewPoolingArgs& args, float* out) {
  const bool wide = args.channels % kWideChannelCount == 0;
  for (int voxel = 0; voxel < args.voxels; ++voxel) {
    for (int c = 0; c < args.channels; c += wide ? kWideChannelCount : kNarrowChannelCount) {
      wide ? kernels::PoolVoxel<kWideChannelCount>(args, voxel, c, out)
           : kernels::PoolVoxel<kNarrowChannelCount>(args, voxel, c, out);
    }
  }
}

EPIPOLE_VECTORISED void RunViewPoolingBackward(const kernels::ViewPoolingArgs& args,
                                               const float* out, const float* grad_output,
                                               float* grad_features) {
  for (int voxel = 0; voxel < args.voxels; ++voxel) {
    for (int c = 0; c < args.channels; c += kNarrowChannelCount) {
      kernels::PoolVoxelBackward<kNarrowChannelCount>(args, voxel, c, out, grad_output,
                                                      grad_features);
    }
  }
}

}  // namespace epipole::nn
