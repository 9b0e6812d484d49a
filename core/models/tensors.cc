#include "core/models/tensors.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "cuda/person_colours.h"

namespace epipole::models {

at::Tensor ListSourceSizes(std::span<const kernels::Crop> crops) {
  at::Tensor sizes = at::empty({std::ssize(crops), 2}, at::kFloat);
  float* size = sizes.data_ptr<float>();
  for (const kernels::Crop& crop : crops) {
    *size++ = static_cast<float>(crop.x.length);
    *size++ = static_cast<float>(crop.y.length);
  }
  return sizes;
}

ColourDescriptor ReadColourDescriptor(const at::Tensor& stripe_colours, int64_t image,
                                      int64_t box) {
  static_assert(ColourDescriptor::kStripes == kernels::StripeColoursOp::kStripes);
  const auto bytes = stripe_colours.accessor<uint8_t, 3>();
  ColourDescriptor descriptor;
  std::copy_n(bytes[image][box].data(), descriptor.colours.size(), descriptor.colours.begin());
  return descriptor;
}

at::Tensor ComputeSinePositions(int64_t rows, int64_t columns, int64_t channels,
                                double first_position, const at::TensorOptions& options) {
  constexpr double kTemperature = 10'000;
  const at::TensorOptions float_options = options.dtype(at::kFloat);
  const auto pairs = static_cast<double>(channels) / 4;
  const at::Tensor frequencies =
      at::arange(channels / 4, float_options).mul(-std::log(kTemperature) / pairs).exp();
  const auto encode_axis = [&](int64_t cells) {
    const double radians_per_cell = 2 * std::numbers::pi / static_cast<double>(cells);
    const at::Tensor angles = at::arange(cells, float_options)
                                  .add(first_position)
                                  .mul(radians_per_cell)
                                  .outer(frequencies);
    return at::stack({angles.sin(), angles.cos()}, 2).flatten(1);
  };
  return at::cat({encode_axis(rows).unsqueeze(1).expand({-1, columns, -1}),
                  encode_axis(columns).unsqueeze(0).expand({rows, -1, -1})},
                 2)
      .flatten(0, 1)
      .to(options);
}

}  // namespace epipole::models
