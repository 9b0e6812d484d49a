#pragma once

#include <ATen/core/Tensor.h>

namespace epipole::nn {

// Differentiable at::linear for float32, on the calling thread. It uses oneDNN, because LibTorch's
// BLAS uses wide vectors only on Intel CPUs.
at::Tensor ApplyLinearWithAutograd(const at::Tensor& x, const at::Tensor& weight,
                                   const at::Tensor& bias);

}  // namespace epipole::nn
