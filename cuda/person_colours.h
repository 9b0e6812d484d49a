// Computes the colour descriptors of people's boxes, as functors of cuda/parallel_for.h. A box is
// its left, top, right and bottom edges, as fractions of its image.
#pragma once

#include <cmath>
#include <cstdint>

#include "cuda/crop.h"
#include "cuda/lift.h"

namespace epipole::kernels {

// Writes the square roots of the mean red, green and blue in horizontal stripes of each box, or in
// vertical stripes if it is wider than tall. An empty box is black. An item is one stripe of one
// box.
struct StripeColoursOp {
  static constexpr int kStripes = 8;
  static constexpr int kSamples = 6;      // Along and across each stripe.
  static constexpr int kPixelStride = 2;  // Samples are at the multiples of this on each axis.
  static constexpr double kWidthFraction = 0.4;  // The rest of a box's width is mostly background.

  // The edges may be out of range or not finite.
  EPIPOLE_HOST_DEVICE static int LocatePixel(double start, double end, double fraction,
                                             int image_length) {
    const int positions = (image_length + kPixelStride - 1) / kPixelStride;
    const double position = (start + fraction * (end - start)) * positions;
    return kPixelStride * static_cast<int>(fmin(fmax(position, 0.0), positions - 1.0));
  }

  EPIPOLE_HOST_DEVICE void operator()(int item) const {
    const int stripe = item % kStripes;
    const int image = item / kStripes / boxes_per_image;
    const float* box = boxes + 4 * (item / kStripes);
    const bool is_horizontal = (box[2] - box[0]) * source_sizes[2 * image] >
                               (box[3] - box[1]) * source_sizes[2 * image + 1];
    int sums[3] = {};
    const bool is_empty = !(box[2] > box[0] && box[3] > box[1]);
    for (int row = 0; row < kSamples && !is_empty; ++row) {
      const double along = 0.05 + 0.85 * (stripe + (row + 0.5) / kSamples) / kStripes;
      for (int column = 0; column < kSamples; ++column) {
        const double across = 0.5 + kWidthFraction * ((column + 0.5) / kSamples - 0.5);
        const int x = LocatePixel(box[0], box[2], is_horizontal ? along : across, width);
        const int y = LocatePixel(box[1], box[3], is_horizontal ? across : along, height);
        const float* pixel = images + 3 * ((int64_t{image} * height + y) * width + x);
        for (int i = 0; i < 3; ++i) {
          const float intensity = pixel[i] * GetChannelSigma(i) + GetChannelMean(i);
          sums[i] += static_cast<int>(rintf(255 * Clamp(intensity, 0.0F, 1.0F)));
        }
      }
    }
    for (int i = 0; i < 3; ++i) {
      out[3 * item + i] =
          static_cast<uint8_t>(round(sqrt(255.0 * sums[i] / (kSamples * kSamples))));
    }
  }

  int width, height;
  int boxes_per_image;
  const float* images;        // From NormalisePixel.
  const float* source_sizes;  // Each image's width and height before it was resized.
  const float* boxes;
  uint8_t* out;
};

// ProjectCylinder of core/geometry at the nominal height, for points of a BEV map. An item is one
// point in one view. The box is all zeros if the person has no projection.
struct PersonBoxesOp {
  static constexpr double kHeightM = 1.7;
  static constexpr double kHalfWidthM = 0.27;

  EPIPOLE_HOST_DEVICE void operator()(int item) const {
    const int view = item / point_count;
    const VoxelCamera& camera = cameras[view];
    const double column = points[2 * (item % point_count)] * static_cast<float>(columns);
    const double row = points[2 * (item % point_count) + 1] * static_cast<float>(rows);
    float* box = out + 4 * item;
    for (int i = 0; i < 4; ++i) box[i] = 0;

    double ray[2] = {};  // From the camera to the person, along the map's axes.
    for (const double* m : camera.camera_from_voxel) {
      const double coordinate = m[0] * column + m[1] * row + m[2] * kHeightM / 2 + m[3];
      for (int axis = 0; axis < 2; ++axis) ray[axis] += m[axis] * coordinate;
    }
    const double angle = atan2(ray[1], ray[0]);
    const double side_column = -sin(angle) * kHalfWidthM / cell_m;
    const double side_row = cos(angle) * kHalfWidthM / cell_m;
    double centre[2];
    double side[2];
    if (!ProjectVoxel(camera, column, row, kHeightM / 2, centre) ||
        !(ProjectVoxel(camera, column + side_column, row + side_row, kHeightM / 2, side) ||
          ProjectVoxel(camera, column - side_column, row - side_row, kHeightM / 2, side))) {
      return;
    }
    const double half_width = hypot(side[0] - centre[0], side[1] - centre[1]);
    double edges[4] = {centre[0] - half_width, centre[1] - half_width, centre[0] + half_width,
                       centre[1] + half_width};
    for (int end = 0; end < 2; ++end) {
      double pixel[2];
      if (!ProjectVoxel(camera, column, row, end * kHeightM, pixel)) continue;
      for (int axis = 0; axis < 2; ++axis) {
        edges[axis] = fmin(edges[axis], pixel[axis]);
        edges[2 + axis] = fmax(edges[2 + axis], pixel[axis]);
      }
    }
    for (int i = 0; i < 4; ++i) {
      box[i] = static_cast<float>((edges[i] + 0.5) / image_sizes[2 * view + i % 2]);
    }
  }

  int rows, columns;
  double cell_m;
  int point_count;
  const float* points;         // Their x and y, as fractions of the map.
  const VoxelCamera* cameras;  // Their layer coordinate is the height in metres.
  const float* image_sizes;    // Each view's width and height.
  float* out;
};

}  // namespace epipole::kernels
