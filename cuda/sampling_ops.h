// The sampling of cuda/sampling.h for inference, as functors of cuda/parallel_for.h. They read and
// write the network's element type, and include the activation of the sampling weights. An item is
// kChannelUnit adjacent channels of the output.
#pragma once

#include "cuda/map_ops.h"
#include "cuda/sampling.h"

namespace epipole::kernels {

// Deformable attention whose heads have kChannelUnit channels. The tensors are shaped as in
// DeformableArgs, and the weights are the softmax of a head's `logits`.
template <typename Scalar>
struct DeformableAttentionOp {
  static constexpr int kPoints = 4;  // For each head, in each of kMaxLevels levels.

  EPIPOLE_HOST_DEVICE void operator()(int item) const {
    const int64_t first_point = int64_t{item} * kMaxLevels * kPoints;
    float weights[kMaxLevels][kPoints];
    float max_logit = -INFINITY;
    for (int level = 0; level < kMaxLevels; ++level) {
      const auto level_logits = LoadScalars<kPoints>(logits + first_point + level * kPoints);
      for (int i = 0; i < kPoints; ++i) {
        weights[level][i] = level_logits[i];
        max_logit = fmaxf(max_logit, level_logits[i]);
      }
    }
    const int channels = heads * kChannelUnit;
    const float* reference = references + 2 * (item / heads);
    const Scalar* map = values + item % heads * kChannelUnit;
    float sums[kChannelUnit] = {};
    float total_weight = 0;
    EPIPOLE_UNROLL
    for (int level = 0; level < kMaxLevels; ++level) {
      const int rows = pyramid.rows[level];
      const int columns = pyramid.columns[level];
      const float x = reference[0] * static_cast<float>(columns);
      const float y = reference[1] * static_cast<float>(rows);
      const auto offset = LoadScalars<2 * kPoints>(offsets + 2 * (first_point + level * kPoints));
      EPIPOLE_UNROLL
      for (int i = 0; i < kPoints; ++i) {
        const float weight = expf(weights[level][i] - max_logit);
        total_weight += weight;
        AddSample<kChannelUnit>(
            map, channels,
            ComputeFootprint(x + offset[2 * i], y + offset[2 * i + 1], rows, columns), weight,
            sums);
      }
      map += int64_t{rows} * columns * channels;
    }
    for (float& sum : sums) sum /= total_weight;
    StoreScalars<kChannelUnit>(sums, out + int64_t{item} * kChannelUnit);
  }

  Pyramid pyramid;
  int heads;
  const Scalar* values;
  const float* references;
  const Scalar* offsets;
  const Scalar* logits;
  Scalar* out;
};

// The taps of a modulated deformable convolution, for consecutive cells of `map` from `first_cell`.
// `out` is cells x kTaps x channels.
template <typename Scalar>
struct DeformableTapsOp {
  static constexpr int kTaps = 9;

  EPIPOLE_HOST_DEVICE void operator()(int item) const {
    const auto [rows, columns, channels] = map_shape;
    const auto [index, tap, unused, channel] = MapShape{kTaps, 1, channels}.LocateItem(item);
    const int row = (first_cell + index) / columns;
    const int column = (first_cell + index) % columns;
    const Scalar* cell_parameters = parameters + int64_t{index} * parameter_count;
    const float x = static_cast<float>(column) + 0.5F + cell_parameters[2 * tap];
    const float y = static_cast<float>(row) + 0.5F + cell_parameters[2 * tap + 1];
    const float modulation = 1 / (1 + expf(-cell_parameters[2 * kTaps + tap]));
    float sums[kChannelUnit] = {};
    AddSample<kChannelUnit>(map + channel, channels, ComputeFootprint(x, y, rows, columns),
                            modulation, sums);
    StoreScalars<kChannelUnit>(sums, out + int64_t{item} * kChannelUnit);
  }

  MapShape map_shape;
  int first_cell;
  int parameter_count;  // For each cell.
  const Scalar* map;
  const Scalar* parameters;  // Each tap's x and y offsets, and then their modulations' logits.
  Scalar* out;
};

// An item writes both the means and the variances of its channels.
template <typename Scalar>
struct ViewPoolingOp {
  EPIPOLE_HOST_DEVICE void operator()(int item) const {
    const int units = args.channels / kChannelUnit;
    PoolVoxel<kChannelUnit>(args, features, item / units, item % units * kChannelUnit, out);
  }

  ViewPoolingArgs args;
  const Scalar* features;  // Replaces args.features.
  Scalar* out;
};

}  // namespace epipole::kernels
