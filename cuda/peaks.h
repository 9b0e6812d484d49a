// Finds the peaks of a CenterNet head's score map, and decodes their boxes.
#pragma once

#include <cmath>

#include "cuda/host_device.h"

namespace epipole::kernels {

inline constexpr int kMaxMapSide = 26;
inline constexpr int kMaxMapCells = kMaxMapSide * kMaxMapSide;
// The official tracker's peak, under a Hann window, and then the highest local maxima without one.
inline constexpr int kPeaks = 5;

struct MapCell {
  float score;
  float width, height;       // As fractions of the crop's side.
  float offset_x, offset_y;  // In cells.
};

// Coordinates are fractions of the crop's side. A score of 0 marks an unused entry.
struct Peak {
  float score;
  float left, top, right, bottom;
};

EPIPOLE_HOST_DEVICE float ComputeHannWeight(int index, int side) {
  return 0.5F *
         (1 - cosf(6.2831853F * static_cast<float>(index + 1) / static_cast<float>(side + 1)));
}

// Ties go to the first cell in row-major order.
EPIPOLE_HOST_DEVICE bool Outranks(float score, int cell, float other_score, int other_cell) {
  return score > other_score || (score == other_score && cell < other_cell);
}

// The sort keys of a cell in the second pass.
struct CellRank {
  float windowed_score;
  float local_maximum_score;  // 0 unless the cell is a local maximum.
};

EPIPOLE_HOST_DEVICE CellRank RankCell(const MapCell* map, int side, int cell) {
  const int row = cell / side;
  const int column = cell % side;
  bool is_local_maximum = true;
  for (int i = 0; i < 9; ++i) {
    const int other =
        Clamp(row + i / 3 - 1, 0, side - 1) * side + Clamp(column + i % 3 - 1, 0, side - 1);
    is_local_maximum =
        is_local_maximum && !Outranks(map[other].score, other, map[cell].score, cell);
  }
  return {map[cell].score * (ComputeHannWeight(row, side) * ComputeHannWeight(column, side)),
          is_local_maximum ? map[cell].score : 0};
}

// Computes the rank of `cell` by counting the cells that outrank it, and writes it to `peaks` if it
// is selected.
EPIPOLE_HOST_DEVICE void WritePeakIfSelected(const MapCell* map, const CellRank* ranks, int side,
                                             int cell, Peak* peaks) {
  const CellRank own = ranks[cell];
  bool is_official = own.windowed_score > 0;
  int rank = own.local_maximum_score > 0 ? 1 : kPeaks;
  for (int other = 0; other < side * side && (is_official || rank < kPeaks); ++other) {
    is_official =
        is_official && !Outranks(ranks[other].windowed_score, other, own.windowed_score, cell);
    rank +=
        Outranks(ranks[other].local_maximum_score, other, own.local_maximum_score, cell) ? 1 : 0;
  }
  const int row = cell / side;
  const MapCell& map_cell = map[cell];
  const float x = (static_cast<float>(cell % side) + map_cell.offset_x) / static_cast<float>(side);
  const float y = (static_cast<float>(row) + map_cell.offset_y) / static_cast<float>(side);
  const Peak peak{map_cell.score, x - map_cell.width / 2, y - map_cell.height / 2,
                  x + map_cell.width / 2, y + map_cell.height / 2};
  if (is_official) peaks[0] = peak;
  if (rank < kPeaks) peaks[rank] = peak;
}

}  // namespace epipole::kernels
