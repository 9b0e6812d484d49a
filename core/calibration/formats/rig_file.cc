#include "core/calibration/formats/rig_file.h"

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "core/base/limits.h"
#include "core/parsing/json_object.h"

namespace epipole {
namespace {

template <int Rows, int Columns>
absl::StatusOr<Eigen::Matrix<double, Rows, Columns>> ReadMatrix(const JsonObject& object,
                                                                std::string_view key) {
  ASSIGN_OR_RETURN(const std::vector<double> numbers, object.GetNumbers(key));
  if (numbers.size() != Rows * Columns) {
    return InvalidArgument("\"", key, "\" has ", numbers.size(), " numbers; it must be ", Rows, "x",
                           Columns);
  }
  return Eigen::Matrix<double, Columns, Rows>(numbers.data()).transpose();
}

absl::StatusOr<Calibration> ReadCalibration(const JsonObject& object) {
  Calibration calibration;
  ASSIGN_OR_RETURN(calibration.intrinsics, (ReadMatrix<3, 3>(object, "K")));
  ASSIGN_OR_RETURN(calibration.rotation, (ReadMatrix<3, 3>(object, "R")));
  ASSIGN_OR_RETURN(calibration.translation, (ReadMatrix<3, 1>(object, "t")));
  ASSIGN_OR_RETURN(const std::string model,
                   object.Has("model") ? object.GetString("model") : "pinhole");
  const bool fisheye = absl::EqualsIgnoreCase(model, "fisheye");
  if (!fisheye && !absl::EqualsIgnoreCase(model, "pinhole")) {
    return InvalidArgument("\"model\" is '", model, "'; it must be pinhole or fisheye");
  }
  ASSIGN_OR_RETURN(const auto distortion,
                   object.Has("dist") ? object.GetNumbers("dist") : std::vector<double>());
  ASSIGN_OR_RETURN(calibration.lens,
                   Lens::Create(fisheye ? LensModel::kFisheye : LensModel::kPinhole, distortion));
  return calibration;
}

absl::Status ReadCamera(const nlohmann::json& entry, Camera& camera) {
  ASSIGN_OR_RETURN(const auto object,
                   JsonObject::Create(entry, {"id", "width", "height", "K", "dist", "R", "t",
                                              "model", "time_offset_s"}));
  ASSIGN_OR_RETURN(camera.id, object.GetString("id"));
  ASSIGN_OR_RETURN(camera.width, object.GetInt("width"));
  ASSIGN_OR_RETURN(camera.height, object.GetInt("height"));
  ASSIGN_OR_RETURN(camera.time_offset_s,
                   object.Has("time_offset_s") ? object.GetNumber("time_offset_s") : 0);
  ASSIGN_OR_RETURN(camera.calibration, ReadCalibration(object));
  return absl::OkStatus();
}

absl::StatusOr<Rig> ReadRig(const std::filesystem::path& file) {
  ASSIGN_OR_RETURN(const nlohmann::json document, ReadJsonFile(file));
  ASSIGN_OR_RETURN(const auto object, JsonObject::Create(document, {"cameras", "fps", "floor"}));
  ASSIGN_OR_RETURN(const nlohmann::json* entries, object.GetList("cameras"));
  RETURN_IF_ERROR(ValidateCameraCount(std::ssize(*entries)));
  Rig rig;
  for (const nlohmann::json& entry : *entries) {
    Camera& camera = rig.cameras.emplace_back();
    const absl::Status status = ReadCamera(entry, camera);
    RETURN_IF_ERROR(AnnotateStatus(camera.id.empty()
                                       ? absl::StrCat("cameras[", rig.cameras.size() - 1, "]")
                                       : absl::StrCat("camera '", camera.id, "'"),
                                   status));
  }
  ASSIGN_OR_RETURN(rig.fps, object.Has("fps") ? object.GetNumber("fps") : rig.fps);
  if (object.Has("floor")) {
    ASSIGN_OR_RETURN(rig.floor, object.GetBool("floor"));
  }
  RETURN_IF_ERROR(Validate(rig));
  return rig;
}

nlohmann::ordered_json MatrixToJson(const Eigen::Matrix3d& matrix) {
  nlohmann::ordered_json rows;
  for (const auto& row : matrix.rowwise()) rows.push_back({row[0], row[1], row[2]});
  return rows;
}

// Writes one line per key.
std::string FormatCamera(const Camera& camera) {
  const auto& [intrinsics, lens, rotation, t] = *camera.calibration;
  const bool fisheye = lens.model() == LensModel::kFisheye;
  const auto& k = lens.coefficients();
  nlohmann::ordered_json fields = {{"id", camera.id},
                                   {"width", camera.width},
                                   {"height", camera.height},
                                   {"model", fisheye ? "fisheye" : "pinhole"},
                                   {"K", MatrixToJson(intrinsics)},
                                   {"dist", std::vector(k.begin(), k.begin() + (fisheye ? 4 : 8))},
                                   {"R", MatrixToJson(rotation)},
                                   {"t", {t.x(), t.y(), t.z()}}};
  if (camera.time_offset_s != 0) fields["time_offset_s"] = camera.time_offset_s;
  std::vector<std::string> lines;
  for (const auto& [key, value] : fields.items()) {
    lines.push_back(
        absl::StrCat("      \"", key,
                     "\": ", value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)));
  }
  return absl::StrCat("    {\n", absl::StrJoin(lines, ",\n"), "\n    }");
}

}  // namespace

std::string FormatRigFile(const Rig& rig, bool calibrated_as_stored) {
  std::string text = absl::StrCat("{\n  \"fps\": ", nlohmann::json(rig.fps).dump(), ",\n");
  if (rig.floor) absl::StrAppend(&text, "  \"floor\": ", *rig.floor ? "true" : "false", ",\n");
  if (calibrated_as_stored) text += "  \"calibrated_as_stored\": true,\n";
  const auto append = [](std::string* out, const Camera& camera) { *out += FormatCamera(camera); };
  return absl::StrCat(text, "  \"cameras\": [\n", absl::StrJoin(rig.cameras, ",\n", append),
                      "\n  ]\n}\n");
}

absl::StatusOr<Rig> ReadRigFile(const std::filesystem::path& file) {
  return AnnotateStatus(file.string(), ReadRig(file));
}

}  // namespace epipole
