#pragma once

#include "core/nn/layers/batch_norm.h"
#include "core/nn/layers/layers.h"

namespace epipole::nn {

// ResNet's stem for inference with unpacked weights: a 7 x 7 convolution with stride 2, ReLU, and
// 3 x 3 max pooling with stride 2. Three input channels do not suit tensor cores, so it computes
// the equivalent 4 x 4 convolution of the image's 2 x 2 blocks, which have 16 channels.
class FusedStem {
 public:
  FusedStem(const Filter& filter, const ExecutionOptions& execution);
  at::Tensor operator()(const at::Tensor& images) const;

 private:
  Convolution convolution_;
  at::Tensor bias_;
};

}  // namespace epipole::nn
