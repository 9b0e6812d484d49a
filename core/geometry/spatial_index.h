#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <span>
#include <tuple>
#include <vector>

namespace epipole {

// Fixed-radius neighbour search in a plane. Points are sorted into strips of height `radius`.
class SpatialIndex2d {
 public:
  // Bounds the work per query. Objects with a physical extent do not reach this density.
  static constexpr int kMaxPointsPerStrip = 48;

  // Non-finite points have no neighbours.
  SpatialIndex2d(std::span<const Eigen::Vector2d> points, double radius) : radius_(radius) {
    for (size_t i = 0; i < points.size(); ++i) {
      if (points[i].allFinite())
        entries_.emplace_back(ComputeStripIndex(points[i]), points[i].x(), i);
    }
    std::ranges::sort(entries_);
  }

  // Visits the indices of the points within the radius of `point`, and of some up to twice as far.
  template <typename Visit>
  void ForEachNeighbour(const Eigen::Vector2d& point, const Visit& visit) const {
    if (!point.allFinite()) return;
    for (const double strip_offset : {-1, 0, 1}) {
      const double strip = ComputeStripIndex(point) + strip_offset;
      auto entry = std::ranges::lower_bound(entries_, Entry(strip, point.x() - radius_, 0));
      const Entry last(strip, point.x() + radius_, SIZE_MAX);
      for (int count = 0; entry != entries_.end() && *entry <= last && count < kMaxPointsPerStrip;
           ++entry, ++count) {
        visit(std::get<2>(*entry));
      }
    }
  }

 private:
  using Entry = std::tuple<double, double, size_t>;  // Strip, x and index.

  double ComputeStripIndex(const Eigen::Vector2d& point) const {
    return std::floor(point.y() / radius_);
  }

  double radius_;
  std::vector<Entry> entries_;
};

}  // namespace epipole
