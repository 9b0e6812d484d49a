// The grid of mean intensities that summarises an image.
#pragma once

#include <cstdint>

#include "cuda/host_device.h"

namespace epipole::kernels {

inline constexpr int kCellColumns = 32;
inline constexpr int kCellRows = 18;
inline constexpr int kCellCount = kCellColumns * kCellRows;
inline constexpr int kMaxSampledRowsPerCell = 8;
inline constexpr int kCellUnitsPerLevel = 4096;

// A plane with 8 bits per channel.
struct PlaneView {
  const uint8_t* pixels;
  int64_t row_bytes;
  int width, height, channels;
};

// The indices `start + i * stride`, for each `i` below `count`.
struct CellSamples {
  int start, count, stride;
};

// Each cell of an image with fewer rows or columns than the grid repeats a pixel.
EPIPOLE_HOST_DEVICE CellSamples GetCellPixels(int index, int cell_count, int length) {
  const int start = index * length / cell_count;
  return {start, Clamp((index + 1) * length / cell_count - start, 1, length), 1};
}

EPIPOLE_HOST_DEVICE CellSamples GetSampledRows(const PlaneView& plane, int cell_row) {
  const CellSamples rows = GetCellPixels(cell_row, kCellRows, plane.height);
  const int stride = (rows.count + kMaxSampledRowsPerCell - 1) / kMaxSampledRowsPerCell;
  return {rows.start, (rows.count + stride - 1) / stride, stride};
}

// Returns offsets in a row. They are consecutive.
EPIPOLE_HOST_DEVICE CellSamples GetSampledBytes(const PlaneView& plane, int cell_column) {
  const CellSamples columns = GetCellPixels(cell_column, kCellColumns, plane.width);
  return {columns.start * plane.channels, columns.count * plane.channels, 1};
}

EPIPOLE_HOST_DEVICE uint32_t ComputeCellMean(uint32_t sum, int sample_count) {
  return static_cast<uint32_t>(uint64_t{sum} * kCellUnitsPerLevel / sample_count);
}

}  // namespace epipole::kernels
