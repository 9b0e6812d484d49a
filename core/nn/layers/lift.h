#pragma once

#include <ATen/core/Tensor.h>

#include "core/nn/runtime/device.h"
#include "cuda/lift.h"

namespace epipole::nn {

// The differentiable lifting of cuda/lift.h, on either device. `cameras` is AsBytes of one
// VoxelCamera per view of `features`. Returns 1 x side x side x (channels x layers), in float32.
at::Tensor LiftFeatures(const at::Tensor& cameras, const at::Tensor& features, Device& device,
                        int64_t grid_side = kernels::kGridSide);

}  // namespace epipole::nn
