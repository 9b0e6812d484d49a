#pragma once

#include <Eigen/Geometry>
#include <optional>

#include "core/geometry/rig.h"
#include "core/models/object_model.h"
#include "core/types/step_result.h"

namespace epipole {

kernels::VoxelCamera MakeVoxelCamera(const Calibration& camera,
                                     const Eigen::Affine3d& world_from_voxel);

// The world pose of the voxel grid into which a model lifts its views.
class VoxelGrid {
 public:
  // Centres the grid on the cameras' focus point, unless `kind` is kOfficial and the official grid
  // suits the rig. Empty if `kind` is kNone, or no camera is calibrated.
  static std::optional<VoxelGrid> Create(const Rig& rig, models::ObjectModel::VoxelGridKind kind);

  // Maps a voxel's column, row and layer to the world.
  const Eigen::Affine3d& world_from_voxel() const { return world_from_voxel_; }
  kernels::VoxelCamera GetVoxelCamera(const Camera& camera) const;
  BevHeatmap MakeHeatmap(std::vector<uint8_t> scores) const;

 private:
  Eigen::Affine3d world_from_voxel_;
  bool ideal_lenses_ = false;
};

}  // namespace epipole
