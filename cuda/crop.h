// Crops a region of an image, resamples it, and normalises its colours.
#pragma once

#include <cmath>
#include <cstdint>

#include "cuda/pixel_format.h"

namespace epipole::kernels {

// The crop's extent along one axis, and the extent of the available pixels. In camera pixels.
struct CropAxis {
  double start = 0;
  double length = 0;
  int valid_start = 0;  // The buffer may hold only a region of the camera's image.
  int valid_length = 0;
  int image_length = 0;

  bool operator==(const CropAxis&) const = default;
};

struct Crop {
  CropAxis x, y;
  const uint8_t* pixels = nullptr;  // The first plane.
  int64_t row_bytes = 0;
  PixelFormat format = PixelFormat::kBgr;
  bool on_gpu = false;  // Whether the pointers are to device memory.

  // For YUV formats.
  ColourSpace colour_space;
  const uint8_t* cb = nullptr;
  const uint8_t* cr = nullptr;
  int64_t chroma_row_bytes = 0;

  bool operator==(const Crop&) const = default;
};

enum class Resampling {
  // Averages when downsampling, to avoid aliasing. Pixels outside the image are grey.
  kAveraged,
  // MITracker's resampling: an integer-aligned crop, bit-identical to OpenCV's 8-bit bilinear
  // filter. Pixels outside the image, and its last row and column, are black.
  kBilinear,
};

inline constexpr int kTapUnit = 2048;
inline constexpr int kMaxTaps = 4;

// The source pixels along one axis that contribute to one output pixel.
struct Taps {
  int count;
  int index[kMaxTaps];   // Indices into the available pixels, or -1 for padding.
  int weight[kMaxTaps];  // They add up to kTapUnit.
};

EPIPOLE_HOST_DEVICE int GetValidIndex(const CropAxis& axis, double pixel, int end) {
  const double index = pixel - axis.valid_start;
  return index >= 0 && index < axis.valid_length && pixel < end ? static_cast<int>(index) : -1;
}

// Ties go to even.
EPIPOLE_HOST_DEVICE double RoundStart(const CropAxis& axis) { return rint(axis.start); }

EPIPOLE_HOST_DEVICE Taps ComputeBilinearTaps(const CropAxis& axis, int side, int index,
                                             bool horizontal) {
  const auto position = static_cast<float>((index + 0.5) * (1 / (side / axis.length)) - 0.5);
  const float floor_position = floorf(position);
  const bool at_edge = floor_position < 0 || floor_position >= axis.length - 1;
  const float fraction = horizontal && at_edge ? 0 : position - floor_position;
  Taps taps{2};
  for (int tap = 0; tap < 2; ++tap) {
    const double clamped =
        Clamp<double>(static_cast<double>(floor_position) + tap, 0, axis.length - 1);
    taps.index[tap] = GetValidIndex(axis, RoundStart(axis) + clamped, axis.image_length - 1);
    taps.weight[tap] = static_cast<int>(rintf(kTapUnit * (tap == 0 ? 1 - fraction : fraction)));
  }
  return taps;
}

EPIPOLE_HOST_DEVICE Taps ComputeAveragedTaps(const CropAxis& axis, int side, int index) {
  const double step = axis.length / side;
  if (step < 1.5) {
    const double position = axis.start + (index + 0.5) * step - 0.5;
    const double floor_position = floor(position);
    const int fraction = static_cast<int>(rint(kTapUnit * (position - floor_position)));
    return {2,
            {GetValidIndex(axis, floor_position, axis.image_length),
             GetValidIndex(axis, floor_position + 1, axis.image_length)},
            {kTapUnit - fraction, fraction}};
  }
  Taps taps{static_cast<int>(fmin(ceil(step), 1.0 * kMaxTaps))};
  for (int tap = 0; tap < taps.count; ++tap) {
    const double position = axis.start + (index + (tap + 0.5) / taps.count) * step;
    taps.index[tap] = GetValidIndex(axis, floor(position), axis.image_length);
    taps.weight[tap] = kTapUnit * (tap + 1) / taps.count - kTapUnit * tap / taps.count;
  }
  return taps;
}

EPIPOLE_HOST_DEVICE Taps ComputeTaps(const Crop& crop, Resampling resampling, int side, int index,
                                     bool horizontal) {
  const CropAxis& axis = horizontal ? crop.x : crop.y;
  return resampling == Resampling::kBilinear ? ComputeBilinearTaps(axis, side, index, horizontal)
                                             : ComputeAveragedTaps(axis, side, index);
}

// Sets `quarters` to the weighted sums of three channels, in quarters of a level, plus a half level
// for rounding. `kIsYuv` is a parameter of the template to keep the branch out of the loop.
template <bool kIsYuv>
EPIPOLE_HOST_DEVICE void SumTaps(const Crop& crop, const Taps& columns, const Taps& rows,
                                 const int* padding, int* quarters) {
  const int pixel_bytes = GetBytesPerPixel(crop.format);
  const int channel_stride = pixel_bytes == 1 ? 0 : 1;
  const int chroma_stride = crop.format == PixelFormat::kNv12 ? 2 : 1;
  for (int i = 0; i < 3; ++i) quarters[i] = 2;
  for (int r = 0; r < rows.count; ++r) {
    int sums[3] = {0, 0, 0};
    for (int c = 0; c < columns.count; ++c) {
      const int row = rows.index[r];
      const int column = columns.index[c];
      const int weight = columns.weight[c];
      if ((row | column) < 0) {
        for (int i = 0; i < 3; ++i) sums[i] += weight * padding[i];
      } else if constexpr (kIsYuv) {
        const int64_t chroma = (row >> 1) * crop.chroma_row_bytes + (column >> 1) * chroma_stride;
        sums[0] += weight * crop.pixels[row * crop.row_bytes + column];
        sums[1] += weight * crop.cb[chroma];
        sums[2] += weight * crop.cr[chroma];
      } else {
        const uint8_t* pixel = crop.pixels + row * crop.row_bytes + column * pixel_bytes;
        for (int i = 0; i < 3; ++i) sums[i] += weight * pixel[i * channel_stride];
      }
    }
    for (int i = 0; i < 3; ++i) quarters[i] += rows.weight[r] * (sums[i] >> 4) >> 16;
  }
}

// A YUV image is resampled first, so that only the crop's pixels are converted.
EPIPOLE_HOST_DEVICE void SamplePixel(const Crop& crop, Resampling resampling, const Taps& columns,
                                     const Taps& rows, uint8_t* rgb) {
  const bool pads_black = resampling == Resampling::kBilinear;
  const int level = pads_black ? 0 : 115;  // Grey 115 has the same code in both luma ranges.
  int quarters[3];
  if (IsYuv(crop.format)) {
    const int padding[3] = {pads_black && !crop.colour_space.is_full_range ? 16 : level, 128, 128};
    SumTaps<true>(crop, columns, rows, padding, quarters);
    float yuv[3];
    for (int i = 0; i < 3; ++i) yuv[i] = static_cast<float>(quarters[i] >> 2);
    return ConvertYuvToRgb(yuv, crop.colour_space, rgb);
  }
  const int padding[3] = {level, level, level};
  SumTaps<false>(crop, columns, rows, padding, quarters);
  const bool is_rgb = crop.format == PixelFormat::kRgb;
  for (int i = 0; i < 3; ++i) rgb[is_rgb ? i : 2 - i] = static_cast<uint8_t>(quarters[i] >> 2);
}

// ImageNet's statistics of red, green and blue, on which every backbone here was trained.
EPIPOLE_HOST_DEVICE float GetChannelMean(int i) {
  return i == 0 ? 0.485F : i == 1 ? 0.456F : 0.406F;
}
EPIPOLE_HOST_DEVICE float GetChannelSigma(int i) {
  return i == 0 ? 0.229F : i == 1 ? 0.224F : 0.225F;
}

EPIPOLE_HOST_DEVICE void NormalisePixel(const uint8_t* rgb, float* out) {
  for (int i = 0; i < 3; ++i) {
    out[i] = (static_cast<float>(rgb[i]) / 255 - GetChannelMean(i)) / GetChannelSigma(i);
  }
}

}  // namespace epipole::kernels
