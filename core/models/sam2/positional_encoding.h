// SAM 2 was trained on 1024-pixel images alone. A crop is therefore given the position encodings of
// the middle of such an image, not encodings stretched to fit it, which track markedly worse.
#pragma once

#include <ATen/core/Tensor.h>

namespace epipole::models::sam2 {

inline constexpr int64_t kTrainedSide = 1024;
inline constexpr int64_t kTokenPixels = 16;
inline constexpr int64_t kWidth = 256;
inline constexpr int64_t kMemoryWidth = 64;

// Where a crop begins within the trained image, in pixels.
inline int64_t GetCropOrigin(int64_t crop_side) { return (kTrainedSide - crop_side) / 2; }

// The column and row, within the trained image, of each of a crop's tokens: tokens x 2.
at::Tensor ComputeTokenCoordinates(int64_t crop_side);

// The sine encoding of a crop's tokens: tokens x channels.
at::Tensor ComputeSineEncoding(int64_t crop_side, int64_t channels);

// The rotary encoding of a crop's tokens, as unit complex numbers: tokens x kWidth / 2.
at::Tensor ComputeRotaryEncoding(int64_t crop_side);

}  // namespace epipole::models::sam2
