// DeepStream's camInfo files and the AI City Challenge's calibration.json.
#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "core/calibration/formats/formats.h"
#include "core/calibration/formats/projection_matrix.h"

namespace epipole::calibration {
namespace {

constexpr std::string_view kCentredMatrixKey = "projectionMatrix_3x4";
const FieldReader::Names kMatrixNames = {"projectionMatrix_3x4_w2p", kCentredMatrixKey,
                                         "camera projection matrix"};

// Whether the camera faces away from the plane z = 0 and is upside down.
bool IsInverted(const ParsedCamera& camera) {
  const Calibration& calibration = camera.calibration;
  const Eigen::Vector3d ground_normal_in_cam =
      calibration.rotation.col(2) * (calibration.Position().z() < 0 ? -1 : 1);
  return ground_normal_in_cam.y() + ground_normal_in_cam.z() > 0.7;
}

absl::Status ReadSensor(const FieldReader& sensor, ParsedCamera& camera,
                        ParsedCalibration& parsed) {
  json attributes;
  for (const json& attribute : sensor.Get({"attributes"})) {
    const FieldReader pair(attribute);
    if (!pair.GetString({"value"}).empty())
      attributes[pair.GetString({"name"})] = pair.GetString({"value"});
  }
  const FieldReader attribute_fields(attributes);
  RETURN_IF_ERROR(attribute_fields.ReadSize({"frameWidth"}, {"frameHeight"}, camera));
  if (double fps = 0; absl::SimpleAtod(attribute_fields.GetString({"fps"}), &fps) && fps > 0)
    parsed.fps = fps;

  Calibration& calibration = camera.calibration;
  // Prefer these two: cameraMatrix is fitted to separate points and is less accurate.
  if (sensor.Has({"intrinsicMatrix"}) && sensor.Has({"extrinsicMatrix"})) {
    ASSIGN_OR_RETURN(calibration.intrinsics, sensor.GetMatrix({"intrinsicMatrix"}, 3, 3));
    ASSIGN_OR_RETURN(const auto pose, sensor.GetMatrix({"extrinsicMatrix"}, 3, 4));
    calibration.rotation = pose.leftCols(3);
    calibration.translation = pose.col(3);
  } else if (sensor.Has({"cameraMatrix"})) {
    ASSIGN_OR_RETURN(const auto projection, sensor.GetMatrix({"cameraMatrix"}, 3, 4));
    ASSIGN_OR_RETURN(calibration, DecomposeProjection(projection));
  } else {
    camera.has_pose = false;
  }
  return absl::OkStatus();
}

}  // namespace

bool IsNvidiaSensors(const json& document) {
  return FieldReader(document).Get({"sensors"}).is_array();
}

absl::StatusOr<ParsedCalibration> ReadNvidiaSensors(const json& document) {
  const FieldReader fields(document);
  ParsedCalibration parsed{
      .format = "NVIDIA calibration.json", .metres_per_unit = 1, .has_ground_plane = true};
  for (const json& entry : fields.Get({"sensors"})) {
    const FieldReader sensor(entry);
    if (sensor.Has({"type"}) && !absl::EqualsIgnoreCase(sensor.GetString({"type"}), "camera"))
      continue;
    RETURN_IF_ERROR(ValidateParsedCameraCount(parsed.cameras.size() + 1));
    ParsedCamera& camera = parsed.cameras.emplace_back(sensor.GetString({"id"}));
    RETURN_IF_ERROR(AnnotateCamera(camera.name, ReadSensor(sensor, camera, parsed)));
  }
  return parsed;
}

bool IsProjectionMatrix(const json& document) { return FieldReader(document).Has(kMatrixNames); }

absl::StatusOr<ParsedCalibration> ReadProjectionMatrix(const json& document) {
  const FieldReader fields(document);
  ParsedCamera camera{.has_centred_origin =
                          &fields.Get(kMatrixNames) == &fields.Get({kCentredMatrixKey})};
  ASSIGN_OR_RETURN(const auto projection, fields.GetMatrix(kMatrixNames, 3, 4));
  ASSIGN_OR_RETURN(camera.calibration, DecomposeProjection(projection));
  return ParsedCalibration{"NVIDIA projection matrix", {camera}};
}

void MakeRightHanded(ParsedCalibration& parsed) {
  if (!std::ranges::all_of(parsed.cameras, IsInverted)) return;
  for (ParsedCamera& camera : parsed.cameras) {
    camera.calibration.rotation *= Eigen::Vector3d(-1, 1, -1).asDiagonal();
    camera.calibration.translation *= -1;
  }
  parsed.messages.emplace_back("its world is left-handed, so y is negated");
}

}  // namespace epipole::calibration
