#include "core/calibration/formats/mot_benchmark.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "core/base/directory.h"
#include "core/base/limits.h"
#include "core/calibration/formats/formats.h"
#include "core/parsing/document_parser.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<Calibration> ReadCameraFiles(const fs::path& intrinsic, const fs::path& extrinsic) {
  nlohmann::json merged;
  for (const fs::path& file : {intrinsic, extrinsic}) {
    ASSIGN_OR_RETURN(const auto document, AnnotateStatus(file.string(), ReadDocument(file)));
    if (document.is_object()) merged.update(document);
  }
  const std::string context =
      absl::StrCat(extrinsic.string(), " with ", intrinsic.filename().string());
  ASSIGN_OR_RETURN(const auto parsed, AnnotateStatus(context, calibration::ReadOpenCv(merged)));
  if (!parsed.cameras[0].has_pose)
    return InvalidArgument(extrinsic.string(), ": \"rvec\" is missing");
  return parsed.cameras[0].calibration;
}

// Some benchmarks have z down. MultiviewX has a left-handed world frame, so visible points have
// negative depth. Both are corrected, which negates y.
void NormaliseWorldFrame(MotBenchmarkRig& benchmark) {
  double height = 0, descent = 0;
  for (const Camera& camera : benchmark.rig.cameras) {
    const Calibration& calibration = *camera.calibration;
    height += calibration.Position().z();
    // A camera's y axis and optical axis both point towards the ground plane.
    descent -= calibration.rotation(1, 2) + calibration.rotation(2, 2);
  }
  const double up = height < 0 ? -1 : 1, forward = up * descent < 0 ? -1 : 1;
  benchmark.spec.mirrored = up * forward < 0;
  for (Camera& camera : benchmark.rig.cameras) {
    Calibration& calibration = *camera.calibration;
    calibration.rotation =
        forward * calibration.rotation * Eigen::Vector3d(1, up * forward, up).asDiagonal();
    calibration.translation *= forward;
  }
}

// Returns the published camera positions in metres, to 0.1 m, or none if they are not known.
std::vector<Eigen::Vector2d> GetPublishedPositions(std::string_view benchmark) {
  if (benchmark == "Wildtrack") {
    return {{9.1, -5.8}, {-1.1, 23.8},  {9.0, 17.7}, {9.0, -5.8},
            {-4.0, 9.4}, {-1.6, -10.6}, {11.8, 1.9}};
  }
  if (benchmark != "MultiviewX") return {};
  return {{6.7, -15.7}, {4.4, -0.8}, {17.0, -0.9}, {23.9, -19.5}, {23.9, -7.7}, {1.0, -7.8}};
}

}  // namespace

bool HasBenchmarkCameras(const MotBenchmarkRig& benchmark) {
  const auto& [spec, rig] = benchmark;
  if (std::ssize(rig.cameras) != spec.camera_count) return false;
  const std::vector<Eigen::Vector2d> positions = GetPublishedPositions(spec.name);
  int match_count = 0;
  for (size_t i = 0; i < rig.cameras.size(); ++i) {
    const Calibration& calibration = *rig.cameras[i].calibration;
    const Eigen::Vector3d position = calibration.Position();
    // Without positions, the evidence is the handedness, the unit and the image size.
    const Eigen::Array2d size = 2 * calibration.intrinsics.col(2).head<2>();
    const bool matches =
        positions.empty()
            ? spec.mirrored && position.z() > 2 && position.z() < 100 &&
                  (size / spec.image_size.array().cast<double>() - 1).abs().maxCoeff() < 0.1
            : (position.head<2>() - positions[i]).norm() < 0.5;
    match_count += matches ? 1 : 0;
  }
  return 2 * match_count > spec.camera_count;
}

void SetMetresPerUnit(double metres_per_unit, MotBenchmarkRig& benchmark) {
  for (Camera& camera : benchmark.rig.cameras)
    camera.calibration->translation *= metres_per_unit / benchmark.spec.metres_per_unit;
  benchmark.spec.metres_per_unit = metres_per_unit;
}

absl::StatusOr<MotBenchmarkRig> ReadMotBenchmarkCalibration(const fs::path& directory) {
  std::vector<fs::path> extrinsics = ListEntries(ResolvePathIgnoringCase(directory, "extrinsic"));
  std::erase_if(extrinsics, [](const fs::path& file) {
    return !absl::StartsWithIgnoreCase(file.filename().string(), "extr_") ||
           !absl::EqualsIgnoreCase(file.extension().string(), ".xml");
  });
  // Wildtrack's frames are already undistorted.
  const auto undistorted = FindFileIgnoringCase(directory, "intrinsic_zero");
  const auto specs = undistorted ? GetMotBenchmarks().first(1) : GetMotBenchmarks().subspan(1);
  RETURN_IF_ERROR(AnnotateStatus((directory / "extrinsic/extr_*.xml").string(),
                                 ValidateCameraCount(std::ssize(extrinsics))));
  auto spec = std::ranges::find(specs, std::ssize(extrinsics), &MotBenchmarkSpec::camera_count);
  if (spec == specs.end()) spec = specs.begin();
  MotBenchmarkRig benchmark{*spec, {.fps = spec->fps, .floor = true}};
  const fs::path intrinsics = undistorted.value_or(ResolvePathIgnoringCase(directory, "intrinsic"));
  for (const fs::path& extrinsic : extrinsics) {
    const std::string name = "intr_" + extrinsic.filename().string().substr(5);
    Camera camera{absl::StrCat("C", benchmark.rig.cameras.size() + 1), spec->image_size.x(),
                  spec->image_size.y()};
    ASSIGN_OR_RETURN(camera.calibration,
                     ReadCameraFiles(ResolvePathIgnoringCase(intrinsics, name), extrinsic));
    camera.calibration->translation *= spec->metres_per_unit;
    benchmark.rig.cameras.push_back(std::move(camera));
  }
  NormaliseWorldFrame(benchmark);
  RETURN_IF_ERROR(AnnotateStatus(directory.string(), Validate(benchmark.rig)));
  return benchmark;
}

}  // namespace epipole
