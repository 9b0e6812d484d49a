#include "core/calibration/up_axis.h"

#include <Eigen/Geometry>

namespace epipole {

Eigen::Matrix3d UpAxis::ComputeOldFromNew() const {
  const Eigen::Vector3d new_x = Eigen::Vector3d::Unit(index == 0 ? 1 : 0), new_z = GetDirection();
  Eigen::Matrix3d old_from_new;
  old_from_new << new_x, new_z.cross(new_x), new_z;
  return old_from_new;
}

}  // namespace epipole
