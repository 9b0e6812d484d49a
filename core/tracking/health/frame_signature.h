// A small summary of a frame, from which blank and repeated frames are recognised.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/types/frame_set.h"
#include "cuda/cell_grid.h"

namespace epipole {

struct FrameSignature {
  static constexpr int kColumns = kernels::kCellColumns;
  static constexpr int kRows = kernels::kCellRows;
  static constexpr size_t kMaxCells = kernels::kCellCount;

  // For pixels, the mean of each cell of a grid. For a JPEG or detections, a few hashes.
  std::vector<uint32_t> cells;
  bool is_blank = false;  // The image has no contrast above its noise.
};

// Reads about 140 rows of an image, and decodes a JPEG only if it is small enough to be blank.
FrameSignature ComputeSignature(const Frame& frame);
FrameSignature ComputeSignature(std::span<const Detection> detections);

// Returns the fraction of cells that are not equal, or 1 if their numbers differ.
double ComputeChangedFraction(std::span<const uint32_t> a, std::span<const uint32_t> b);
// Whether the cells differ by no more than encoding one image twice would make them.
bool IsSameContent(std::span<const uint32_t> a, std::span<const uint32_t> b);

}  // namespace epipole
