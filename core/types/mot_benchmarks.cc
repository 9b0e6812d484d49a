#include "core/types/mot_benchmarks.h"

#include <algorithm>

namespace epipole {

Eigen::Vector2d MotBenchmarkSpec::CellToPoint(const Eigen::Vector2d& cell) const {
  const Eigen::Vector2d benchmark_point = origin + cell * cell_m;
  return {benchmark_point.x(), mirrored ? -benchmark_point.y() : benchmark_point.y()};
}

Eigen::Vector2d MotBenchmarkSpec::PointToCell(const Eigen::Vector2d& point) const {
  return (Eigen::Vector2d(point.x(), mirrored ? -point.y() : point.y()) - origin) / cell_m;
}

Eigen::Vector2d MotBenchmarkSpec::PositionIdToCell(int64_t id) const {
  const double period = grid_size[i_varies_fastest ? 0 : 1];
  const double slow = std::floor(static_cast<double>(id) / period);  // Some ids are negative.
  const double fast = static_cast<double>(id) - slow * period;
  return i_varies_fastest ? Eigen::Vector2d(fast, slow) : Eigen::Vector2d(slow, fast);
}

GroundArea MotBenchmarkSpec::GetArea() const {
  const Eigen::Vector2d first = CellToPoint({0, 0}), last = CellToPoint(grid_size.cast<double>());
  return {first.cwiseMin(last), first.cwiseMax(last)};
}

std::optional<int64_t> MotBenchmarkSpec::FindFrameIndex(int64_t number) const {
  if (frame_numbers.empty()) {
    return number % number_step == 0 ? std::optional(number / number_step) : std::nullopt;
  }
  const auto it = std::ranges::lower_bound(frame_numbers, number);
  if (it == frame_numbers.end() || *it != number) return std::nullopt;
  return it - frame_numbers.begin();
}

int64_t MotBenchmarkSpec::GetFrameNumber(int64_t frame) const {
  return frame < std::ssize(frame_numbers) ? frame_numbers[frame] : frame * number_step;
}

std::span<const MotBenchmarkSpec> GetMotBenchmarks() {
  static const MotBenchmarkSpec benchmarks[] = {{.name = "Wildtrack",
                                                 .camera_count = 7,
                                                 .image_size = {1920, 1080},
                                                 .fps = 2,
                                                 .metres_per_unit = 0.01,
                                                 .grid_size = {480, 1440},
                                                 .i_varies_fastest = true,
                                                 .origin = {-3, -9},
                                                 .cell_m = 0.025,
                                                 .mirrored = false,
                                                 .gate_m = 1,
                                                 .scored_cell_m = 0.025,
                                                 .first_test_number = 1800,
                                                 .number_step = 5},
                                                {.name = "MultiviewX",
                                                 .camera_count = 6,
                                                 .image_size = {1920, 1080},
                                                 .fps = 2,
                                                 .metres_per_unit = 1,
                                                 .grid_size = {1000, 640},
                                                 .i_varies_fastest = true,
                                                 .origin = {0, 0},
                                                 .cell_m = 0.025,
                                                 .mirrored = true,
                                                 .gate_m = 1,
                                                 .scored_cell_m = 0.025,
                                                 .first_test_number = 360,
                                                 .number_step = 1},
                                                {.name = "CityTrack",
                                                 .camera_count = 3,
                                                 .image_size = {2704, 1520},
                                                 .fps = 4,
                                                 .metres_per_unit = 0.001,
                                                 .grid_size = {640, 768},
                                                 .i_varies_fastest = false,
                                                 .origin = {-281.6 * 0.07625, -417.6 * 0.07625},
                                                 .cell_m = 0.07625,
                                                 .mirrored = true,
                                                 .gate_m = 2,
                                                 .scored_cell_m = 0.1,
                                                 .first_test_number = 1948,
                                                 .number_step = 1},
                                                {.name = "MVCrowdTrack",
                                                 .camera_count = 7,
                                                 .image_size = {5312, 2988},
                                                 .fps = 4,
                                                 .metres_per_unit = 0.01,
                                                 .grid_size = {1200, 800},
                                                 .i_varies_fastest = false,
                                                 .origin = {0, 0},
                                                 .cell_m = 0.1,
                                                 .mirrored = true,
                                                 .gate_m = 2,
                                                 .scored_cell_m = 0.1,
                                                 .first_test_number = 3297,
                                                 .number_step = 1}};
  return benchmarks;
}

}  // namespace epipole
