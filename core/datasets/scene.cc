#include "core/datasets/scene.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "core/base/directory.h"
#include "core/media/sources/detections_file.h"
#include "core/media/sources/frame_source.h"
#include "core/media/video/source_url.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;

using Recording = RequestedCamera;

bool Exists(const fs::path& path) {
  std::error_code error;
  return fs::exists(path, error);
}

std::vector<Recording> ListRecordings(const fs::path& directory, bool is_mot) {
  std::vector<Recording> recordings;
  for (const auto& entry : fs::directory_iterator(directory)) {
    const fs::path& path = entry.path();
    // A CSV file in a scene directory is more likely a results file.
    if (IsVideoFile(path) ||
        (is_mot && absl::EqualsIgnoreCase(path.extension().string(), ".txt"))) {
      recordings.push_back({path.stem().string(), path});
    } else if (!path.filename().string().starts_with('.') && !ListImages(path).empty()) {
      recordings.push_back({path.filename().string(), path});
    }
  }
  std::ranges::sort(recordings, NaturalLess, &Recording::name);
  return recordings;
}

// At least one recording must match `camera`, ignoring case. An exact match takes precedence.
absl::StatusOr<fs::path> FindCameraSource(const std::string& camera,
                                          const std::vector<Recording>& recordings) {
  const bool exact = std::ranges::contains(recordings, camera, &Recording::name);
  std::optional<fs::path> found;
  for (const auto& [name, path] : recordings) {
    if (exact ? name != camera : !absl::EqualsIgnoreCase(name, camera)) continue;
    if (found) {
      return InvalidArgument("camera '", camera, "' has two recordings, ", found->string(), " and ",
                             path.string(), "; keep one, or choose with ", camera, "=PATH");
    }
    found = path;
  }
  return *found;
}

}  // namespace

absl::StatusOr<Scene> FindScene(std::span<const std::string> inputs,
                                std::optional<CalibrationSource> calibration, bool is_mot) {
  Scene scene;
  std::vector<Recording> recordings;
  bool is_scene_directory = false;
  const bool is_one_path = inputs.size() == 1 && !IsUrl(inputs[0]) && Exists(inputs[0]);
  if (is_one_path && fs::is_directory(inputs[0])) {
    recordings = ListRecordings(inputs[0], is_mot && ListImages(inputs[0]).empty());
    if (is_mot && !recordings.empty()) recordings = ListRecordings(inputs[0], is_mot);
    is_scene_directory = !recordings.empty();
    scene.targets_file = FindFileIgnoringCase(inputs[0], "init.json");
    const auto rig_file = FindFileIgnoringCase(inputs[0], "cameras.json");
    if (!calibration && rig_file) calibration.emplace();
    if (rig_file && calibration->path.empty()) calibration->path = *rig_file;
    if (!is_scene_directory && ListImages(inputs[0]).empty()) {
      return InvalidArgument(inputs[0],
                             ": the directory holds no videos, images or image directories",
                             is_mot ? ", and no detections" : "; for detections, add --people");
    }
  }
  for (const std::string& input : is_scene_directory ? inputs.first(0) : inputs) {
    const size_t equals = input.find('=');
    if (IsLiveSource(input)) {
      // Any part of a URL may contain credentials, so it cannot be the name.
      recordings.push_back({absl::StrCat("cam", recordings.size() + 1), input});
    } else if (Exists(input) || equals == std::string::npos) {
      const fs::path name = NormalisePath(input);
      recordings.push_back(
          {(fs::is_directory(input) ? name.filename() : name.stem()).string(), input});
    } else {
      recordings.push_back({input.substr(0, equals), input.substr(equals + 1)});
    }
  }

  for (const Recording& recording : recordings) {
    if (is_mot || !IsDetectionsFile(recording.path)) continue;
    return InvalidArgument(recording.path.string(), ": not a video; for detections, add --people");
  }
  if (calibration && calibration->path.empty())
    return InvalidArgument("--up requires a calibration; give --calibration PATH");
  if (is_mot && !calibration) {
    return InvalidArgument(
        "tracking people on the ground plane requires a calibration; add cameras.json ",
        "to the scene, or give --calibration PATH");
  }

  if (!calibration) {
    for (const Recording& recording : recordings) scene.rig.cameras.push_back({recording.name});
  } else {
    ASSIGN_OR_RETURN(ImportedRig imported,
                     ImportRig(*calibration, recordings,
                               is_scene_directory ? CameraSelection::kFromDirectory
                                                  : CameraSelection::kExplicit));
    imported.targets_file = scene.targets_file;
    scene = std::move(imported);
  }
  for (const Camera& camera : scene.rig.cameras) {
    ASSIGN_OR_RETURN(scene.sources.emplace_back(), FindCameraSource(camera.id, recordings));
  }
  RETURN_IF_ERROR(Validate(scene.rig));
  return scene;
}

}  // namespace epipole
