// The ground grid, frame numbering and scoring parameters of each multi-object benchmark.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/geometry/ground_plane.h"

namespace epipole {

struct MotBenchmarkSpec {
  std::string_view name;
  int camera_count;
  Eigen::Vector2i image_size;
  double fps;
  double metres_per_unit;  // The scale of its calibration files.

  Eigen::Vector2i grid_size;  // In cells, along i and j.
  bool i_varies_fastest;      // In a positionID.
  Eigen::Vector2d origin;     // In metres, on the benchmark's own axes.
  double cell_m;
  // True if the benchmark's y axis is negated, to get z up with proper rotations.
  bool mirrored;

  double gate_m;         // The matching distance for the tracking metrics.
  double scored_cell_m;  // The cell size that its published results assume.
  int64_t first_test_number;
  int64_t number_step;  // The increment of the frame number per frame.
  // The number of each frame that has images. If empty, numbers are multiples of `number_step`.
  std::vector<int64_t> frame_numbers;

  Eigen::Vector2d CellToPoint(const Eigen::Vector2d& cell) const;
  Eigen::Vector2d PointToCell(const Eigen::Vector2d& point) const;
  Eigen::Vector2d PositionIdToCell(int64_t id) const;
  GroundArea GetArea() const;

  std::optional<int64_t> FindFrameIndex(int64_t number) const;
  int64_t GetFrameNumber(int64_t frame) const;
};

// Wildtrack, MultiviewX, CityTrack and MVCrowdTrack.
std::span<const MotBenchmarkSpec> GetMotBenchmarks();

}  // namespace epipole
