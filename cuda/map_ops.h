// Operations on dense channels-last maps, as functors of cuda/parallel_for.h. Unless stated
// otherwise, an item is kChannelUnit adjacent channels of the output.
#pragma once

#include <cmath>

#include "cuda/scalars.h"

namespace epipole::kernels {

struct MapPosition {
  int sample, row, column, channel;
};

struct MapShape {
  int rows, columns, channels;

  EPIPOLE_HOST_DEVICE MapPosition LocateItem(int item) const {
    const int units = channels / kChannelUnit;
    const int cell = item / units;
    return {cell / columns / rows, cell / columns % rows, cell % columns,
            item % units * kChannelUnit};
  }
  EPIPOLE_HOST_DEVICE int64_t GetOffset(const MapPosition& position) const {
    const int64_t row = int64_t{position.sample} * rows + position.row;
    return (row * columns + position.column) * channels + position.channel;
  }
};

// Moves each 2 x 2 block of an RGB image to the channels of one cell, in the order row, column,
// colour. The fourth colour, and pixels outside the image, are zero.
template <typename Scalar>
struct SpaceToDepthOp {
  static constexpr int kChannels = 16;

  EPIPOLE_HOST_DEVICE void operator()(int item) const {
    const auto [sample, block_row, block_column, channel] = out_shape.LocateItem(item);
    const int row = 2 * block_row + channel / kChannelUnit;
    float values[kChannelUnit] = {};
    for (int i = 0; i < 2; ++i) {
      const int column = 2 * block_column + i;
      if (row >= image_shape.rows || column >= image_shape.columns) continue;
      const Scalar* pixel = images + image_shape.GetOffset({sample, row, column, 0});
      for (int colour = 0; colour < 3; ++colour) values[4 * i + colour] = pixel[colour];
    }
    StoreScalars<kChannelUnit>(values, out + int64_t{item} * kChannelUnit);
  }

  MapShape image_shape, out_shape;
  const Scalar* images;
  Scalar* out;
};

// Bias, ReLU, and 3 x 3 max pooling with stride 2 and padding 1. Ignores the last row and column of
// `maps`, which a convolution with an even kernel adds.
template <typename Scalar>
struct BiasReluPoolOp {
  EPIPOLE_HOST_DEVICE void operator()(int item) const {
    const auto [sample, out_row, out_column, channel] = out_shape.LocateItem(item);
    const auto biases = LoadScalars<kChannelUnit>(bias + channel);
    float maxima[kChannelUnit] = {};
    for (int tap = 0; tap < 9; ++tap) {
      const int row = Clamp(2 * out_row + tap / 3 - 1, 0, map_shape.rows - 2);
      const int column = Clamp(2 * out_column + tap % 3 - 1, 0, map_shape.columns - 2);
      const auto cell =
          LoadScalars<kChannelUnit>(maps + map_shape.GetOffset({sample, row, column, channel}));
      for (int c = 0; c < kChannelUnit; ++c) maxima[c] = fmaxf(maxima[c], cell[c] + biases[c]);
    }
    StoreScalars<kChannelUnit>(maxima, out + int64_t{item} * kChannelUnit);
  }

  MapShape map_shape, out_shape;
  const Scalar* maps;
  const Scalar* bias;
  Scalar* out;
};

// Adds `coarse`, upsampled bilinearly to twice its size, to `fine`.
template <typename Scalar>
struct AddUpsampledOp {
  EPIPOLE_HOST_DEVICE float ToCoarsePosition(int index, int coarse_length) const {
    if (!align_corners) return fmaxf(0.5F * static_cast<float>(index) - 0.25F, 0);
    return static_cast<float>(index * (coarse_length - 1)) /
           static_cast<float>(2 * coarse_length - 1);
  }

  EPIPOLE_HOST_DEVICE void operator()(int item) const {
    const auto [rows, columns, channels] = coarse_shape;
    const MapPosition position = MapShape{2 * rows, 2 * columns, channels}.LocateItem(item);
    const float y = ToCoarsePosition(position.row, rows);
    const float x = ToCoarsePosition(position.column, columns);
    const auto addend = LoadScalars<kChannelUnit>(fine + int64_t{item} * kChannelUnit);
    float sums[kChannelUnit];
    for (int c = 0; c < kChannelUnit; ++c) sums[c] = addend[c];
    for (int tap = 0; tap < 4; ++tap) {
      const int row = static_cast<int>(y) + tap / 2;
      const int column = static_cast<int>(x) + tap % 2;
      const float weight =
          (1 - fabsf(y - static_cast<float>(row))) * (1 - fabsf(x - static_cast<float>(column)));
      const auto cell = LoadScalars<kChannelUnit>(
          coarse + coarse_shape.GetOffset({position.sample, Clamp(row, 0, rows - 1),
                                           Clamp(column, 0, columns - 1), position.channel}));
      for (int c = 0; c < kChannelUnit; ++c) sums[c] += weight * cell[c];
    }
    StoreScalars<kChannelUnit>(sums, out + int64_t{item} * kChannelUnit);
  }

  MapShape coarse_shape;
  bool align_corners;
  const Scalar* coarse;
  const Scalar* fine;
  Scalar* out;
};

// Sums each channel's values and their squares over every `parts`-th cell of a sample. `out` is
// samples x parts x 2 x channels, and an item writes both sums of its channels.
template <typename Scalar>
struct ChannelSumsOp {
  EPIPOLE_HOST_DEVICE void operator()(int item) const {
    const auto [sample, part, unused, channel] = MapShape{parts, 1, channels}.LocateItem(item);
    float sums[kChannelUnit] = {};
    float squares[kChannelUnit] = {};
    for (int cell = part; cell < cells; cell += parts) {
      const auto values = LoadScalars<kChannelUnit>(
          maps + MapShape{cells, 1, channels}.GetOffset({sample, cell, 0, channel}));
      for (int c = 0; c < kChannelUnit; ++c) {
        sums[c] += values[c];
        squares[c] += values[c] * values[c];
      }
    }
    float* destination = out + MapShape{parts, 2, channels}.GetOffset({sample, part, 0, channel});
    StoreScalars<kChannelUnit>(sums, destination);
    StoreScalars<kChannelUnit>(squares, destination + channels);
  }

  int cells, channels, parts;
  const Scalar* maps;
  float* out;
};

// Converts the totals of ChannelSumsOp to the scale and shift that normalise each group of adjacent
// channels. `sums` and `out` are samples x 2 x channels, and an item is one channel of one sample.
template <typename Scalar>
struct NormCoefficientsOp {
  static constexpr float kEpsilon = 1e-5F;

  EPIPOLE_HOST_DEVICE void operator()(int item) const {
    const int channel = item % channels;
    const int start = 2 * (item - channel);
    const float count = static_cast<float>(cells) * static_cast<float>(group_size);
    float mean = 0;
    float mean_square = 0;
    for (int i = 0; i < group_size; ++i) {
      const float* sum = sums + start + channel - channel % group_size + i;
      mean += sum[0] / count;
      mean_square += sum[channels] / count;
    }
    float scale = 1 / sqrtf(fmaxf(mean_square - mean * mean, 0) + kEpsilon);
    if (weight != nullptr) scale *= weight[channel];
    out[start + channel] = scale;
    out[start + channels + channel] = (bias != nullptr ? float{bias[channel]} : 0) - mean * scale;
  }

  int cells, channels, group_size;
  const float* sums;
  const Scalar* weight;  // May be null, as may `bias`.
  const Scalar* bias;
  float* out;
};

// Applies the `coefficients` of NormCoefficientsOp, and then ReLU if `relu`.
template <typename Scalar>
struct ScaleAndShiftOp {
  EPIPOLE_HOST_DEVICE void operator()(int item) const {
    const MapPosition position = MapShape{cells, 1, channels}.LocateItem(item);
    const float* first = coefficients + 2 * position.sample * channels + position.channel;
    const auto scales = LoadScalars<kChannelUnit>(first);
    const auto shifts = LoadScalars<kChannelUnit>(first + channels);
    const auto values = LoadScalars<kChannelUnit>(maps + int64_t{item} * kChannelUnit);
    float results[kChannelUnit];
    for (int c = 0; c < kChannelUnit; ++c) {
      const float result = values[c] * scales[c] + shifts[c];
      results[c] = relu && result < 0 ? 0 : result;
    }
    StoreScalars<kChannelUnit>(results, out + int64_t{item} * kChannelUnit);
  }

  int cells, channels;
  bool relu;
  const Scalar* maps;
  const float* coefficients;
  Scalar* out;
};

}  // namespace epipole::kernels
