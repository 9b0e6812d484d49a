#include "core/geometry/ground_plane.h"
#include "core/base/limits.h"

#include <Eigen/Geometry>
#include <algorithm>
#include <vector>

namespace epipole {
namespace {

using Eigen::Vector2d;
using Eigen::Vector3d;

constexpr double kMaxCoordinateM = 1e8;  // Exceeds the range of any map projection.
constexpr double kMinSideM = 0.5;
constexpr double kMinCameraHeightM = 0.05;
constexpr double kMaxCameraHeightM = 120;
constexpr double kMinPersonPixels = 16;
constexpr double kMaxRangeM = 2000;
constexpr double kMinCoverageHeightRatio = 0.05;  // Person size over image height.
constexpr double kHalfWidthM = 0.27;
constexpr int kSamplesPerAxis = 32;

template <typename Visit>
void ForEachSample(const Camera& camera, const Visit& visit) {
  for (int row = 0; row <= kSamplesPerAxis; ++row) {
    for (int column = 0; column <= kSamplesPerAxis; ++column) {
      visit(camera.Bounds().size.cwiseProduct(Vector2d(column, row) / kSamplesPerAxis));
    }
  }
}

// Returns the bounds of the ray segments that could hit a person of at least kMinPersonPixels.
Eigen::AlignedBox2d ComputeCameraFootprint(const Camera& camera) {
  const Calibration& calibration = *camera.calibration;
  const Vector3d origin = calibration.Position();
  const double range =
      std::min(kNominalHeightM * calibration.intrinsics(1, 1) / kMinPersonPixels, kMaxRangeM);
  Eigen::AlignedBox2d footprint;
  ForEachSample(camera, [&](const Vector2d& pixel) {
    const auto ray = calibration.BackProject(pixel);
    if (!ray) return;
    const double ground_distance = -origin.z() / ray->z();
    const double head_distance = (kNominalHeightM - origin.z()) / ray->z();
    const double near = std::max(0.0, std::min(ground_distance, head_distance));
    const double far = std::min(range, std::max(ground_distance, head_distance));
    if (!(near < far)) return;
    for (const double length : {near, far}) footprint.extend((origin + length * *ray).head<2>());
  });
  return footprint;
}

GroundArea ExpandToIntegerMetres(const Eigen::AlignedBox2d& box) {
  return {(box.min().array() - kMinSideM).floor(), (box.max().array() + kMinSideM).ceil()};
}

absl::Status ValidateAboveGround(const Camera& camera) {
  if (!camera.calibration) {
    return InvalidArgument(
        "it has no calibration, without which people cannot be located on the floor");
  }
  const Vector3d position = camera.calibration->Position();
  if (!(position.head<2>().cwiseAbs().maxCoeff() < kMaxCoordinateM / 2)) {
    return InvalidArgument("it is over ", kMaxCoordinateM / 2, " m from the origin");
  }
  if (position.z() < kMinCameraHeightM) {
    return InvalidArgument(
        "it is at z = ", position.z(),
        " m, which is not above a floor at z = 0; z must point up from the floor, and "
        "R and t must take the world to the camera");
  }
  if (position.z() > kMaxCameraHeightM) {
    return InvalidArgument("it is ", position.z(), " m above the floor, and the limit is ",
                           kMaxCameraHeightM, "; is t in metres?");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Validate(const GroundArea& area) {
  if ((area.Size().array() >= kMinSideM).all() &&
      (area.min_corner.array() >= -kMaxCoordinateM).all() &&
      (area.max_corner.array() <= kMaxCoordinateM).all()) {
    return absl::OkStatus();
  }
  return InvalidArgument("the area is ", area.min_corner.x(), ",", area.min_corner.y(), ",",
                         area.max_corner.x(), ",", area.max_corner.y(),
                         "; it must be the lowest x and y and then the highest, at least ",
                         kMinSideM, " m apart and within ", kMaxCoordinateM, " m of the origin");
}

absl::Status ValidateGroundPlane(const Rig& rig) {
  if (rig.floor == false) {
    return InvalidArgument(
        "the rig says that it has no floor, and people are tracked on one; move the calibration's "
        "origin to the floor with z up, or track from initial boxes");
  }
  for (const Camera& camera : rig.cameras) {
    RETURN_IF_ERROR(AnnotateCamera(camera.id, ValidateAboveGround(camera)));
  }
  if (std::ranges::all_of(rig.cameras,
                          [](auto& camera) { return ComputeCameraFootprint(camera).isEmpty(); })) {
    return InvalidArgument(
        "no camera could detect a person standing at z = 0; check that z points up, and that "
        "t is in metres");
  }
  return absl::OkStatus();
}

GroundArea ComputeVisibleArea(const Rig& rig) {
  Eigen::AlignedBox2d footprint;
  for (const Camera& camera : rig.cameras) footprint.extend(ComputeCameraFootprint(camera));
  return ExpandToIntegerMetres(footprint);
}

GroundArea ComputeCoverageArea(const Rig& rig, double max_area_m2) {
  struct Sample {
    Vector2d point;
    double largest_ratio = 0;  // A person's size at `point` over the image height.
    double second_ratio = 0;
  };
  const GroundArea visible = ComputeVisibleArea(rig);
  std::vector<Sample> samples;
  for (const Camera& source_camera : rig.cameras) {
    ForEachSample(source_camera, [&](const Vector2d& pixel) {
      const auto point = BackProjectToGround(*source_camera.calibration, pixel);
      if (!point || !visible.Contains(*point)) return;
      Sample& sample = samples.emplace_back(*point);
      for (const Camera& camera : rig.cameras) {
        const auto box = ProjectCylinder(*camera.calibration, *point, kNominalHeightM);
        if (!box || !(ComputeOverlapRatio(*box, camera.Bounds()) > 0.2)) continue;
        const double size = box->size.maxCoeff() / camera.height;
        sample.second_ratio = std::max(sample.second_ratio, std::min(sample.largest_ratio, size));
        sample.largest_ratio = std::max(sample.largest_ratio, size);
      }
    });
  }
  const bool overlaps = std::ranges::any_of(
      samples, [](auto& s) { return s.second_ratio > kMinCoverageHeightRatio; });
  const auto size = overlaps ? &Sample::second_ratio : &Sample::largest_ratio;
  std::ranges::stable_sort(samples, std::greater(), size);
  Eigen::AlignedBox2d bounds(samples.empty() ? (visible.min_corner + visible.max_corner) / 2
                                             : samples[0].point);
  for (const Sample& sample : samples) {
    const Eigen::AlignedBox2d expanded = bounds.merged(Eigen::AlignedBox2d(sample.point));
    if (sample.*size < kMinCoverageHeightRatio ||
        ExpandToIntegerMetres(expanded).Size().prod() > max_area_m2)
      break;
    bounds = expanded;
  }
  return ExpandToIntegerMetres(bounds);
}

std::optional<Box> ProjectCylinder(const Calibration& camera, const Vector2d& point,
                                   double height_m) {
  const Vector3d body_centre(point.x(), point.y(), height_m / 2);
  const auto centre = camera.Project(body_centre);
  if (!centre) return std::nullopt;
  const Vector3d lateral = (body_centre - camera.Position()).unitOrthogonal();
  auto side = camera.Project(body_centre + kHalfWidthM * lateral);
  if (!side) side = camera.Project(body_centre - kHalfWidthM * lateral);
  if (!side) return std::nullopt;
  const double half_width = (*side - *centre).norm();
  Eigen::AlignedBox2d extent(centre->array() - half_width, centre->array() + half_width);
  for (const double z : {0.0, height_m}) {
    if (const auto end = camera.Project({point.x(), point.y(), z})) extent.extend(*end);
  }
  return Box::FromCentre(extent.center(), extent.sizes());
}

std::optional<Vector2d> BackProjectToGround(const Calibration& camera, const Vector2d& pixel) {
  const auto ray = camera.BackProject(pixel);
  if (!ray) return std::nullopt;
  const Vector3d origin = camera.Position();
  const double length = (kNominalHeightM / 2 - origin.z()) / ray->z();
  if (!(length > 0 && length < kMaxRangeM)) return std::nullopt;
  return (origin + length * *ray).head<2>();
}

}  // namespace epipole
