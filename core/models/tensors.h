// Conversions between the models' plain values and tensors, and operations on image tensors.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>

#include <span>
#include <vector>

#include "core/models/people_model.h"
#include "cuda/crop.h"

namespace epipole::models {

template <typename Values>
at::Tensor WrapAsTensor(const Values& values, at::IntArrayRef shape) {
  using Value = Values::value_type;
  return at::from_blob(const_cast<Value*>(values.data()), {std::ssize(values)},
                       c10::CppTypeToScalarType<Value>::value)
      .view(shape);
}

inline std::vector<float> ToVector(const at::Tensor& tensor) {
  const at::Tensor dense = tensor.contiguous();
  return {dense.const_data_ptr<float>(), dense.const_data_ptr<float>() + dense.numel()};
}

// The middle pixel of each cell of a batch of crops.
inline at::Tensor SampleCellCentres(const at::Tensor& crops, int64_t cell) {
  return crops.slice(1, cell / 2, std::nullopt, cell).slice(2, cell / 2, std::nullopt, cell);
}

// Undoes the normalisation of pixels.
inline std::vector<float> ToColours(const at::Tensor& pixels) {
  std::vector<float> colours = ToVector(pixels);
  for (int i = 0; i < std::ssize(colours); ++i) {
    const float intensity =
        colours[i] * kernels::GetChannelSigma(i % 3) + kernels::GetChannelMean(i % 3);
    colours[i] = 255 * kernels::Clamp(intensity, 0.0F, 1.0F);
  }
  return colours;
}

// Returns crops x 2 in float32: the width and height of each crop in its source image.
at::Tensor ListSourceSizes(std::span<const kernels::Crop> crops);

// Reads one box's bytes from the result of nn::ComputeStripeColours.
ColourDescriptor ReadColourDescriptor(const at::Tensor& stripe_colours, int64_t image, int64_t box);

// Returns (rows x columns) x channels: the sine encoding of a cell's row, then of its column. Cell
// 0 is at `first_position`, and a full side is 2 pi.
at::Tensor ComputeSinePositions(int64_t rows, int64_t columns, int64_t channels,
                                double first_position, const at::TensorOptions& options);

}  // namespace epipole::models
