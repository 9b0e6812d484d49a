#pragma once

#include <Eigen/Geometry>
#include <optional>

#include "core/geometry/camera.h"
#include "core/synth/texture.h"

namespace epipole::synth {

// A unit sphere or the cube [-1, 1]^3 under an affine transform. `texture` uses local coordinates.
struct Primitive {
  enum class Shape { kSphere, kCube };

  Shape shape;
  Eigen::Affine3d world_from_primitive;
  Texture texture;
};

// A primitive prepared for ray tracing from one camera.
class ProjectedPrimitive {
 public:
  ProjectedPrimitive(const Primitive& primitive, const Calibration& camera);

  // Empty if the camera cannot project all of it.
  const Eigen::AlignedBox2d& outline() const { return outline_; }

  struct Hit {
    double coverage;  // Fraction of the pixel covered.
    double depth;
    Eigen::Vector3d point;   // In primitive coordinates.
    Eigen::Vector3d normal;  // In the world.
  };
  // `ray` is a unit direction in the world.
  std::optional<Hit> Trace(const Eigen::Vector3d& ray) const;

 private:
  Primitive::Shape shape_;
  Eigen::Matrix3d primitive_from_world_;
  Eigen::Vector3d eye_;  // In primitive coordinates.
  Eigen::AlignedBox2d outline_;
};

}  // namespace epipole::synth
