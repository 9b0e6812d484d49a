// Kalibr's camchain, in which each camera's pose is relative to the previous camera.
#include "absl/strings/ascii.h"
#include "core/calibration/formats/formats.h"

namespace epipole::calibration {
namespace {

absl::StatusOr<Lens> ReadLens(const FieldReader& fields) {
  const std::string projection = absl::AsciiStrToLower(fields.GetString({"camera_model"}));
  const std::string model = absl::AsciiStrToLower(fields.GetString({"distortion_model"}));
  if (projection == "pinhole") {
    if (model == "none") return Lens();
    if (model == "radtan") return fields.GetDistortion({"distortion_coeffs"}, LensModel::kPinhole);
    if (model == "equidistant")
      return fields.GetDistortion({"distortion_coeffs"}, LensModel::kFisheye);
  }
  return InvalidArgument("its model is '", projection.substr(0, 40), "-", model.substr(0, 40),
                         "'; calibrate it as pinhole-radtan or pinhole-equi");
}

absl::Status ReadKalibrCamera(const FieldReader& fields, const Calibration* previous,
                              ParsedCamera& camera) {
  Calibration& calibration = camera.calibration;
  ASSIGN_OR_RETURN(calibration.lens, ReadLens(fields));
  ASSIGN_OR_RETURN(const auto k, fields.GetNumbers({"intrinsics"}, {4}));
  calibration.intrinsics << k[0], 0, k[2], 0, k[1], k[3], 0, 0, 1;
  RETURN_IF_ERROR(fields.ReadSize({"resolution"}, camera));
  if (fields.Has({"timeshift_cam_imu"})) {
    // Kalibr defines t_imu = t_cam + shift.
    ASSIGN_OR_RETURN(const auto shift, fields.GetNumbers({"timeshift_cam_imu"}, {1}));
    camera.time_offset_s = shift[0];
  }
  if (previous == nullptr && !fields.Has({"T_cam_imu"})) return absl::OkStatus();

  const bool is_chained =
      previous != nullptr && (fields.Has({"T_cn_cnm1"}) || !fields.Has({"T_cam_imu"}));
  ASSIGN_OR_RETURN(const Eigen::Matrix4d cam_from_parent,
                   fields.GetMatrix({is_chained ? "T_cn_cnm1" : "T_cam_imu"}, 4, 4));
  const Calibration parent = is_chained ? *previous : Calibration();
  calibration.rotation = cam_from_parent.topLeftCorner<3, 3>() * parent.rotation;
  calibration.translation = cam_from_parent.topLeftCorner<3, 3>() * parent.translation +
                            cam_from_parent.topRightCorner<3, 1>();
  return absl::OkStatus();
}

}  // namespace

bool IsKalibr(const json& document) {
  return FieldReader(FieldReader(document).Get({"cam0"})).Has({"camera_model", "intrinsics"});
}

absl::StatusOr<ParsedCalibration> ReadKalibr(const json& document) {
  const FieldReader chain(document);
  // The world is the first camera's frame, or the IMU's.
  ParsedCalibration parsed{.format = "Kalibr", .metres_per_unit = 1, .has_ground_plane = false};
  for (std::string name = "cam0"; chain.Has({name});
       name = absl::StrCat("cam", parsed.cameras.size())) {
    ParsedCamera camera{name};
    const Calibration* previous =
        parsed.cameras.empty() ? nullptr : &parsed.cameras.back().calibration;
    RETURN_IF_ERROR(
        AnnotateCamera(name, ReadKalibrCamera(FieldReader(chain.Get({name})), previous, camera)));
    if (camera.time_offset_s != 0) {
      parsed.messages.push_back(absl::StrCat("the time shift of camera '", name, "', ",
                                             camera.time_offset_s, " s, is added to its times"));
    }
    parsed.cameras.push_back(std::move(camera));
  }
  parsed.cameras[0].has_pose =
      parsed.cameras.size() > 1 || FieldReader(chain.Get({"cam0"})).Has({"T_cam_imu"});
  return parsed;
}

}  // namespace epipole::calibration
