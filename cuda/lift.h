// Lifts the views' pixel features into a grid of voxels and takes their mean, in one pass.
#pragma once

#include <cmath>
#include <cstdint>

#include "cuda/host_device.h"

namespace epipole::kernels {

inline constexpr int kGridSide = 200;  // A smaller network divides the same volume more coarsely.
inline constexpr int kGridLayers = 3;
inline constexpr int kFeatureChannels = 32;

enum class LensKind { kUncalibrated, kIdeal, kPinhole, kFisheye };

// The projection from the voxel grid to one view's crop.
struct VoxelCamera {
  LensKind lens = LensKind::kUncalibrated;
  double camera_from_voxel[3][4] = {};  // Applied to (column, row, layer, 1).
  double intrinsics[2][3] = {};
  double distortion[8] = {};  // OpenCV's order.
  double max_angle = 0;  // From the optical axis. Beyond it the distortion model is not monotonic.
  double crop_start[2] = {};
  double crop_scale = 1;
};

struct LiftArgs {
  int views;
  int grid_side;
  int feature_side;
  const VoxelCamera* cameras;
  const float* features;
};

EPIPOLE_HOST_DEVICE int CountVoxels(const LiftArgs& args) {
  return args.grid_side * args.grid_side * kGridLayers;
}

// Writes a voxel's image coordinates to `pixel`. Returns false if it has no valid projection.
EPIPOLE_HOST_DEVICE bool ProjectVoxel(const VoxelCamera& camera, double column, double row,
                                      double layer, double* pixel) {
  if (camera.lens == LensKind::kUncalibrated) return false;
  double q[3];
  for (int i = 0; i < 3; ++i) {
    const double* m = camera.camera_from_voxel[i];
    q[i] = m[0] * column + m[1] * row + m[2] * layer + m[3];
  }
  const double* k = camera.distortion;
  const double radial_distance = sqrt(q[0] * q[0] + q[1] * q[1]);
  const double angle = camera.lens == LensKind::kIdeal ? 0 : atan2(radial_distance, q[2]);
  if (camera.lens == LensKind::kIdeal ? q[2] < 0 : angle > camera.max_angle) return false;

  double x = q[0] / fmax(q[2], 1e-6);
  double y = q[1] / fmax(q[2], 1e-6);
  if (camera.lens == LensKind::kFisheye) {
    const double s = angle * angle;
    const double radius = angle * (1 + s * (k[0] + s * (k[1] + s * (k[2] + s * k[3]))));
    x = q[0] * radius / fmax(radial_distance, 1e-12);
    y = q[1] * radius / fmax(radial_distance, 1e-12);
  } else if (camera.lens == LensKind::kPinhole) {
    const double s = x * x + y * y;
    const double radial =
        (1 + s * (k[0] + s * (k[1] + s * k[4]))) / (1 + s * (k[5] + s * (k[6] + s * k[7])));
    const double distorted_x = x * radial + 2 * k[2] * x * y + k[3] * (s + 2 * x * x);
    y = y * radial + k[2] * (s + 2 * y * y) + 2 * k[3] * x * y;
    x = distorted_x;
  }
  for (int i = 0; i < 2; ++i) {
    pixel[i] = camera.intrinsics[i][0] * x + camera.intrinsics[i][1] * y + camera.intrinsics[i][2];
  }
  return true;
}

// Features keep the layout of the two upscaling products: token, then 7 x 7, then 2 x 2.
EPIPOLE_HOST_DEVICE int64_t GetFeatureIndex(int side, int view, int column, int row) {
  const int token = row / 14 * (side / 14) + column / 14;
  const int coarse = row % 14 / 2 * 7 + column % 14 / 2;
  const int pixel = (token * 49 + coarse) * 4 + row % 2 * 2 + column % 2;
  return (int64_t{view} * side * side + pixel) * kFeatureChannels;
}

// The features that make up a view's bilinear sample of a voxel.
struct VoxelTaps {
  int count = 0;  // 0 if the voxel is outside the view's crop.
  int64_t index[4];
  float weight[4];
};

EPIPOLE_HOST_DEVICE VoxelTaps ComputeVoxelTaps(const LiftArgs& args, int view, int voxel) {
  const VoxelCamera& camera = args.cameras[view];
  const int side = args.feature_side;
  const int cell = voxel / kGridLayers;
  const int row = cell / args.grid_side;
  VoxelTaps taps;
  double pixel[2];
  if (!ProjectVoxel(camera, cell % args.grid_side, row, voxel % kGridLayers, pixel)) return taps;
  int floor_position[2];
  float fraction[2];
  for (int i = 0; i < 2; ++i) {
    const double in_crop = camera.crop_scale * (pixel[i] - camera.crop_start[i]);
    if (!(in_crop >= 0 && in_crop <= side)) return taps;
    const double position = in_crop * side / (side - 1) - 0.5;
    floor_position[i] = static_cast<int>(floor(position));
    fraction[i] = static_cast<float>(position - floor_position[i]);
  }
  for (int tap = 0; tap < 4; ++tap) {
    const int x = floor_position[0] + tap % 2;
    const int y = floor_position[1] + tap / 2;
    if (x < 0 || y < 0 || x >= side || y >= side) continue;
    taps.index[taps.count] = GetFeatureIndex(side, view, x, y);
    taps.weight[taps.count++] = (tap % 2 == 0 ? 1 - fraction[0] : fraction[0]) *
                                (tap / 2 == 0 ? 1 - fraction[1] : fraction[1]);
  }
  return taps;
}

// Sums `kChannels` channels of the views' samples of a voxel, and counts the non-zero samples. As
// in the official network, each channel's mean excludes zeros.
template <int kChannels>
EPIPOLE_HOST_DEVICE void SumViews(const LiftArgs& args, int voxel, int first_channel, float* sums,
                                  float* counts) {
  for (int view = 0; view < args.views; ++view) {
    const VoxelTaps taps = ComputeVoxelTaps(args, view, voxel);
    if (taps.count == 0) continue;
    float values[kChannels] = {};
    for (int tap = 0; tap < taps.count; ++tap) {
      const float* feature = args.features + taps.index[tap] + first_channel;
      for (int c = 0; c < kChannels; ++c) values[c] += taps.weight[tap] * feature[c];
    }
    for (int c = 0; c < kChannels; ++c) {
      sums[c] += values[c];
      counts[c] += values[c] != 0 ? 1.0F : 0.0F;
    }
  }
}

// The BEV map is row x column x channel x layer.
EPIPOLE_HOST_DEVICE int GetBevIndex(int voxel, int channel) {
  return (voxel / kGridLayers * kFeatureChannels + channel) * kGridLayers + voxel % kGridLayers;
}

template <int kChannels>
EPIPOLE_HOST_DEVICE void LiftVoxel(const LiftArgs& args, int voxel, int first_channel, float* bev) {
  float sums[kChannels] = {};
  float counts[kChannels] = {};
  SumViews<kChannels>(args, voxel, first_channel, sums, counts);
  for (int c = 0; c < kChannels; ++c) {
    bev[GetBevIndex(voxel, first_channel + c)] = sums[c] / (counts[c] + 1e-6F);
  }
}

// Accumulates into `grad_features`. The counts are treated as constants.
template <int kChannels>
EPIPOLE_HOST_DEVICE void LiftVoxelBackward(const LiftArgs& args, int voxel, int first_channel,
                                           const float* grad_bev, float* grad_features) {
  float sums[kChannels] = {};
  float counts[kChannels] = {};
  SumViews<kChannels>(args, voxel, first_channel, sums, counts);
  float grad_sample[kChannels];
  for (int c = 0; c < kChannels; ++c) {
    grad_sample[c] =
        counts[c] > 0 ? grad_bev[GetBevIndex(voxel, first_channel + c)] / counts[c] : 0;
  }
  for (int view = 0; view < args.views; ++view) {
    const VoxelTaps taps = ComputeVoxelTaps(args, view, voxel);
    for (int tap = 0; tap < taps.count; ++tap) {
      float* grad_feature = grad_features + taps.index[tap] + first_channel;
      for (int c = 0; c < kChannels; ++c)
        Accumulate(grad_feature + c, taps.weight[tap] * grad_sample[c]);
    }
  }
}

}  // namespace epipole::kernels
