// calibs.json: the cameras of each room, and the sequences that were filmed in it.
#include "core/calibration/formats/formats.h"

namespace epipole::calibration {

absl::StatusOr<Calibration> ReadMvTrackCamera(const json& entry) {
  const FieldReader fields(entry);
  Calibration camera;
  ASSIGN_OR_RETURN(const auto fx, fields.GetNumbers({"fx"}, {1}));
  ASSIGN_OR_RETURN(const auto fy, fields.GetNumbers({"fy"}, {1}));
  ASSIGN_OR_RETURN(const auto cx, fields.GetNumbers({"cx"}, {1}));
  ASSIGN_OR_RETURN(const auto cy, fields.GetNumbers({"cy"}, {1}));
  camera.intrinsics << fx[0], 0, cx[0], 0, fy[0], cy[0], 0, 0, 1;
  ASSIGN_OR_RETURN(camera.rotation, fields.GetMatrix({"R"}, 3, 3));
  ASSIGN_OR_RETURN(camera.translation, fields.GetMatrix({"T"}, 3, 1));
  ASSIGN_OR_RETURN(auto coefficients, fields.GetNumbers({"k"}, {6}));
  ASSIGN_OR_RETURN(const auto tangential, fields.GetNumbers({"p"}, {2}));
  coefficients.insert(coefficients.begin() + 2, tangential.begin(), tangential.end());
  ASSIGN_OR_RETURN(camera.lens, Lens::Create(LensModel::kPinhole, coefficients));
  return camera;
}

bool IsMvTrackCalibs(const json& document) {
  const FieldReader fields(document);
  return fields.Has({"calibration_version"}) && fields.Get({"cameras"}).is_object();
}

absl::StatusOr<ParsedCalibration> ReadMvTrackCalibs(const json& document) {
  constexpr size_t kMaxViews = 100'000;
  const FieldReader fields(document);
  const FieldReader sequences(fields.Get({"calibration_version"}));
  const json& rooms = fields.Get({"cameras"});
  ParsedCalibration parsed{
      .format = "MVTrack", .metres_per_unit = kMvTrackMetresPerUnit, .has_ground_plane = true};
  size_t view_count = 0;
  for (const std::string& room : GetSortedKeys(rooms)) {
    for (const std::string& view : GetSortedKeys(rooms[room])) {
      ParsedCamera& camera =
          parsed.cameras.emplace_back(rooms.size() == 1 ? view : absl::StrCat(room, "-", view));
      ASSIGN_OR_RETURN(camera.calibration,
                       AnnotateCamera(camera.name, ReadMvTrackCamera(rooms[room][view])));
      for (const json& sequence : sequences.Get({room})) {
        if (++view_count > kMaxViews)
          return InvalidArgument("its sequences have over ", kMaxViews, " views");
        camera.aliases.push_back(absl::StrCat(ScalarToString(sequence), "-", view));
      }
    }
  }
  return parsed;
}

}  // namespace epipole::calibration
