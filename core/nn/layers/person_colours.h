// The functors of cuda/person_colours.h on tensors, on either device. Boxes are images x boxes x 4,
// and sizes are images x 2, both in float32.
#pragma once

#include <ATen/core/Tensor.h>

namespace epipole::nn {

// Returns images x boxes x (3 x stripes) bytes. `images` come from CropAndNormalise, and
// `source_sizes` holds the width and height of their crops.
at::Tensor ComputeStripeColours(const at::Tensor& images, const at::Tensor& source_sizes,
                                const at::Tensor& boxes);

struct BevLayout {
  int rows, columns;
  double cell_m;
};
// Returns each view's boxes of people at `points`, which are count x 2 fractions of the map.
// `cameras` holds kernels::VoxelCamera structs, from AsBytes.
at::Tensor ProjectPersonBoxes(const at::Tensor& points, const BevLayout& layout,
                              const at::Tensor& cameras, const at::Tensor& image_sizes);

}  // namespace epipole::nn
