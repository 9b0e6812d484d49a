#include "core/calibration/formats/import.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "core/base/limits.h"
#include "core/calibration/formats/formats.h"
#include "core/calibration/formats/rotation_tags.h"
#include "core/media/sources/detections_file.h"
#include "core/media/sources/frame_source.h"
#include "core/media/video/source_url.h"

namespace epipole {
namespace {

using calibration::kNativeFormat;
using calibration::ParsedCalibration;
using calibration::ParsedCamera;

constexpr size_t kMaxListedNames = 12;

// Keyed by index in ParsedCalibration::cameras.
using CameraMatches = std::map<size_t, RequestedCamera>;

template <typename Named>
std::string JoinNames(const Named& items) {
  std::vector<std::string> names;
  for (const auto& item : items) {
    if (names.size() < kMaxListedNames) names.push_back(item.name.substr(0, kMaxIdBytes));
  }
  return absl::StrCat(absl::StrJoin(names, ", "), items.size() > kMaxListedNames ? ", ..." : "");
}

// Returns {"1"} for "cam_01".
std::vector<std::string_view> ExtractNumbers(std::string_view name) {
  std::vector<std::string_view> numbers;
  for (size_t offset = 0;
       (offset = name.find_first_of("0123456789", offset)) != std::string_view::npos;) {
    std::string_view number =
        name.substr(offset, name.find_first_not_of("0123456789", offset) - offset);
    offset += number.size();
    number.remove_prefix(std::min(number.find_first_not_of('0'), number.size() - 1));
    numbers.push_back(number);
  }
  return numbers;
}

bool MatchesExactName(const ParsedCamera& camera, const std::string& name) {
  return camera.name == name;
}

bool MatchesNameOrAlias(const ParsedCamera& camera, const std::string& name) {
  const auto equals_name = [&](const auto& other) { return absl::EqualsIgnoreCase(other, name); };
  return equals_name(camera.name) || std::ranges::any_of(camera.aliases, equals_name);
}

// Anipose names its videos as in "trial1-camA" or "trial1-back".
bool MatchesSuffix(const ParsedCamera& camera, const std::string& name) {
  if (camera.name.empty() || !absl::ascii_isalpha(camera.name[0])) return false;
  return std::ranges::any_of(std::array{"-", "_", "cam"}, [&](const char* prefix) {
    return absl::EndsWithIgnoreCase(name, prefix + camera.name);
  });
}

bool MatchesNumber(const ParsedCamera& camera, const std::string& name) {
  // If the tool defines aliases for recordings, any other name denotes a different camera.
  return camera.aliases.empty() && !ExtractNumbers(name).empty() &&
         ExtractNumbers(name) == ExtractNumbers(camera.name);
}

// Matches the tool's 0-based camera numbers to 1-based recording numbers.
bool MatchesOneBasedNumber(const ParsedCamera& camera, const std::string& name) {
  const auto camera_numbers = ExtractNumbers(camera.name), name_numbers = ExtractNumbers(name);
  int camera_number = 0;
  return camera.aliases.empty() && camera_numbers.size() == 1 && name_numbers.size() == 1 &&
         absl::SimpleAtoi(camera_numbers[0], &camera_number) &&
         absl::StrCat(camera_number + int64_t{1}) == name_numbers[0];
}

// Applies one rule to all cameras, to avoid accidental matches. Returns the result of the
// unambiguous rule with the most matches.
CameraMatches MatchCameras(const ParsedCalibration& parsed,
                           std::span<const RequestedCamera> requested) {
  CameraMatches best;
  for (const auto rule : {MatchesExactName, MatchesNameOrAlias, MatchesSuffix, MatchesNumber,
                          MatchesOneBasedNumber}) {
    if (rule == MatchesSuffix && parsed.format == kNativeFormat) break;
    CameraMatches matches;
    bool is_ambiguous = false;
    for (const RequestedCamera& item : requested) {
      const auto satisfies = [&](const auto& camera) { return rule(camera, item.name); };
      const auto found = std::ranges::find_if(parsed.cameras, satisfies);
      if (found == parsed.cameras.end()) continue;
      const auto [match, is_new] = matches.try_emplace(found - parsed.cameras.begin(), item);
      is_ambiguous |= match->second.name != item.name ||
                      std::any_of(found + 1, parsed.cameras.end(), satisfies);
    }
    const bool is_complete =
        matches.size() == requested.size() && matches.size() == parsed.cameras.size();
    if (rule == MatchesOneBasedNumber && !(is_complete && MatchesNumber(parsed.cameras[0], "0")))
      continue;
    if (!is_ambiguous && matches.size() > best.size()) best = std::move(matches);
  }
  return best;
}

absl::StatusOr<CameraMatches> SelectCameras(const ParsedCalibration& parsed,
                                            std::span<const RequestedCamera> requested,
                                            CameraSelection selection) {
  const size_t count = parsed.cameras.size();
  const bool is_native = parsed.format == kNativeFormat;
  CameraMatches matches;
  if (requested.empty()) {
    if (count > kMaxCameras) {
      return InvalidArgument("it has ", count, " cameras (", JoinNames(parsed.cameras),
                             "), and a rig has at most ", kMaxCameras,
                             "; choose some with --cameras, or give the scene too");
    }
    for (size_t i = 0; i < count; ++i) matches[i] = {parsed.cameras[i].name};
    return matches;
  }
  if (count == 1 && requested.size() == 1 && !is_native) return CameraMatches{{0, requested[0]}};
  matches = MatchCameras(parsed, requested);
  const bool has_all = matches.size() == count;
  if (selection == CameraSelection::kFromDirectory && has_all && (is_native || count > 1))
    return matches;
  for (size_t i = 0; selection == CameraSelection::kFromDirectory && is_native && i < count; ++i) {
    if (matches.contains(i)) continue;
    const std::string& name = parsed.cameras[i].name;
    return InvalidArgument("camera '", name, "' has no recording; add ", name, ".mp4, a directory ",
                           name, "/ or, for people, detections as ", name,
                           ".txt. The recordings are ", JoinNames(requested));
  }
  for (const RequestedCamera& item : requested) {
    const auto is_same_camera = [&](const auto& match) { return match.second.name == item.name; };
    if (std::ranges::any_of(matches, is_same_camera)) continue;
    RETURN_IF_ERROR(ValidateId("camera", item.name));
    return InvalidArgument(
        "there is no camera '", item.name, "'; the cameras are ", JoinNames(parsed.cameras),
        item.path.empty() ? ""
                          : "; name each recording after its camera or as CAMERA=PATH, or "
                            "rename the cameras with `calib convert --cameras NEW=OLD,...`");
  }
  return matches;
}

// The recording of a camera, which is read only if its size is needed.
struct CameraRecording {
  const std::filesystem::path& path;
  bool calibrated_as_stored;

  bool HasFrames() const {
    return !path.empty() && !IsLiveSource(path.string()) && !IsDetectionsFile(path);
  }
  absl::StatusOr<cv::Size> ReadSize(cv::Size calibrated_size = {}) const {
    ASSIGN_OR_RETURN(const cv::Mat frame,
                     ReadFirstFrame(path, calibrated_as_stored, calibrated_size));
    return frame.size();
  }
};

// Codecs pad or crop the right and bottom edges to a block multiple (1080 to 1088), which leaves K
// unchanged.
constexpr int kCodecBlockSide = 16;

bool AdjustForCodecPadding(const CameraRecording& recording, Camera& camera) {
  if (!recording.HasFrames()) return false;
  const cv::Size size = recording.ReadSize({camera.width, camera.height}).value_or(cv::Size());
  const int size_difference =
      std::max(std::abs(size.width - camera.width), std::abs(size.height - camera.height));
  if (size_difference == 0 || size_difference >= kCodecBlockSide || size.empty()) return false;
  std::tie(camera.width, camera.height) = std::pair(size.width, size.height);
  return true;
}

absl::StatusOr<cv::Size> ResolveImageSize(const ParsedCamera& parsed,
                                          const CalibrationSource& source,
                                          const CameraRecording& recording) {
  const cv::Size calibrated_size(parsed.width, parsed.height);
  if (!calibrated_size.empty() && !parsed.crop) return calibrated_size;
  if (source.width != 0) return cv::Size(source.width, source.height);
  if (recording.HasFrames()) return recording.ReadSize();
  if (parsed.crop && parsed.crop->width != 0)
    return cv::Size(parsed.crop->width, parsed.crop->height);
  if (!calibrated_size.empty() && parsed.crop->offset.isZero(0)) return calibrated_size;
  return InvalidArgument("its ", parsed.crop ? "cropped " : "",
                         "image size is not given; add --image-size WIDTHxHEIGHT");
}

absl::Status ApplyCrop(const ParsedCamera& parsed, Camera& camera) {
  const Eigen::Vector2d offset = parsed.crop->offset;
  const Eigen::Vector2d excess =
      offset + Eigen::Vector2d(camera.width - parsed.width, camera.height - parsed.height);
  if (parsed.width != 0 && excess.maxCoeff() >= kCodecBlockSide) {
    return InvalidArgument("a crop of ", camera.width, "x", camera.height, " at (", offset.x(),
                           ", ", offset.y(), ") exceeds its calibrated size, ", parsed.width, "x",
                           parsed.height, "; correct the offset in config.toml");
  }
  camera.calibration->intrinsics.topRightCorner<2, 1>() -= offset;
  return absl::OkStatus();
}

absl::StatusOr<Camera> BuildCamera(const ParsedCamera& parsed, const std::string& id,
                                   const CameraRecording& recording,
                                   const CalibrationSource& source, double metres_per_unit) {
  if (!parsed.has_pose) return InvalidArgument("its pose is missing; calibrate it, or exclude it");
  ASSIGN_OR_RETURN(const cv::Size size, ResolveImageSize(parsed, source, recording));
  Camera camera{id, size.width, size.height, parsed.calibration, parsed.time_offset_s};
  Calibration& calibration = *camera.calibration;
  calibration.translation *= metres_per_unit;
  if (source.up.name != "z") calibration.rotation *= source.up.ComputeOldFromNew();
  if (parsed.has_centred_origin)
    calibration.intrinsics.topRightCorner<2, 1>() += camera.Bounds().size / 2;
  if (parsed.has_bottom_origin) calibration.intrinsics(1, 2) += camera.height;
  if (parsed.crop) RETURN_IF_ERROR(ApplyCrop(parsed, camera));
  return camera;
}

absl::StatusOr<ImportedRig> BuildRig(const ParsedCalibration& parsed,
                                     const CalibrationSource& source,
                                     std::span<const RequestedCamera> requested,
                                     CameraSelection selection) {
  if (source.pixel_origin && parsed.format != calibration::kDltFormat)
    return InvalidArgument("--pixel-origin is for DLT coefficients, not for ", parsed.format);
  const auto metres_per_unit =
      source.metres_per_unit ? source.metres_per_unit : parsed.metres_per_unit;
  if (!metres_per_unit) {
    double max_distance = 0;
    for (const ParsedCamera& camera : parsed.cameras) {
      max_distance = std::max(max_distance, camera.calibration.translation.norm());
    }
    return InvalidArgument("this format (", parsed.format,
                           ") does not specify its unit of length; add --units m, cm or mm. ",
                           "Its cameras are up to ", absl::SixDigits(max_distance),
                           " units from the origin");
  }
  ASSIGN_OR_RETURN(const CameraMatches matches, SelectCameras(parsed, requested, selection));
  RETURN_IF_ERROR(ValidateCameraCount(std::ssize(matches)));
  ImportedRig imported{{.rig = {.floor = parsed.has_ground_plane},
                        .calibration = source.path,
                        .messages = parsed.messages,
                        .calibrated_as_stored = parsed.calibrated_as_stored,
                        .calibration_files = parsed.files},
                       parsed.format};
  if (source.up.name != "z")
    imported.messages.push_back(
        absl::StrCat("its world is rotated, so that ", source.up.name, " is z"));
  imported.rig.fps = parsed.fps.value_or(imported.rig.fps);
  const bool is_native = parsed.format == kNativeFormat;
  std::vector<std::string> renamed;
  std::vector<std::filesystem::path> recordings;
  for (const auto& [index, match] : matches) {
    const ParsedCamera& original = parsed.cameras[index];
    RETURN_IF_ERROR(ValidateId("camera", original.name));
    const CameraRecording recording{match.path, parsed.calibrated_as_stored};
    ASSIGN_OR_RETURN(Camera camera,
                     AnnotateCamera(original.name, BuildCamera(original, match.name, recording,
                                                               source, *metres_per_unit)));
    if (is_native && MatchesNameOrAlias(original, camera.id)) camera.id = original.name;
    if (original.width != 0 && !original.crop && !is_native &&
        AdjustForCodecPadding(recording, camera)) {
      imported.messages.push_back(absl::StrCat(
          "camera '", camera.id, "' is ", original.width, "x", original.height, " there and ",
          camera.width, "x", camera.height, " as recorded, assumed to be codec padding"));
    }
    if (!MatchesNameOrAlias(original, camera.id))
      renamed.push_back(absl::StrCat(camera.id, " is its '", original.name, "'"));
    recordings.push_back(match.path);
    imported.calibration_names.push_back(original.name);
    imported.rig.cameras.push_back(std::move(camera));
  }
  if (!renamed.empty()) imported.messages.push_back(absl::StrJoin(renamed, ", "));
  RETURN_IF_ERROR(Validate(imported.rig));
  if (parsed.calibrated_as_stored) calibration::ApplyRotationTags(recordings, imported);
  return imported;
}

}  // namespace

absl::StatusOr<ImportedRig> ImportRig(const CalibrationSource& source,
                                      std::span<const RequestedCamera> requested,
                                      CameraSelection selection) {
  ASSIGN_OR_RETURN(const ParsedCalibration parsed, calibration::ParseCalibration(source));
  ASSIGN_OR_RETURN(
      ImportedRig imported,
      AnnotateStatus(source.path.string(), BuildRig(parsed, source, requested, selection)));
  for (std::string& message : imported.messages)
    message = absl::StrCat(source.path.string(), ": ", message);
  return imported;
}

}  // namespace epipole
