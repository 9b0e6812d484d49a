// The arithmetic of cuda/sampling.h, as loops on the calling thread.
#pragma once

#include "cuda/sampling.h"

namespace epipole::nn {

void RunDeformable(const kernels::DeformableArgs& args, float* out);
void RunDeformableBackward(const kernels::DeformableArgs& args,
                           const kernels::DeformableGradients& gradients);

void RunViewPooling(const kernels::ViewPoolingArgs& args, float* out);
void RunViewPoolingBackward(const kernels::ViewPoolingArgs& args, const float* out,
                            const float* grad_output, float* grad_features);

}  // namespace epipole::nn
