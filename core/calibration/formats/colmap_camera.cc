#include "core/calibration/formats/colmap_camera.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "core/calibration/formats/lens_fit.h"

namespace epipole::calibration {
namespace {

using Eigen::Vector2d;

Vector2d DistortFov(const Vector2d& point, std::span<const double> k) {
  if (k[0] == 0) return point;
  return point.normalized() * std::atan(2 * point.norm() * std::tan(k[0] / 2)) / k[0];
}

Vector2d DistortDivision(const Vector2d& point, std::span<const double> k) {
  return 2 * point / (1 + std::sqrt(1 - 4 * k[0] * point.squaredNorm()));
}

Vector2d DistortEucm(const Vector2d& point, std::span<const double> k) {
  return point / (k[0] * std::sqrt(k[1] * point.squaredNorm() + 1) + 1 - k[0]);
}

// Returns the equidistant projection, scaled by a polynomial in its squared radius.
Vector2d DistortEquidistant(const Vector2d& point, std::initializer_list<double> radial) {
  const double angle = std::atan(point.norm());
  double factor = 1, power = 1;
  for (const double coefficient : radial) factor += coefficient * (power *= angle * angle);
  return point.normalized() * angle * factor;
}

Vector2d ComputeDecentring(const Vector2d& point, const Vector2d& weights) {
  return weights * point.squaredNorm() + 2 * weights.dot(point) * point;
}

// k1 k2 p1 p2 k3 k4 sx1 sy1.
Vector2d DistortThinPrism(const Vector2d& point, std::span<const double> k) {
  const Vector2d equidistant = DistortEquidistant(point, {});
  return DistortEquidistant(point, {k[0], k[1], k[4], k[5]}) +
         ComputeDecentring(equidistant, {k[3], k[2]}) +
         Vector2d(k[6], k[7]) * equidistant.squaredNorm();
}

// k0 to k5, p0 p1, s0 to s3.
Vector2d DistortRadTanThinPrism(const Vector2d& point, std::span<const double> k) {
  const Vector2d radial = DistortEquidistant(point, {k[0], k[1], k[2], k[3], k[4], k[5]});
  const double s = radial.squaredNorm();
  return radial + ComputeDecentring(radial, {k[6], k[7]}) +
         s * Vector2d(k[8] + k[9] * s, k[10] + k[11] * s);
}

constexpr std::string_view kSkewedPinhole = "SKEWED_PINHOLE";

// Indexed by COLMAP's model id. A `focal_count` of 0 marks a model that is not supported.
constexpr ColmapModel kColmapModels[] = {
    {"SIMPLE_PINHOLE", 1, 0},
    {"PINHOLE", 2, 0},
    {"SIMPLE_RADIAL", 1, 1},
    {"RADIAL", 1, 2},
    {"OPENCV", 2, 4},
    {"OPENCV_FISHEYE", 2, 4, LensModel::kFisheye},
    {"FULL_OPENCV", 2, 8},
    {"FOV", 2, 1, {}, DistortFov},
    {"SIMPLE_RADIAL_FISHEYE", 1, 1, LensModel::kFisheye},
    {"RADIAL_FISHEYE", 1, 2, LensModel::kFisheye},
    {"THIN_PRISM_FISHEYE", 2, 8, {}, DistortThinPrism},
    {"RAD_TAN_THIN_PRISM_FISHEYE", 2, 12, {}, DistortRadTanThinPrism},
    {"SIMPLE_DIVISION", 1, 1, {}, DistortDivision},
    {"DIVISION", 2, 1, {}, DistortDivision},
    {"SIMPLE_FISHEYE", 1, 0, LensModel::kFisheye},
    {"FISHEYE", 2, 0, LensModel::kFisheye},
    {"EUCM", 2, 2, {}, DistortEucm},
    {"EQUIRECTANGULAR", 0, 0},
    {kSkewedPinhole, 2, 1}};

}  // namespace

absl::StatusOr<const ColmapModel*> FindColmapModel(std::string_view name) {
  const ColmapModel* model =
      std::ranges::find(kColmapModels, absl::AsciiStrToUpper(name), &ColmapModel::name);
  if (model != std::end(kColmapModels) && model->focal_count != 0) return model;
  return InvalidArgument("the model ", name.substr(0, 40),
                         " has no OpenCV equivalent; use OPENCV or OPENCV_FISHEYE");
}

absl::StatusOr<const ColmapModel*> FindColmapModel(int id) {
  if (id >= 0 && id < std::ssize(kColmapModels)) return FindColmapModel(kColmapModels[id].name);
  return InvalidArgument("the model id ", id, " is unknown");
}

absl::StatusOr<double> SetColmapIntrinsics(const ColmapModel& model,
                                           std::span<const double> parameters,
                                           ParsedCamera& camera) {
  const size_t focal_count = model.focal_count;
  const std::span<const double> coefficients = parameters.subspan(focal_count + 2);
  Calibration& calibration = camera.calibration;
  // COLMAP has the centre of the first pixel at (0.5, 0.5).
  calibration.intrinsics << parameters[0], 0, parameters[focal_count] - 0.5, 0,
      parameters[focal_count - 1], parameters[focal_count + 1] - 0.5, 0, 0, 1;
  if (model.distort != nullptr) {
    const auto distort = [&](const Vector2d& point) { return model.distort(point, coefficients); };
    return AnnotateStatus(model.name, FitLens(distort, camera));
  }
  if (model.name == kSkewedPinhole) {
    calibration.intrinsics(0, 1) = coefficients[0];
  } else {
    ASSIGN_OR_RETURN(calibration.lens, Lens::Create(model.lens, coefficients));
  }
  return 0.0;
}

}  // namespace epipole::calibration
