// ROS camera_info. For a stereo pair, the rectification and the right camera's Tx give the poses.
#include <Eigen/LU>

#include "absl/strings/ascii.h"
#include "core/calibration/formats/formats.h"

namespace epipole::calibration {

bool IsRos(const json& document) {
  const FieldReader fields(document);
  return fields.Has({"rectification_matrix"}) && !fields.Has({"tvec"});
}

absl::StatusOr<ParsedCalibration> ReadRos(const json& document) {
  const FieldReader fields(document);
  const std::string model = absl::AsciiStrToLower(fields.GetString({"distortion_model"}));
  if (!model.empty() && model != "plumb_bob" && model != "rational_polynomial" &&
      model != "equidistant" && model != "fisheye") {
    return InvalidArgument("\"distortion_model\" is '", model.substr(0, 40),
                           "'; it must be plumb_bob, rational_polynomial or equidistant");
  }
  ASSIGN_OR_RETURN(ParsedCalibration parsed, ReadOpenCv(document));
  ParsedCamera& camera = parsed.cameras[0];
  // camera_name is often "narrow_stereo/left" or identical for all cameras; prefer the file name.
  if (!camera.name.empty()) camera.aliases = {std::exchange(camera.name, "")};
  ASSIGN_OR_RETURN(const Eigen::Matrix3d rectification,
                   fields.GetMatrix({"rectification_matrix"}, 3, 3));
  ASSIGN_OR_RETURN(const auto projection, fields.GetMatrix({"projection_matrix"}, 3, 4));
  camera.has_pose = !projection.col(3).isZero(0);
  camera.calibration.rotation = rectification.transpose();
  if (camera.has_pose) {
    camera.calibration.translation = rectification.transpose() *
                                     Eigen::Matrix3d(projection.leftCols(3)).inverse() *
                                     Eigen::Vector3d(projection.col(3));
  }
  return ParsedCalibration{.format = "ROS camera_info",
                           .cameras = {camera},
                           .metres_per_unit = 1,
                           .has_ground_plane = false};
}

bool IsRosIni(std::string_view text) {
  return text.contains("[image]") && text.contains("\ncamera matrix");
}

void SetLeftCameraPose(ParsedCalibration& parsed) {
  if (parsed.cameras.size() != 2 || parsed.cameras[0].has_pose == parsed.cameras[1].has_pose)
    return;
  for (ParsedCamera& camera : parsed.cameras) camera.has_pose = true;
}

}  // namespace epipole::calibration
