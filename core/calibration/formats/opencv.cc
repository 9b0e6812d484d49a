// cv::FileStorage output. Keys are application-defined, so all common ones are accepted.
#include "absl/strings/ascii.h"
#include "core/calibration/formats/formats.h"

namespace epipole::calibration {
namespace {

const FieldReader::Names kIntrinsics = {"camera_matrix",    "K",          "mtx",
                                        "intrinsic_matrix", "intrinsics", "intrinsic"};
const FieldReader::Names kDistortion = {"distortion_coefficients",
                                        "distortion_coeffs",
                                        "dist_coeffs",
                                        "dist_coeff",
                                        "dist_coef",
                                        "distortion",
                                        "dist",
                                        "D"};
const FieldReader::Names kRotation = {"rvec", "rotation_vector", "rotation_matrix", "rotation",
                                      "R"};
const FieldReader::Names kTranslation = {"tvec", "translation_vector", "translation", "T"};
const FieldReader::Names kLeftIntrinsics = {"M1", "K1", "camera_matrix_1"};

absl::StatusOr<LensModel> ReadLensModel(const FieldReader& fields) {
  ASSIGN_OR_RETURN(const bool fisheye, fields.GetBool({"fisheye_model", "fisheye"}));
  const std::string model =
      absl::AsciiStrToLower(fields.GetString({"distortion_model", "camera_model", "model"}));
  const bool is_fisheye = fisheye || model == "fisheye" || model == "equidistant";
  return is_fisheye ? LensModel::kFisheye : LensModel::kPinhole;
}

absl::Status ReadIntrinsics(const FieldReader& fields, FieldReader::Names intrinsics,
                            FieldReader::Names distortion, ParsedCamera& camera) {
  RETURN_IF_ERROR(fields.ReadSize({"image_size", "img_size", "resolution"}, camera));
  RETURN_IF_ERROR(fields.ReadSize({"image_width", "width"}, {"image_height", "height"}, camera));
  ASSIGN_OR_RETURN(camera.calibration.intrinsics, fields.GetMatrix(intrinsics, 3, 3));
  ASSIGN_OR_RETURN(const LensModel model, ReadLensModel(fields));
  // Required: otherwise coefficients under an unknown key would be read as zero distortion.
  ASSIGN_OR_RETURN(camera.calibration.lens, fields.GetDistortion(distortion, model));
  return absl::OkStatus();
}

}  // namespace

bool IsOpenCv(const json& document) {
  const FieldReader fields(document);
  return fields.Has(kIntrinsics) || (fields.Has(kRotation) && fields.Has(kTranslation));
}

absl::StatusOr<ParsedCalibration> ReadOpenCv(const json& document) {
  const FieldReader fields(document);
  ParsedCamera camera{fields.GetString({"camera_name"})};
  // A dump of a ROS message has an R that is a rectification, not a pose.
  camera.has_pose = fields.Has(kTranslation) || !fields.Has({"P"});
  if (camera.has_pose) RETURN_IF_ERROR(fields.ReadPose(kRotation, kTranslation, camera));
  RETURN_IF_ERROR(ReadIntrinsics(fields, kIntrinsics, kDistortion, camera));
  return ParsedCalibration{"OpenCV", {camera}};
}

bool IsOpenCvStereo(const json& document) {
  const FieldReader fields(document);
  return fields.Has(kLeftIntrinsics) && !fields.Has(kIntrinsics) &&
         fields.Get(kLeftIntrinsics).is_structured();
}

absl::StatusOr<ParsedCalibration> ReadOpenCvStereo(const json& document) {
  const FieldReader fields(document);
  ParsedCamera left{.name = "cam1", .aliases = {"left"}};
  ParsedCamera right{.name = "cam2", .aliases = {"right"}};
  RETURN_IF_ERROR(ReadIntrinsics(fields, kLeftIntrinsics, {"D1", "dist_coeffs_1"}, left));
  RETURN_IF_ERROR(
      ReadIntrinsics(fields, {"M2", "K2", "camera_matrix_2"}, {"D2", "dist_coeffs_2"}, right));
  RETURN_IF_ERROR(fields.ReadPose({"R"}, {"T"}, right));
  left.has_pose = right.has_pose;
  // The world is the first camera's frame.
  return ParsedCalibration{
      .format = "OpenCV stereo", .cameras = {left, right}, .has_ground_plane = false};
}

}  // namespace epipole::calibration
