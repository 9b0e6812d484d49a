// Anipose's TOML format, which Pose2Sim and Caliscope also use.
#include <algorithm>

#include "core/base/directory.h"
#include "core/calibration/formats/formats.h"
#include "core/parsing/document_parser.h"

namespace epipole::calibration {
namespace {

bool IsCamera(const json& table) {
  const FieldReader fields(table);
  return fields.Has({"distortions"}) || (fields.Has({"size"}) && fields.Has({"matrix"}));
}

bool HasCameras(const json& tables) {
  return tables.is_object() && std::any_of(tables.begin(), tables.end(), IsCamera);
}

absl::Status ReadAniposeCamera(const FieldReader& fields, ParsedCamera& camera) {
  RETURN_IF_ERROR(fields.ReadSize({"size"}, camera));
  ASSIGN_OR_RETURN(camera.calibration.intrinsics, fields.GetMatrix({"matrix"}, 3, 3));
  ASSIGN_OR_RETURN(const bool fisheye, fields.GetBool({"fisheye"}));
  ASSIGN_OR_RETURN(
      camera.calibration.lens,
      fields.GetDistortion({"distortions"}, fisheye ? LensModel::kFisheye : LensModel::kPinhole));
  return fields.ReadPose({"rotation"}, {"translation"}, camera);
}

absl::StatusOr<ParsedCalibration> ReadCameraTables(const json& tables, ParsedCalibration parsed) {
  for (const std::string& key : GetSortedKeys(tables)) {
    const FieldReader fields(tables[key]);
    if (!IsCamera(tables[key])) continue;
    ASSIGN_OR_RETURN(const bool ignored, fields.GetBool({"ignore"}));
    if (ignored) {
      parsed.messages.push_back(absl::StrCat("camera '", key.substr(0, kMaxIdBytes),
                                             "' is marked ignore, and is omitted"));
      continue;
    }
    ParsedCamera& camera = parsed.cameras.emplace_back(fields.GetString({"name"}));
    if (camera.name.empty()) camera.name = key;
    RETURN_IF_ERROR(AnnotateCamera(camera.name, ReadAniposeCamera(fields, camera)));
  }
  return parsed;
}

// Caliscope's older config.toml has its cameras at the top level, as Anipose does.
bool IsLegacyCaliscope(const json& document) {
  return std::any_of(document.begin(), document.end(), [](const json& table) {
    const FieldReader fields(table);
    return IsCamera(table) && !fields.Has({"name"}) &&
           fields.Has({"port", "cam_id", "rotation_count"});
  });
}

// Anipose keeps a calibration in PROJECT/SESSION/calibration, where SESSION may be nested.
std::optional<std::filesystem::path> FindAniposeConfig(const std::filesystem::path& file) {
  constexpr int kMaxLevels = 6;
  std::filesystem::path directory = file;
  for (int level = 0; level < kMaxLevels; ++level) {
    directory = GetParentDirectory(directory);
    if (auto config = FindFileIgnoringCase(directory, "config.toml")) return config;
  }
  return std::nullopt;
}

// `offset` is [x, y] or [x, y, width, height].
absl::StatusOr<ImageCrop> ReadCrop(const FieldReader& fields) {
  ASSIGN_OR_RETURN(std::vector<double> numbers, fields.GetNumbers({"offset"}, {2, 4}));
  if (!std::ranges::all_of(numbers, [](double n) { return n >= 0 && n <= kMaxImageSide; }))
    return InvalidArgument("\"offset\" must hold numbers from 0 to ", kMaxImageSide);
  numbers.resize(4);
  return ImageCrop{
      {numbers[0], numbers[1]}, static_cast<int>(numbers[2]), static_cast<int>(numbers[3])};
}

}  // namespace

absl::Status ReadAniposeCrops(const std::filesystem::path& file, ParsedCalibration& parsed) {
  const auto path = FindAniposeConfig(file);
  // A config.toml of another program need not be readable.
  if (!path || !ReadDocumentHead(*path).value_or("").contains("offset")) return absl::OkStatus();
  ASSIGN_OR_RETURN(const json config, AnnotateStatus(path->string(), ReadDocument(*path)));
  const FieldReader tables(FieldReader(config).Get({"cameras"}));
  for (ParsedCamera& camera : parsed.cameras) {
    const FieldReader fields(tables.Get({camera.name}));
    if (!fields.Has({"offset"})) continue;
    ASSIGN_OR_RETURN(camera.crop,
                     AnnotateStatus(path->string(), AnnotateCamera(camera.name, ReadCrop(fields))));
    parsed.messages.push_back(absl::StrCat("camera '", camera.name, "' is cropped at (",
                                           camera.crop->offset.x(), ", ", camera.crop->offset.y(),
                                           "), according to ", path->string()));
  }
  parsed.files.push_back(*path);
  return absl::OkStatus();
}

bool IsAnipose(const json& document) { return HasCameras(document); }

// Anipose uses the unit of its calibration board. Pose2Sim uses metres, but its files cannot be
// distinguished from Anipose's.
absl::StatusOr<ParsedCalibration> ReadAnipose(const json& document) {
  return ReadCameraTables(document, {.format = "Anipose or Pose2Sim"});
}

bool IsCaliscope(const json& document) {
  return HasCameras(FieldReader(document).Get({"cameras"})) || IsLegacyCaliscope(document);
}

absl::StatusOr<ParsedCalibration> ReadCaliscope(const json& document) {
  return ReadCameraTables(
      IsLegacyCaliscope(document) ? document : FieldReader(document).Get({"cameras"}),
      {.format = "Caliscope", .metres_per_unit = 1, .calibrated_as_stored = true});
}

}  // namespace epipole::calibration
