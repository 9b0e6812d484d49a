// EasyMocap's intri.yml and extri.yml, merged into one document.
#include "core/calibration/formats/formats.h"

namespace epipole::calibration {
namespace {

absl::Status ReadEasyMocapCamera(const FieldReader& fields, ParsedCamera& camera) {
  const auto make_key = [&](const char* prefix) { return absl::StrCat(prefix, "_", camera.name); };
  if (!fields.Has({make_key("K")})) {
    return InvalidArgument("\"", make_key("K"),
                           "\" is missing; it belongs in intri.yml, beside extri.yml");
  }
  ASSIGN_OR_RETURN(camera.calibration.intrinsics, fields.GetMatrix({make_key("K")}, 3, 3));
  ASSIGN_OR_RETURN(camera.calibration.lens,
                   fields.GetDistortion({make_key("dist"), make_key("D")}, LensModel::kPinhole));
  RETURN_IF_ERROR(fields.ReadSize({make_key("W")}, {make_key("H")}, camera));
  return fields.ReadPose({make_key("R"), make_key("Rot")}, {make_key("T")}, camera);
}

}  // namespace

bool IsEasyMocap(const json& document) {
  const FieldReader fields(document);
  const json& names = fields.Get({"names"});
  if (!names.is_array() || names.empty()) return false;
  return fields.Has({"K_" + ScalarToString(names[0]), "T_" + ScalarToString(names[0])});
}

absl::StatusOr<ParsedCalibration> ReadEasyMocap(const json& document) {
  const FieldReader fields(document);
  ParsedCalibration parsed{.format = "EasyMocap", .metres_per_unit = 1};
  for (const json& name : fields.Get({"names"})) {
    if (ScalarToString(name) == "none") continue;
    ParsedCamera& camera = parsed.cameras.emplace_back(ScalarToString(name));
    RETURN_IF_ERROR(AnnotateCamera(camera.name, ReadEasyMocapCamera(fields, camera)));
  }
  return parsed;
}

}  // namespace epipole::calibration
