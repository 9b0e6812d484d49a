// The layouts of 8-bit images, and the conversion of video colours to RGB.
#pragma once

#include <cstdint>

#include "cuda/host_device.h"

namespace epipole::kernels {

enum class PixelFormat : uint8_t {
  kBgr,
  kRgb,
  kGrey,
  kNv12,  // A luma plane, and a plane of Cb and Cr pairs at half the resolution on each axis.
  kI420,  // As kNv12, with separate Cb and Cr planes.
};

EPIPOLE_HOST_DEVICE bool IsYuv(PixelFormat format) { return format >= PixelFormat::kNv12; }

// In the first plane.
EPIPOLE_HOST_DEVICE int GetBytesPerPixel(PixelFormat format) {
  return format < PixelFormat::kGrey ? 3 : 1;
}

// How luma and chroma encode RGB.
struct ColourSpace {
  enum class Matrix : uint8_t { kBt601, kBt709, kBt2020 };

  Matrix matrix = Matrix::kBt601;
  bool is_full_range = false;  // Otherwise luma spans 16 to 235, and chroma 16 to 240.

  bool operator==(const ColourSpace&) const = default;
};

// `yuv` holds Y, Cb and Cr on the scale of their 8-bit codes.
EPIPOLE_HOST_DEVICE void ConvertYuvToRgb(const float* yuv, ColourSpace space, uint8_t* rgb) {
  const bool is_bt601 = space.matrix == ColourSpace::Matrix::kBt601;
  const bool is_bt709 = space.matrix == ColourSpace::Matrix::kBt709;
  const float red_weight = is_bt601 ? 0.299F : is_bt709 ? 0.2126F : 0.2627F;
  const float blue_weight = is_bt601 ? 0.114F : is_bt709 ? 0.0722F : 0.0593F;
  const float luma = space.is_full_range ? yuv[0] : (yuv[0] - 16) * (255.0F / 219);
  const float chroma_gain = space.is_full_range ? 2 : 2 * 255.0F / 224;
  const float red = (1 - red_weight) * chroma_gain * (yuv[2] - 128);
  const float blue = (1 - blue_weight) * chroma_gain * (yuv[1] - 128);
  const float green = (red_weight * red + blue_weight * blue) / (red_weight + blue_weight - 1);
  const float differences[3] = {red, green, blue};
  for (int i = 0; i < 3; ++i) {
    rgb[i] = static_cast<uint8_t>(Clamp(luma + differences[i] + 0.5F, 0.0F, 255.0F));
  }
}

}  // namespace epipole::kernels
