#pragma once

#include <Eigen/Core>
#include <array>
#include <string_view>

namespace epipole {

// A signed world axis that may be the vertical.
struct UpAxis {
  std::string_view name;
  int index;
  double sign;

  Eigen::Vector3d GetDirection() const { return sign * Eigen::Vector3d::Unit(index); }
  // Returns old_from_new for a new world whose z is this axis. Its x is the old x, or the old y if
  // this axis is x.
  Eigen::Matrix3d ComputeOldFromNew() const;
};

inline constexpr std::array<UpAxis, 6> kUpAxes = {
    {{"z", 2, 1}, {"-z", 2, -1}, {"y", 1, 1}, {"-y", 1, -1}, {"x", 0, 1}, {"-x", 0, -1}}};

}  // namespace epipole
