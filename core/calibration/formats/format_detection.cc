// Locates the files of a calibration and detects their format from their content.
#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "core/base/directory.h"
#include "core/calibration/formats/formats.h"
#include "core/calibration/formats/import.h"
#include "core/calibration/formats/mat_file.h"
#include "core/calibration/formats/mot_benchmark.h"
#include "core/calibration/formats/rig_file.h"
#include "core/parsing/document_parser.h"
#include "core/parsing/json_object.h"

namespace epipole::calibration {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxFiles = 1000;
constexpr char kFormatNames[] =
    "cameras.json, OpenCV, Anipose, Pose2Sim, Caliscope, EasyMocap, Kalibr, ROS camera_info, "
    "COLMAP, DLT coefficients, MATLAB, DANNCE, CMU Panoptic, NVIDIA, MVTrack, Wildtrack and "
    "MultiviewX";

struct FormatReader {
  bool (*matches)(const json&);
  absl::StatusOr<ParsedCalibration> (*read)(const json&);
  void (*finalise)(ParsedCalibration&) = nullptr;  // Called after all files of a rig are read.
};
constexpr FormatReader kFormats[] = {{IsPanoptic, ReadPanoptic},
                                     {IsMvTrackCalibs, ReadMvTrackCalibs},
                                     {IsCaliscope, ReadCaliscope},
                                     {IsNvidiaSensors, ReadNvidiaSensors, MakeRightHanded},
                                     {IsProjectionMatrix, ReadProjectionMatrix, MakeRightHanded},
                                     {IsKalibr, ReadKalibr},
                                     {IsAnipose, ReadAnipose},
                                     {IsEasyMocap, ReadEasyMocap},
                                     {IsRos, ReadRos, SetLeftCameraPose},
                                     {IsOpenCvStereo, ReadOpenCvStereo},
                                     {IsOpenCv, ReadOpenCv}};

// The contents of one file, or of one intrinsics and extrinsics pair.
struct CalibrationFile {
  fs::path file;
  ParsedCalibration parsed;
  void (*finalise)(ParsedCalibration&) = nullptr;

  bool HasPoses() const { return std::ranges::any_of(parsed.cameras, &ParsedCamera::has_pose); }
};

ParsedCalibration ToParsedCalibration(const std::string& format, const Rig& rig) {
  ParsedCalibration parsed{
      .format = format, .metres_per_unit = 1, .has_ground_plane = rig.floor, .fps = rig.fps};
  for (const auto& [id, width, height, calibration, time_offset_s] : rig.cameras) {
    parsed.cameras.push_back({id, width, height, *calibration});
    parsed.cameras.back().time_offset_s = time_offset_s;
  }
  return parsed;
}

bool IsIntrinsicsFile(const fs::path& file) {
  return absl::StrContainsIgnoreCase(file.filename().string(), "intr");
}

// extri.yml for intri.yml, or intrinsic/intr_1.xml for extrinsic/extr_1.xml.
std::optional<fs::path> FindCompanionFile(const fs::path& file) {
  const std::string lower_name = absl::AsciiStrToLower(file.filename().string());
  const std::string name = absl::StrReplaceAll(lower_name, {{"intr", "extr"}, {"extr", "intr"}});
  if (name == lower_name) return std::nullopt;
  const fs::path directory = GetParentDirectory(file);
  if (auto sibling = FindFileIgnoringCase(directory, name)) return sibling;
  if (!absl::StrContainsIgnoreCase(GetFileName(directory), "trinsic")) return std::nullopt;
  for (const char* other :
       {"extrinsic", "extrinsics", "intrinsic_zero", "intrinsic", "intrinsics"}) {
    if (auto found = FindFileIgnoringCase(
            ResolvePathIgnoringCase(GetParentDirectory(directory), other), name))
      return found;
  }
  return std::nullopt;
}

// "left" for extr_left.xml, and "cam1" for cam1/config.xml.
std::string DeriveCameraName(const fs::path& file) {
  std::string stem = file.stem();
  for (const std::string_view word :
       {"intrinsics", "extrinsics", "intrinsic", "extrinsic", "intr", "extr"}) {
    const size_t offset = absl::AsciiStrToLower(stem).find(word);
    const size_t end = offset + word.size();
    if (offset == std::string::npos || (end < stem.size() && absl::ascii_isalpha(stem[end])))
      continue;
    stem = end < stem.size() ? stem.substr(end) : stem.substr(0, offset);
    stem.erase(0, stem.find_first_not_of("_-. "));
    stem.erase(stem.find_last_not_of("_-. ") + 1);
    break;
  }
  static const std::set<std::string> generic = {"", "calib", "calibration", "camera", "config"};
  return generic.contains(absl::AsciiStrToLower(stem)) ? GetFileName(GetParentDirectory(file))
                                                       : stem;
}

bool IsMatFile(const fs::path& file) {
  return absl::EqualsIgnoreCase(file.extension().string(), ".mat");
}

// Returns nullopt if it has no camera parameters, and Unimplemented if objects may hold them.
absl::StatusOr<std::optional<CalibrationFile>> ReadMatCalibration(const fs::path& file) {
  ASSIGN_OR_RETURN(const json variables, ReadMatFile(file));
  if (!IsMatlab(variables)) {
    if (!variables.contains(kMatObjectMarker)) return std::nullopt;
    return absl::UnimplementedError(
        "it holds a MATLAB object, which only MATLAB can read; export it as a struct: "
        "params = toStruct(stereoParams); save('params.mat', 'params')");
  }
  ASSIGN_OR_RETURN(ParsedCalibration parsed, ReadMatlab(variables));
  // DANNCE names its files as in hires_cam1_params.mat.
  if (std::string& name = parsed.cameras[0].name; name.empty())
    name = absl::StripSuffix(absl::StripPrefix(DeriveCameraName(file), "hires_"), "_params");
  return CalibrationFile{file, std::move(parsed)};
}

// Returns nullopt if `document` is not meant to be a cameras.json.
absl::StatusOr<std::optional<CalibrationFile>> ReadNativeCalibration(const fs::path& file,
                                                                     json document) {
  const bool is_native = FieldReader(document).Has({"cameras"}) ||
                         absl::EqualsIgnoreCase(file.filename().string(), kNativeFormat);
  const auto as_stored = FieldReader(document).GetBool({"calibrated_as_stored"});
  document = {};  // Frees it before the file is parsed again.
  if (!is_native) return std::nullopt;
  const auto rig = ReadRigFile(file);
  if (!rig.ok() && !ReadJsonFile(file).ok()) return std::nullopt;
  RETURN_IF_ERROR(rig.status());
  ParsedCalibration parsed = ToParsedCalibration(kNativeFormat, *rig);
  ASSIGN_OR_RETURN(parsed.calibrated_as_stored, AnnotateStatus(file.string(), as_stored));
  return CalibrationFile{file, std::move(parsed)};
}

absl::StatusOr<std::optional<CalibrationFile>> ReadDocumentCalibration(const fs::path& file) {
  std::string context = file.string();
  ASSIGN_OR_RETURN(json document, AnnotateStatus(context, ReadDocument(file)));
  if (!document.is_object()) return std::nullopt;
  const auto other = FindCompanionFile(file);
  if (other) {
    ASSIGN_OR_RETURN(json companion, AnnotateStatus(other->string(), ReadDocument(*other)));
    // EasyMocap's extrinsics may cover fewer cameras, so their camera list takes precedence.
    if (companion.is_object() && !IsIntrinsicsFile(file)) std::swap(document, companion);
    if (companion.is_object()) document.update(companion);
    absl::StrAppend(&context, " with ", other->filename().string());
  }
  const FormatReader* format = std::ranges::find_if(
      kFormats, [&](const FormatReader& format) { return format.matches(document); });
  if (format == std::end(kFormats)) return ReadNativeCalibration(file, std::move(document));
  ASSIGN_OR_RETURN(ParsedCalibration parsed, AnnotateStatus(context, format->read(document)));
  if (parsed.cameras.empty()) return InvalidArgument(context, ": it has no cameras");
  if (parsed.cameras[0].name.empty()) parsed.cameras[0].name = DeriveCameraName(file);
  if (other) parsed.files.push_back(*other);
  if (format->read == ReadAnipose) RETURN_IF_ERROR(ReadAniposeCrops(file, parsed));
  return CalibrationFile{file, std::move(parsed), format->finalise};
}

// Returns nullopt if the format is unknown.
absl::StatusOr<std::optional<CalibrationFile>> ReadCalibrationFile(
    const fs::path& file, const CalibrationSource& source) {
  ASSIGN_OR_RETURN(const std::string head, AnnotateStatus(file.string(), ReadDocumentHead(file)));
  if (IsMatFile(file) || head.starts_with("MATLAB "))
    return AnnotateStatus(file.string(), ReadMatCalibration(file));
  if (IsRosIni(head)) {
    return CalibrationFile{
        file, {"ROS camera_info", {{.name = DeriveCameraName(file), .has_pose = false}}}};
  }
  if (!IsDltFile(file) && !IsColmap(file, head)) return ReadDocumentCalibration(file);
  ASSIGN_OR_RETURN(ParsedCalibration parsed,
                   IsDltFile(file) ? ReadDlt(file, source) : ReadColmap(file, head));
  return CalibrationFile{file, std::move(parsed)};
}

bool MayBeTextCalibration(const fs::path& file) {
  static const std::set<std::string> extensions = {".json", ".toml", ".xml", ".yaml", ".yml"};
  if (absl::EqualsIgnoreCase(file.filename().string(), "cameras.txt")) return true;
  // A pair is read through its extrinsics file.
  return extensions.contains(absl::AsciiStrToLower(file.extension().string())) &&
         !(IsIntrinsicsFile(file) && FindCompanionFile(file));
}

// These are often the originals of a text calibration, or unrelated data.
bool MayBeOtherCalibration(const fs::path& file) {
  const std::string name = absl::AsciiStrToLower(file.filename().string());
  return name == "cameras.bin" || IsMatFile(file) ||
         (IsDltFile(file) && name.contains("dlt") && name.contains("coef"));
}

struct DirectorySearch {
  const CalibrationSource& source;
  bool (*is_candidate)(const fs::path&);
};

absl::StatusOr<std::vector<CalibrationFile>> ReadCalibrationFiles(
    const std::vector<fs::path>& directories, const DirectorySearch& search) {
  std::vector<fs::path> files;
  for (const fs::path& directory : directories) {
    for (const fs::path& file : ListEntries(directory)) {
      if (std::error_code error; search.is_candidate(file) && fs::is_regular_file(file, error))
        files.push_back(file);
    }
    if (files.size() > kMaxFiles) {
      return InvalidArgument(directory.string(), ": over ", kMaxFiles,
                             " files could be calibrations; name one");
    }
  }
  std::vector<CalibrationFile> entries;
  absl::Status object_status;  // DANNCE keeps MATLAB objects next to their exported parameters.
  size_t camera_count = 0;
  for (const fs::path& file : files) {
    auto entry = ReadCalibrationFile(file, search.source);
    if (absl::IsUnimplemented(entry.status())) {
      object_status.Update(entry.status());
      continue;
    }
    RETURN_IF_ERROR(entry.status());
    if (!*entry) continue;
    camera_count += entries.emplace_back(**std::move(entry)).parsed.cameras.size();
    RETURN_IF_ERROR(
        AnnotateStatus(GetParentDirectory(file).string(), ValidateParsedCameraCount(camera_count)));
  }
  if (entries.empty()) RETURN_IF_ERROR(object_status);
  return entries;
}

// Merges single-camera files into a rig. Multi-camera files are not merged, because their world
// frames may differ.
absl::StatusOr<CalibrationFile> MergeCalibrationFiles(const std::vector<CalibrationFile>& entries) {
  const auto posed = std::ranges::find_if(entries, &CalibrationFile::HasPoses);
  CalibrationFile merged = posed == entries.end() ? entries.front() : *posed;
  const bool is_rig = merged.parsed.cameras.size() > 1;
  std::vector<ParsedCamera> cameras;
  for (const CalibrationFile& entry : entries) {
    const bool is_mergeable = !is_rig && entry.parsed.cameras.size() == 1 &&
                              entry.parsed.format == merged.parsed.format &&
                              entry.parsed.metres_per_unit == merged.parsed.metres_per_unit;
    if (is_mergeable || entry.file == merged.file) {
      cameras.append_range(entry.parsed.cameras);
      merged.parsed.files.append_range(entry.parsed.files);
      merged.parsed.files.push_back(entry.file);
    } else if (entry.HasPoses()) {
      return InvalidArgument("it holds two calibrations, ", merged.file.string(), " and ",
                             entry.file.string(), "; name one");
    }
  }
  merged.parsed.cameras.clear();
  for (const ParsedCamera& camera : cameras) {
    const auto provides_pose = [&](auto& other) {
      return other.has_pose && other.name == camera.name;
    };
    if (is_rig || camera.has_pose || std::ranges::none_of(cameras, provides_pose)) {
      merged.parsed.cameras.push_back(camera);
    }
  }
  return merged;
}

// Other rigs in this layout have no known unit or image size, and are read as plain OpenCV files.
bool IsMotBenchmarkCalibration(const fs::path& directory) {
  const fs::path poses = ResolvePathIgnoringCase(directory, "extrinsic");
  return FindFileIgnoringCase(directory, "intrinsic_zero")
             ? FindFileIgnoringCase(poses, "extr_IDIAP3.xml").has_value()
             : FindFileIgnoringCase(poses, "extr_Camera6.xml") &&
                   !FindFileIgnoringCase(poses, "extr_Camera7.xml");
}

absl::StatusOr<std::optional<CalibrationFile>> ReadCalibrationDirectory(
    const fs::path& directory, const DirectorySearch& search, int depth_left) {
  if (IsMotBenchmarkCalibration(directory)) {
    ASSIGN_OR_RETURN(const MotBenchmarkRig benchmark, ReadMotBenchmarkCalibration(directory));
    ParsedCalibration parsed = ToParsedCalibration(std::string(benchmark.spec.name), benchmark.rig);
    parsed.metres_per_unit = benchmark.spec.metres_per_unit;
    for (ParsedCamera& camera : parsed.cameras)
      camera.calibration.translation /= *parsed.metres_per_unit;
    if (benchmark.spec.mirrored)
      parsed.messages.emplace_back("its world is left-handed, so y is negated");
    if (!HasBenchmarkCameras(benchmark)) {
      parsed.messages.push_back(
          absl::StrCat("these are not the cameras of ", benchmark.spec.name,
                       ", so its unit, image size and frame rate are only a guess; see --units"));
    }
    return CalibrationFile{directory, std::move(parsed)};
  }
  if (const fs::path subdirectory = ResolvePathIgnoringCase(directory, "calibrations");
      depth_left > 0 && FindFileIgnoringCase(subdirectory, "extrinsic")) {
    return ReadCalibrationDirectory(subdirectory, search, depth_left - 1);
  }
  ASSIGN_OR_RETURN(std::vector<CalibrationFile> entries, ReadCalibrationFiles({directory}, search));
  for (const char* name : {"calibrations", "calibration", "camInfo", "extrinsic", "sparse"}) {
    const auto subdirectory =
        entries.empty() && depth_left > 0 ? FindFileIgnoringCase(directory, name) : std::nullopt;
    if (subdirectory) return ReadCalibrationDirectory(*subdirectory, search, depth_left - 1);
  }
  if (entries.empty()) {
    ASSIGN_OR_RETURN(entries, ReadCalibrationFiles(ListSubdirectories(directory), search));
    for (CalibrationFile& entry : entries) {
      const bool has_one_camera = entry.parsed.cameras.size() == 1;
      if (has_one_camera && entries.size() > 1 &&
          entries[0].file.filename() == entries[1].file.filename()) {
        entry.parsed.cameras[0].name = GetFileName(GetParentDirectory(entry.file));
      }
    }
  }
  if (entries.empty()) return std::nullopt;
  return AnnotateStatus(directory.string(), MergeCalibrationFiles(entries));
}

absl::StatusOr<std::optional<CalibrationFile>> FindCalibration(const CalibrationSource& source) {
  if (std::error_code error; !fs::is_directory(source.path, error))
    return ReadCalibrationFile(source.path, source);
  auto entry = ReadCalibrationDirectory(source.path, {source, MayBeTextCalibration}, 2);
  if (!entry.ok() || *entry) return entry;
  return ReadCalibrationDirectory(source.path, {source, MayBeOtherCalibration}, 2);
}

}  // namespace

absl::StatusOr<ParsedCalibration> ParseCalibration(const CalibrationSource& source) {
  const fs::path& path = source.path;
  auto found = FindCalibration(source);
  if (absl::IsUnimplemented(found.status())) return InvalidArgument(found.status().message());
  ASSIGN_OR_RETURN(std::optional<CalibrationFile> entry, std::move(found));
  if (!entry) {
    return InvalidArgument(path.string(), ": it holds no calibration in a known format; those are ",
                           kFormatNames);
  }
  if (entry->finalise != nullptr) entry->finalise(entry->parsed);
  entry->parsed.files.push_back(entry->file);
  if (entry->HasPoses()) return std::move(entry->parsed);
  return InvalidArgument(
      path.string(), ": it has intrinsics alone (", entry->parsed.format,
      "); the cameras' poses are missing. Keep the file of extrinsics beside it, ",
      "give the directory that holds both, or calibrate the extrinsics");
}

}  // namespace epipole::calibration
