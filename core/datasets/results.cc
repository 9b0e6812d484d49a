#include "core/datasets/results.h"

#include <fstream>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "core/base/directory.h"
#include "core/base/files.h"
#include "core/datasets/ground_file.h"
#include "core/datasets/readers.h"
#include "core/datasets/results_json.h"
#include "core/datasets/scene_labels.h"
#include "core/parsing/csv_reader.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;

absl::Status ReadResultRow(const CsvRow& row, Results& results) {
  ASSIGN_OR_RETURN(const int64_t frame, row.GetFrameNumber());
  ASSIGN_OR_RETURN(const std::string_view id, row.GetId("target"));
  PredictedTrack& target = results.targets[std::string(id)];
  if (row.Has("world_x") || row.Has("world_y")) {
    ASSIGN_OR_RETURN(target.positions[frame], ReadPoint(row, "world_"));
  }
  ASSIGN_OR_RETURN(const auto box, ReadBox(row));
  if (!box && !row.Has("camera")) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string_view camera, row.GetId("camera"));
  ASSIGN_OR_RETURN(const bool visible, row.Has("visible") ? row.GetBool("visible") : false);
  if (target.boxes[std::string(camera)].try_emplace(frame, PredictedBox{box, visible}).second) {
    return absl::OkStatus();
  }
  return InvalidArgument("an earlier row has the same frame, target and camera; keep one");
}

std::string ReadFileStart(const fs::path& file) {
  std::string start(1 << 12, '\0');
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  return start;
}

bool HasResultsCsvHeader(std::string_view start) {
  return absl::StrContainsIgnoreCase(start, "target") &&
         absl::StrContainsIgnoreCase(start, "camera");
}

// A leading apostrophe stops a spreadsheet from running an id as a formula.
std::string EscapeCsvField(std::string text) {
  if (text.find_first_of("=+-@") == 0) text.insert(0, "'");
  if (text.find_first_of(",;\"") == std::string::npos) return text;
  return absl::StrCat("\"", absl::StrReplaceAll(text, {{"\"", "\"\""}}), "\"");
}

constexpr char kTracksFile[] = "tracks.txt";
constexpr char kDetectionsFile[] = "detections.txt";

// These formats need a box in every frame, so a missing box repeats the previous one.
std::string FormatSubmissionRows(const Results& results, const std::string& camera,
                                 size_t frame_count, bool integer_pixels) {
  std::map<int64_t, PredictedBox> predicted;
  if (!results.targets.empty()) {
    const auto& boxes = results.targets.begin()->second.boxes;
    if (boxes.contains(camera)) predicted = boxes.at(camera);
  }
  std::string rows;
  Box box;
  for (size_t frame = 0; frame < frame_count; ++frame) {
    box = predicted[static_cast<int64_t>(frame)].box.value_or(box);
    const Eigen::Vector4d v(box.top_left.x(), box.top_left.y(), box.size.x(), box.size.y());
    const Eigen::Vector4i truncated = v.cast<int>();
    rows += integer_pixels ? absl::StrFormat("%d\t%d\t%d\t%d\n", truncated[0], truncated[1],
                                             truncated[2], truncated[3])
                           : absl::StrFormat("%.3f,%.3f,%.3f,%.3f\n", v[0], v[1], v[2], v[3]);
  }
  return rows;
}

std::optional<fs::path> FindBoxFile(const fs::path& directory, const LabelledScene& scene,
                                    const Camera& camera) {
  if (scene.benchmark != Benchmark::kGot10k)
    return FindFileIgnoringCase(directory, camera.id + ".txt");
  const auto submitted = FindFileIgnoringCase(directory / scene.name, scene.name + "_001.txt");
  return submitted ? submitted : FindFileIgnoringCase(directory, scene.name + ".txt");
}

absl::StatusOr<std::optional<Results>> ReadBoxFiles(const fs::path& path,
                                                    const LabelledScene& scene) {
  const std::vector<Camera>& cameras = scene.scene.rig.cameras;
  const bool is_file = !fs::is_directory(path);
  if (is_file && cameras.size() > 1) {
    return InvalidArgument(path.string(), ": ", scene.name, " has ", cameras.size(),
                           " views; give a results CSV, or the directory with a file for each");
  }
  Results results{Results::Format::kBoxes};
  std::string missing;
  for (size_t view = 0; view < cameras.size(); ++view) {
    const auto file = is_file ? path : FindBoxFile(path, scene, cameras[view]);
    if (!file) {
      missing = cameras[view].id;
      continue;
    }
    ASSIGN_OR_RETURN(const std::vector<Box> boxes, ReadBoxFile(*file));
    const auto& labels = scene.labels.targets.front().boxes[view];
    if (!labels.empty() && std::ssize(boxes) <= labels.rbegin()->first) {
      return InvalidArgument(file->string(), ": it has ", boxes.size(),
                             " boxes; it needs one for each of ", labels.rbegin()->first + 1,
                             " frames");
    }
    auto& predicted = results.targets[kSingleTargetId].boxes[cameras[view].id];
    for (int64_t frame = 0; frame < std::ssize(boxes); ++frame) predicted[frame].box = boxes[frame];
  }
  if (results.targets.empty()) return std::nullopt;
  if (missing.empty()) return results;
  return InvalidArgument(path.string(), ": ", missing,
                         ".txt is missing; every view needs its file");
}

}  // namespace

void Results::Add(const StepResult& step) {
  for (const TargetResult& result : step.targets) {
    PredictedTrack& target = targets[result.id];
    if (result.world) target.positions[step.frame] = result.world->position;
    for (const ViewResult& view : result.views) {
      target.boxes[view.camera][step.frame] = {view.box, view.visibility == Visibility::kVisible};
    }
  }
}

absl::StatusOr<Results> ReadResultsCsv(const fs::path& file) {
  Results results;
  RETURN_IF_ERROR(ForEachCsvRow(file, "frame,target,camera,x,y,w,h,visible,world_x,world_y,world_z",
                                [&](const CsvRow& row) { return ReadResultRow(row, results); }));
  return results;
}

absl::StatusOr<std::optional<Results>> FindResults(const fs::path& path,
                                                   const LabelledScene& scene) {
  std::error_code error;
  if (!fs::exists(path, error))
    return InvalidArgument(path.string(), ": no such file or directory");
  const bool is_benchmark = scene.benchmark != Benchmark::kNone;
  if (!fs::is_directory(path)) {
    const std::string start = ReadFileStart(path);
    if (start.contains("\"format_version\"") || absl::EndsWithIgnoreCase(path.string(), ".jsonl"))
      return ReadResultsJsonLines(path);
    if (!is_benchmark || HasResultsCsvHeader(start)) return ReadResultsCsv(path);
  } else if (const fs::path file = path / (scene.name + ".csv"); fs::exists(file)) {
    return ReadResultsCsv(file);
  } else if (const fs::path lines = path / (scene.name + ".jsonl"); fs::exists(lines)) {
    return ReadResultsJsonLines(lines);
  }
  if (!is_benchmark) return std::nullopt;
  if (!scene.mot_spec) return ReadBoxFiles(path, scene);
  auto file = fs::is_directory(path) ? FindFileIgnoringCase(path, kTracksFile) : path;
  if (!file) file = FindFileIgnoringCase(path, kDetectionsFile);
  if (!file) return std::nullopt;
  return ReadGroundResults(*file, *scene.mot_spec);
}

std::string FormatCsvRows(const StepResult& result) {
  std::string rows;
  for (const TargetResult& target : result.targets) {
    std::string world = ",,";
    if (target.world) {
      const Eigen::Vector3d& position = target.world->position;
      world = absl::StrFormat("%.5f,%.5f,%.5f", position.x(), position.y(), position.z());
    }
    for (const ViewResult& view : target.views) {
      std::string box = ",,,";
      if (view.box) {
        const auto& [top_left, size] = *view.box;
        box =
            absl::StrFormat("%.3f,%.3f,%.3f,%.3f", top_left.x(), top_left.y(), size.x(), size.y());
      }
      absl::StrAppendFormat(&rows, "%d,%s,%s,%s,%d,%.3f,%s\n", result.frame,
                            EscapeCsvField(target.id), EscapeCsvField(view.camera), box,
                            view.visibility == Visibility::kVisible, view.score, world);
    }
  }
  return rows;
}

std::vector<fs::path> ListSubmissionFiles(const fs::path& directory, const LabelledScene& scene) {
  if (scene.mot_spec) return {directory / kTracksFile, directory / kDetectionsFile};
  if (scene.benchmark == Benchmark::kGot10k) {
    const std::string stem = directory / scene.name / scene.name;
    return {stem + "_001.txt", stem + "_time.txt"};
  }
  std::vector<fs::path> files;
  files.reserve(scene.scene.rig.cameras.size());
  for (const Camera& camera : scene.scene.rig.cameras)
    files.push_back(directory / (camera.id + ".txt"));
  return files;
}

absl::Status WriteSubmission(const fs::path& directory, const LabelledScene& scene,
                             const Results& results, std::span<const double> durations_s) {
  const std::vector<fs::path> files = ListSubmissionFiles(directory, scene);
  if (const auto& spec = scene.mot_spec) {
    using enum Results::Format;
    RETURN_IF_ERROR(WriteFile(files[0], FormatGroundRows(results, *spec, kGroundTracks)));
    return WriteFile(files[1], FormatGroundRows(results, *spec, kGroundPoints));
  }
  const std::vector<Camera>& cameras = scene.scene.rig.cameras;
  if (scene.benchmark != Benchmark::kGot10k) {
    for (size_t i = 0; i < cameras.size(); ++i) {
      RETURN_IF_ERROR(WriteFile(
          files[i], FormatSubmissionRows(results, cameras[i].id, durations_s.size(), true)));
    }
    return absl::OkStatus();
  }
  // A failure is reported by the writes below.
  std::error_code ignored_error;
  fs::create_directory(files[0].parent_path(), ignored_error);
  RETURN_IF_ERROR(
      WriteFile(files[0], FormatSubmissionRows(results, cameras[0].id, durations_s.size(), false)));
  std::string times;
  for (const double time : durations_s) absl::StrAppendFormat(&times, "%.8f\n", time);
  return WriteFile(files[1], times);
}

}  // namespace epipole
