#include "core/calibration/formats/formats.h"

namespace epipole::calibration {
namespace {

absl::Status ReadPanopticCamera(const FieldReader& fields, ParsedCamera& camera) {
  Calibration& calibration = camera.calibration;
  RETURN_IF_ERROR(fields.ReadSize({"resolution"}, camera));
  ASSIGN_OR_RETURN(calibration.intrinsics, fields.GetMatrix({"K"}, 3, 3));
  ASSIGN_OR_RETURN(calibration.lens, fields.GetDistortion({"distCoef"}, LensModel::kPinhole));
  RETURN_IF_ERROR(fields.ReadPose({"R"}, {"t"}, camera));
  // The dome's ground plane is y = 0, with y down.
  calibration.rotation *= Eigen::Matrix3d{{1, 0, 0}, {0, 0, -1}, {0, 1, 0}};
  camera.aliases = {absl::StrCat(fields.GetString({"type"}), "_", camera.name)};
  return absl::OkStatus();
}

}  // namespace

bool IsPanoptic(const json& document) {
  const FieldReader fields(document);
  const json& cameras = fields.Get({"cameras"});
  if (!cameras.is_array() || cameras.empty()) return false;
  const FieldReader first(cameras[0]);
  return first.Has({"distCoef"}) && (fields.Has({"calibDataSource"}) || first.Has({"panel"}));
}

absl::StatusOr<ParsedCalibration> ReadPanoptic(const json& document) {
  const FieldReader fields(document);
  ParsedCalibration parsed{
      .format = "CMU Panoptic",
      .metres_per_unit = 0.01,
      .has_ground_plane = true,
      .messages = {"its world has y down, so its x, z and -y become x, y and z"}};
  for (const json& entry : fields.Get({"cameras"})) {
    const FieldReader camera_fields(entry);
    ParsedCamera& camera = parsed.cameras.emplace_back(camera_fields.GetString({"name"}));
    RETURN_IF_ERROR(AnnotateCamera(camera.name, ReadPanopticCamera(camera_fields, camera)));
  }
  return parsed;
}

}  // namespace epipole::calibration
