// The variables of a MAT-file: DANNCE's and Label3D's parameters, or structs of MATLAB's
// cameraParameters and stereoParameters.
#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "core/calibration/formats/formats.h"

namespace epipole::calibration {
namespace {

const FieldReader::Names kMatlabIntrinsics = {"K", "IntrinsicMatrix"};
const FieldReader::Names kMatlabRadial = {"RDistort", "RadialDistortion"};
const FieldReader::Names kMatlabTangential = {"TDistort", "TangentialDistortion"};

bool IsMatlabCamera(const json& value) { return FieldReader(value).Has(kMatlabIntrinsics); }
bool IsMatlabStereo(const json& value) {
  return FieldReader(value).Get({"CameraParameters1"}).is_object();
}
bool IsMatlabCameraList(const json& value) {
  return value.is_array() && std::any_of(value.begin(), value.end(), IsMatlabCamera);
}

std::optional<double> FindMatlabUnit(const FieldReader& fields) {
  static const std::map<std::string, double> metres_per_unit = {
      {"mm", 1e-3}, {"millimeters", 1e-3}, {"cm", 1e-2},   {"centimeters", 1e-2},
      {"m", 1},     {"meters", 1},         {"in", 0.0254}, {"inches", 0.0254}};
  const auto found = metres_per_unit.find(absl::AsciiStrToLower(fields.GetString({"WorldUnits"})));
  return found == metres_per_unit.end() ? std::nullopt : std::optional(found->second);
}

absl::Status ReadMatlabCamera(const json& value, ParsedCamera& camera) {
  const FieldReader fields(value);
  Calibration& calibration = camera.calibration;
  ASSIGN_OR_RETURN(calibration.intrinsics, fields.GetMatrix(kMatlabIntrinsics, 3, 3));
  RETURN_IF_ERROR(fields.ReadPose({"r", "RotationMatrix"}, {"t", "TranslationVector"}, camera));
  // A matrix for row vectors is transposed. RotationMatrix always is, R2022b's R never is, and
  // DANNCE's rotation has the same form as its K.
  const bool is_k_transposed = !calibration.intrinsics.bottomLeftCorner<1, 2>().isZero(0);
  const bool is_dannce = value.contains("r") || fields.Has({"RDistort"});
  const bool is_rotation_transposed = !fields.Has({"r"}) || (is_dannce && is_k_transposed);
  if (is_k_transposed) calibration.intrinsics.transposeInPlace();
  if (is_rotation_transposed && fields.GetNumbers({"r", "RotationMatrix"}, {9}).ok())
    calibration.rotation.transposeInPlace();
  calibration.intrinsics.topRightCorner<2, 1>().array() -= 1;  // MATLAB's first pixel is (1, 1).

  ASSIGN_OR_RETURN(std::vector<double> coefficients, fields.GetNumbers(kMatlabRadial, {2, 3, 6}));
  ASSIGN_OR_RETURN(const auto tangential, fields.GetNumbers(kMatlabTangential, {2}));
  coefficients.insert_range(coefficients.begin() + 2, tangential);
  ASSIGN_OR_RETURN(calibration.lens, Lens::Create(LensModel::kPinhole, coefficients));
  RETURN_IF_ERROR(fields.ReadSize({"ImageSize"}, camera));
  std::swap(camera.width, camera.height);  // ImageSize is [rows, columns].
  return absl::OkStatus();
}

absl::Status AddMatlabCamera(const std::string& name, const json& value,
                             ParsedCalibration& parsed) {
  const FieldReader fields(value);
  if (parsed.cameras.empty()) parsed.metres_per_unit = FindMatlabUnit(fields);
  if (parsed.metres_per_unit != FindMatlabUnit(fields))
    return InvalidArgument("its cameras have different WorldUnits");
  const absl::Status status = ReadMatlabCamera(value, parsed.cameras.emplace_back(name));
  return name.empty() ? status : AnnotateCamera(name, status);
}

absl::Status AddMatlabStereoPair(const FieldReader& fields, ParsedCalibration& parsed) {
  RETURN_IF_ERROR(AddMatlabCamera("cam1", fields.Get({"CameraParameters1"}), parsed));
  RETURN_IF_ERROR(AddMatlabCamera("cam2", fields.Get({"CameraParameters2"}), parsed));
  ParsedCamera &left = parsed.cameras[0], &right = parsed.cameras[1];
  // RotationOfCamera2 is for row vectors, whatever the form of K.
  ASSIGN_OR_RETURN(right.calibration.rotation, fields.GetMatrix({"RotationOfCamera2"}, 3, 3));
  right.calibration.rotation.transposeInPlace();
  ASSIGN_OR_RETURN(right.calibration.translation, fields.GetMatrix({"TranslationOfCamera2"}, 3, 1));
  left.has_pose = right.has_pose = true;
  left.aliases = {"left"};
  right.aliases = {"right"};
  parsed.has_ground_plane = false;  // The world is the first camera's frame.
  return absl::OkStatus();
}

std::vector<std::string> FindCalibrationVariables(const json& variables) {
  std::vector<std::string> names = GetSortedKeys(variables);
  std::erase_if(names, [&](const std::string& name) {
    const json& value = variables[name];
    return !IsMatlabCamera(value) && !IsMatlabStereo(value) && !IsMatlabCameraList(value);
  });
  // Label3D's export also has other copies of the parameters.
  if (std::ranges::contains(names, "params")) return {"params"};
  return names;
}

}  // namespace

bool IsMatlab(const json& variables) {
  return IsMatlabCamera(variables) || IsMatlabStereo(variables) ||
         !FindCalibrationVariables(variables).empty();
}

absl::StatusOr<ParsedCalibration> ReadMatlab(const json& variables) {
  ParsedCalibration parsed{"MATLAB or DANNCE"};
  const bool is_top_level = IsMatlabCamera(variables) || IsMatlabStereo(variables);
  const std::vector<std::string> names = FindCalibrationVariables(variables);
  if (!is_top_level && names.size() > 1) {
    for (const std::string& name : names) {
      if (!IsMatlabCamera(variables[name])) {
        return InvalidArgument("it holds several calibrations (", absl::StrJoin(names, ", "),
                               "); save one in a file of its own");
      }
      RETURN_IF_ERROR(AddMatlabCamera(name, variables[name], parsed));
    }
    return parsed;
  }
  const json& value = is_top_level ? variables : variables[names.front()];
  if (IsMatlabStereo(value)) {
    RETURN_IF_ERROR(AddMatlabStereoPair(FieldReader(value), parsed));
  } else if (value.is_object()) {
    RETURN_IF_ERROR(AddMatlabCamera("", value, parsed));
  } else {
    const json& camera_names = FieldReader(variables).Get({"camnames"});
    const bool has_names = camera_names.is_array() && camera_names.size() == value.size();
    for (size_t i = 0; i < value.size(); ++i) {
      const bool has_name = has_names && camera_names[i].is_string();
      RETURN_IF_ERROR(AddMatlabCamera(
          has_name ? ScalarToString(camera_names[i]) : absl::StrCat("Camera", i + 1), value[i],
          parsed));
    }
  }
  return parsed;
}

}  // namespace epipole::calibration
