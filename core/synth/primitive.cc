#include "core/synth/primitive.h"

#include <algorithm>
#include <numbers>
#include <vector>

namespace epipole::synth {
namespace {

using Eigen::Vector3d;

// Returns points that include the silhouette's extremes as seen from `eye`, also under lens
// distortion.
std::vector<Vector3d> SampleSilhouettePoints(Primitive::Shape shape, const Vector3d& eye) {
  std::vector<Vector3d> points;
  if (shape == Primitive::Shape::kCube) {
    for (int i = 0; i < 27; ++i) {
      const Eigen::Vector3i grid_index(i % 3, i / 3 % 3, i / 9);
      points.emplace_back(grid_index.cast<double>().array() - 1);
    }
    return points;
  }
  const double squared_sine = 1 / eye.squaredNorm();
  if (squared_sine >= 1) return points;
  const Vector3d radial = eye.unitOrthogonal() * std::sqrt(1 - squared_sine);
  for (int i = 0; i < 64; ++i) {
    points.emplace_back(eye * squared_sine +
                        Eigen::AngleAxisd(i * std::numbers::pi / 32, eye.normalized()) * radial);
  }
  return points;
}

}  // namespace

ProjectedPrimitive::ProjectedPrimitive(const Primitive& primitive, const Calibration& camera)
    : shape_(primitive.shape),
      primitive_from_world_(primitive.world_from_primitive.linear().inverse()),
      eye_(primitive_from_world_ *
           (camera.Position() - primitive.world_from_primitive.translation())) {
  for (const Vector3d& point : SampleSilhouettePoints(shape_, eye_)) {
    const auto pixel = camera.Project(primitive.world_from_primitive * point);
    if (!pixel) {
      outline_.setEmpty();
      return;
    }
    outline_.extend(*pixel);
  }
}

std::optional<ProjectedPrimitive::Hit> ProjectedPrimitive::Trace(const Vector3d& ray) const {
  const Vector3d scaled_ray = primitive_from_world_ * ray;
  const double scale = scaled_ray.norm();
  const Vector3d direction = scaled_ray / scale;
  double distance = 0;
  double edge_distance = 0;  // From the ray to the silhouette, in about half outline sides.
  Vector3d normal;
  if (shape_ == Primitive::Shape::kSphere) {
    const double nearest = -eye_.dot(direction);
    const double off_centre = (eye_ + nearest * direction).norm();
    edge_distance = 1 - off_centre;
    distance = nearest - std::sqrt(std::max(0.0, 1 - off_centre * off_centre));
    normal = eye_ + distance * direction;
  } else {
    const Eigen::Array3d middle = -eye_.array() / direction.array();
    const Eigen::Array3d half_span = direction.array().abs().inverse();
    int face = 0;
    distance = (middle - half_span).maxCoeff(&face);
    edge_distance = ((middle + half_span).minCoeff() - distance) / 3;
    normal = -direction[face] * Vector3d::Unit(face);
  }
  const double coverage = std::min(1.0, edge_distance * outline_.sizes().minCoeff() / 2 + 0.5);
  if (!(coverage > 0 && distance > 0)) return std::nullopt;
  return Hit{coverage, distance / scale, eye_ + distance * direction,
             (primitive_from_world_.transpose() * normal).normalized()};
}

}  // namespace epipole::synth
