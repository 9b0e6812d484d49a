#include "cli/track/track_jobs.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/numbers.h"
#include "cli/common/console.h"
#include "core/calibration/checks/calibration_check.h"
#include "core/datasets/readers.h"
#include "core/media/sources/detections_file.h"
#include "core/media/video/source_url.h"

namespace epipole::cli {
namespace {

namespace fs = std::filesystem;

bool HasExplicitTargets(const TrackFlags& flags) { return flags.init || !flags.boxes.empty(); }

absl::StatusOr<std::vector<TrackJob>> FindDatasetJobs(TrackFlags& flags) {
  const std::string& path = flags.inputs.front();
  const auto find_scenes = [&](Split split) {
    return FindLabelledScenes(path, split, flags.calibration.GetSource());
  };
  // A crowd benchmark is one recording, which is tracked in full whichever split is scored.
  ASSIGN_OR_RETURN(auto scenes, flags.split.SelectScenes(
                                    path, IsMotBenchmark(path) ? "all" : "test", find_scenes));
  if (scenes.front().mot_spec && !HasExplicitTargets(flags)) flags.people = true;
  const bool has_multiple_scenes = scenes.size() > 1;
  if (has_multiple_scenes && scenes.front().benchmark == Benchmark::kNone) {
    std::erase_if(scenes, [&](const LabelledScene& scene) {
      const bool has_crowd = scene.labels.mot_area.has_value();
      return flags.people ? !has_crowd : has_crowd && !scene.scene.targets_file;
    });
    if (scenes.empty()) {
      return InvalidArgument(path, flags.people ? ": no scene has people.json; leave out --people"
                                                : ": its scenes are of crowds; add --people");
    }
  }
  // --output may also be a directory for a split with one sequence.
  const bool output_is_directory = flags.output && flags.output != "-" &&
                                   (has_multiple_scenes || !flags.output->has_extension());
  std::vector<TrackJob> jobs;
  for (LabelledScene& scene : scenes) {
    TrackJob job{.is_multi_scene = has_multiple_scenes};
    job.output = flags.output;
    if (output_is_directory) *job.output /= scene.name + ".csv";
    if (scene.mot_spec && flags.people) {
      job.area = scene.labels.mot_area;
      const auto frames =
          flags.split.name == "all" ? std::nullopt : GetLabelledFrameRange(scene.labels);
      if (frames) std::tie(job.first_frame, job.last_frame) = *frames;
    }
    job.labelled = std::move(scene);
    jobs.push_back(std::move(job));
  }
  return jobs;
}

absl::StatusOr<std::vector<TrackJob>> FindJobs(TrackFlags& flags) {
  const bool needs_labels = flags.restart || flags.export_directory || !flags.split.name.empty();
  if (needs_labels && flags.inputs.size() > 1) {
    return InvalidArgument("--restart, --export and --split take one directory, with labels");
  }
  if (needs_labels) return FindDatasetJobs(flags);
  auto scene = FindScene(flags.inputs, flags.calibration.GetSource(), flags.people);
  // With explicit targets or --calibration, a directory is a plain scene even if it has labels.
  const bool ignore_labels = scene.ok() && (HasExplicitTargets(flags) || flags.calibration.path);
  if (!ignore_labels && flags.inputs.size() == 1 && !IsLiveSource(flags.inputs.front()) &&
      IsDataset(flags.inputs.front())) {
    return FindDatasetJobs(flags);
  }
  if (!scene.ok()) return scene.status();
  PrintNotes(scene->messages);
  return std::vector<TrackJob>{{.labelled = {.scene = *std::move(scene)}, .output = flags.output}};
}

absl::Status ValidateFlags(const TrackFlags& flags, const std::vector<TrackJob>& jobs) {
  const std::string& path = flags.inputs.front();
  if (flags.export_directory && jobs.front().labelled.benchmark == Benchmark::kNone) {
    return InvalidArgument(
        path, ": it is not a benchmark, so it has no format to --export; use --output");
  }
  if (flags.export_directory && (flags.people != jobs.front().labelled.mot_spec.has_value())) {
    return InvalidArgument(path, ": --export is for what the benchmark labels; leave out ",
                           flags.people ? "--people" : "the initial boxes");
  }
  if (flags.restart && flags.people)
    return InvalidArgument("--restart is for objects, not for people");
  if (!jobs.front().is_multi_scene) return absl::OkStatus();
  if (HasExplicitTargets(flags) || flags.render) {
    return InvalidArgument(path,
                           ": it has many scenes; for --box, --init or --render, name one of them");
  }
  const std::string extension = flags.output.value_or("").extension();
  if ((!flags.output && !flags.export_directory) || flags.output == "-" || extension == ".csv" ||
      extension == ".jsonl") {
    return InvalidArgument(path,
                           ": it has many scenes; give --output a directory for their results");
  }
  return absl::OkStatus();
}

// Checks only for errors; the session reports the warnings.
absl::Status ValidateRig(const Rig& rig, bool people) {
  RETURN_IF_ERROR(CollectCalibrationWarnings(rig, /*needs_floor=*/people).status());
  return people ? ValidateGroundPlane(rig) : absl::OkStatus();
}

// Replaces the calibration's camera names in --box and --offset with the cameras' ids. A name can
// be both an id and another camera's name there, so ids take precedence unless some name is not an
// id.
void ResolveCalibrationNames(const Scene& scene, TrackFlags& flags) {
  std::vector<std::pair<std::string*, std::string>> replacements;
  bool has_only_ids = true;
  for (std::vector<std::string>* values : {&flags.boxes, &flags.offsets}) {
    for (std::string& value : *values) {
      const size_t equals = value.rfind('=');
      const auto name = std::ranges::find(scene.calibration_names, value.substr(0, equals));
      if (equals == std::string::npos || name == scene.calibration_names.end()) continue;
      has_only_ids &= scene.rig.FindCamera(*name).has_value();
      const Camera& camera = scene.rig.cameras[name - scene.calibration_names.begin()];
      replacements.emplace_back(&value, camera.id + value.substr(equals));
    }
  }
  if (has_only_ids) return;
  for (auto& [value, replacement] : replacements) *value = std::move(replacement);
}

absl::Status ApplyOffset(std::string_view flag, Rig& rig) {
  const size_t equals = flag.rfind('=');
  double seconds = 0;
  if (equals == std::string_view::npos || !absl::SimpleAtod(flag.substr(equals + 1), &seconds)) {
    return InvalidArgument("'", flag, "' must be CAMERA=SECONDS");
  }
  ASSIGN_OR_RETURN(const int camera, rig.GetCameraIndex(flag.substr(0, equals)));
  rig.cameras[camera].time_offset_s += seconds;
  return absl::OkStatus();
}

absl::Status CreateOutputDirectory(const fs::path& directory) {
  std::error_code error;
  fs::create_directories(directory, error);
  if (!error && access(directory.c_str(), W_OK) == 0) return absl::OkStatus();
  return InvalidArgument(directory.string(), ": cannot create or write to the output directory");
}

}  // namespace

absl::StatusOr<std::vector<TrackJob>> PlanJobs(TrackFlags& flags) {
  ASSIGN_OR_RETURN(std::vector<TrackJob> jobs, FindJobs(flags));
  RETURN_IF_ERROR(ValidateFlags(flags, jobs));
  ResolveCalibrationNames(jobs.front().labelled.scene, flags);
  bool only_detections = true;
  for (TrackJob& job : jobs) {
    Scene& scene = job.labelled.scene;
    for (const std::string& offset : flags.offsets) {
      RETURN_IF_ERROR(AnnotateStatus("--offset", ApplyOffset(offset, scene.rig)));
    }
    RETURN_IF_ERROR(AnnotateStatus(scene.calibration.value_or(flags.inputs.front()).string(),
                                   ValidateRig(scene.rig, flags.people)));
    if (!flags.people) continue;
    only_detections &= std::ranges::all_of(scene.sources, IsDetectionsFile);
    if (flags.area.empty()) continue;
    job.area = GroundArea{{flags.area[0], flags.area[1]}, {flags.area[2], flags.area[3]}};
    RETURN_IF_ERROR(AnnotateStatus("--area", Validate(*job.area)));
  }
  if (flags.people)
    flags.model.SetDefaultPeopleModel(only_detections, flags.servers.has_addresses());
  if (jobs.front().output != flags.output) RETURN_IF_ERROR(CreateOutputDirectory(*flags.output));
  if (flags.export_directory) RETURN_IF_ERROR(CreateOutputDirectory(*flags.export_directory));
  return jobs;
}

}  // namespace epipole::cli
