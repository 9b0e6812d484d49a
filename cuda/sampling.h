// Fused bilinear sampling of channels-last maps, with its gradients: deformable attention, and the
// pooling of views in voxels. Outside a map there are zeros.
#pragma once

#include <cmath>
#include <cstdint>

#include "cuda/scalars.h"

namespace epipole::kernels {

inline constexpr int kMaxLevels = 3;

// The four cells around a point. A cell outside the map has weight 0 and a neighbour's index.
struct Footprint {
  int cell[4];
  float column_weights[2];  // The weights of the left and the right column.
  float row_weights[2];
  float column_derivatives[2];  // Their derivatives.
  float row_derivatives[2];

  EPIPOLE_HOST_DEVICE float GetWeight(int tap) const {
    return column_weights[tap % 2] * row_weights[tap / 2];
  }
};

// `x` and `y` are in cells, with (0, 0) at the map's corner. They may be out of range or not
// finite.
EPIPOLE_HOST_DEVICE Footprint ComputeFootprint(float x, float y, int rows, int columns) {
  Footprint footprint;
  int index[2][2];
  const auto compute_axis = [](float position, int length, int* cells, float* weights,
                               float* derivatives) {
    const auto end = static_cast<float>(length + 1);
    const float clamped = position > -1 ? (position < end ? position : end) : -1;
    const float floor_position = floorf(clamped - 0.5F);
    const float fraction = clamped - 0.5F - floor_position;
    for (int i = 0; i < 2; ++i) {
      const int cell = static_cast<int>(floor_position) + i;
      cells[i] = Clamp(cell, 0, length - 1);
      const float inside = cells[i] == cell ? 1 : 0;
      weights[i] = inside * (i == 0 ? 1 - fraction : fraction);
      derivatives[i] = i == 0 ? -inside : inside;
    }
  };
  compute_axis(x, columns, index[0], footprint.column_weights, footprint.column_derivatives);
  compute_axis(y, rows, index[1], footprint.row_weights, footprint.row_derivatives);
  for (int tap = 0; tap < 4; ++tap)
    footprint.cell[tap] = index[1][tap / 2] * columns + index[0][tap % 2];
  return footprint;
}

template <int kChannels, typename Scalar>
EPIPOLE_HOST_DEVICE void AddSample(const Scalar* map, int64_t channels, const Footprint& footprint,
                                   float factor, float* sums) {
  for (int tap = 0; tap < 4; ++tap) {
    const float weight = factor * footprint.GetWeight(tap);
    const auto cell = LoadScalars<kChannels>(map + footprint.cell[tap] * channels);
    for (int c = 0; c < kChannels; ++c) sums[c] += weight * cell[c];
  }
}

// Maps of one area at several resolutions, whose cells follow each other as tokens.
struct Pyramid {
  int levels = 0;
  int rows[kMaxLevels] = {};
  int columns[kMaxLevels] = {};
};

struct DeformableArgs {
  Pyramid pyramid;
  int queries = 0;
  int heads = 0;
  int points = 0;                 // For each head and level.
  int width = 0;                  // Channels per head.
  int channels = 0;               // heads x width, or width if all heads read the same channels.
  const float* values = nullptr;  // Tokens x channels.
  const float* references = nullptr;  // Queries x 2: x and y, normalised to [0, 1].
  const float* offsets = nullptr;  // Queries x heads x levels x points x 2, in each level's cells.
  const float* weights = nullptr;  // Queries x heads x levels x points.
};

// Calls visit(weight index, index of the level's first value, footprint) for each sampling point of
// one head of one query.
template <typename Visit>
EPIPOLE_HOST_DEVICE void ForEachPoint(const DeformableArgs& args, int64_t query, int head,
                                      Visit visit) {
  const float* reference = args.references + 2 * query;
  int64_t point = (query * args.heads + head) * args.pyramid.levels * args.points;
  int64_t start = args.channels == args.width ? 0 : head * args.width;
  for (int level = 0; level < args.pyramid.levels; ++level) {
    const int rows = args.pyramid.rows[level];
    const int columns = args.pyramid.columns[level];
    const float x = reference[0] * static_cast<float>(columns);
    const float y = reference[1] * static_cast<float>(rows);
    for (const int64_t end = point + args.points; point < end; ++point) {
      const float* offset = args.offsets + 2 * point;
      visit(point, start, ComputeFootprint(x + offset[0], y + offset[1], rows, columns));
    }
    start += int64_t{rows} * columns * args.channels;
  }
}

// `out` is queries x heads x width.
template <int kChannels>
EPIPOLE_HOST_DEVICE void SampleHead(const DeformableArgs& args, int64_t query, int head,
                                    int first_channel, float* out) {
  float sums[kChannels] = {};
  ForEachPoint(args, query, head, [&](int64_t point, int64_t start, const Footprint& footprint) {
    AddSample<kChannels>(args.values + start + first_channel, args.channels, footprint,
                         args.weights[point], sums);
  });
  StoreScalars<kChannels>(sums, out + (query * args.heads + head) * args.width + first_channel);
}

// Each gradient has the shape of its tensor. `values` must be zero-initialised.
struct DeformableGradients {
  const float* out;
  float* values;
  float* offsets;
  float* weights;
};

EPIPOLE_HOST_DEVICE void SampleHeadBackward(const DeformableArgs& args, int64_t query, int head,
                                            const DeformableGradients& gradients) {
  const float* grad_output = gradients.out + (query * args.heads + head) * args.width;
  ForEachPoint(args, query, head, [&](int64_t point, int64_t start, const Footprint& footprint) {
    const float weight = args.weights[point];
    float grad_weight = 0;
    float grad_x = 0;
    float grad_y = 0;
    for (int tap = 0; tap < 4; ++tap) {
      const int64_t cell = start + int64_t{footprint.cell[tap]} * args.channels;
      const float tap_weight = weight * footprint.GetWeight(tap);
      float product = 0;
      for (int c = 0; c < args.width; ++c) product += grad_output[c] * args.values[cell + c];
      for (int c = 0; c < args.width; ++c)
        Accumulate(gradients.values + cell + c, tap_weight * grad_output[c]);
      grad_weight += product * footprint.GetWeight(tap);
      grad_x += product * footprint.column_derivatives[tap % 2] * footprint.row_weights[tap / 2];
      grad_y += product * footprint.column_weights[tap % 2] * footprint.row_derivatives[tap / 2];
    }
    gradients.weights[point] = grad_weight;
    gradients.offsets[2 * point] = weight * grad_x;
    gradients.offsets[2 * point + 1] = weight * grad_y;
  });
}

// Each voxel gets the mean and the variance of the views that see it, whatever their number and
// order.
struct ViewPoolingArgs {
  int views = 0;
  int voxels = 0;
  int rows = 0;
  int columns = 0;
  int channels = 0;
  const float* features = nullptr;  // Views x rows x columns x channels.
  // Voxels x views x 2: x and y normalised to [0, 1], or negative if the voxel is not visible.
  const float* coordinates = nullptr;
  // If not null, replaces `coordinates` with one array of x and y for each view, in which this
  // operation's voxels start at `first_voxel`.
  const float* const* coordinates_by_view = nullptr;
  int64_t first_voxel = 0;
};

// Calls visit(index of the view's first feature, footprint) for each view that sees `voxel`, and
// returns their count.
template <typename Visit>
EPIPOLE_HOST_DEVICE float ForEachView(const ViewPoolingArgs& args, int64_t voxel, Visit visit) {
  float count = 0;
  for (int64_t view = 0; view < args.views; ++view) {
    const float* position = args.coordinates_by_view != nullptr
                                ? args.coordinates_by_view[view] + 2 * (args.first_voxel + voxel)
                                : args.coordinates + 2 * (voxel * args.views + view);
    if (position[0] < 0) continue;
    visit(view * args.rows * args.columns * args.channels,
          ComputeFootprint(position[0] * static_cast<float>(args.columns),
                           position[1] * static_cast<float>(args.rows), args.rows, args.columns));
    ++count;
  }
  return count;
}

// `features` replaces args.features, and `out` is voxels x 2 x channels.
template <int kChannels, typename Scalar>
EPIPOLE_HOST_DEVICE void PoolVoxel(const ViewPoolingArgs& args, const Scalar* features,
                                   int64_t voxel, int first_channel, Scalar* out) {
  float sums[kChannels] = {};
  float squares[kChannels] = {};
  const float count = ForEachView(args, voxel, [&](int64_t start, const Footprint& footprint) {
    float sample[kChannels] = {};
    AddSample<kChannels>(features + start + first_channel, args.channels, footprint, 1, sample);
    for (int c = 0; c < kChannels; ++c) {
      sums[c] += sample[c];
      squares[c] += sample[c] * sample[c];
    }
  });
  const float inverse_count = count > 0 ? 1 / count : 0;
  float means[kChannels];
  float variances[kChannels];
  for (int c = 0; c < kChannels; ++c) means[c] = sums[c] * inverse_count;
  for (int c = 0; c < kChannels; ++c)
    variances[c] = squares[c] * inverse_count - means[c] * means[c];
  out += 2 * voxel * args.channels + first_channel;
  StoreScalars<kChannels>(means, out);
  StoreScalars<kChannels>(variances, out + args.channels);
}

template <int kChannels>
EPIPOLE_HOST_DEVICE void PoolVoxel(const ViewPoolingArgs& args, int64_t voxel, int first_channel,
                                   float* out) {
  PoolVoxel<kChannels>(args, args.features, voxel, first_channel, out);
}

// `grad_features` must be zero-initialised.
template <int kChannels>
EPIPOLE_HOST_DEVICE void PoolVoxelBackward(const ViewPoolingArgs& args, int64_t voxel,
                                           int first_channel, const float* out,
                                           const float* grad_output, float* grad_features) {
  const int64_t offset = 2 * voxel * args.channels + first_channel;
  const float count = ForEachView(args, voxel, [](int64_t, const Footprint&) {});
  ForEachView(args, voxel, [&](int64_t start, const Footprint& footprint) {
    float sample[kChannels] = {};
    AddSample<kChannels>(args.features + start + first_channel, args.channels, footprint, 1,
                         sample);
    for (int c = 0; c < kChannels; ++c) {
      const float grad_variance = grad_output[offset + args.channels + c];
      sample[c] =
          (grad_output[offset + c] + 2 * grad_variance * (sample[c] - out[offset + c])) / count;
    }
    for (int tap = 0; tap < 4; ++tap) {
      float* cell =
          grad_features + start + int64_t{footprint.cell[tap]} * args.channels + first_channel;
      for (int c = 0; c < kChannels; ++c)
        Accumulate(cell + c, footprint.GetWeight(tap) * sample[c]);
    }
  });
}

}  // namespace epipole::kernels
