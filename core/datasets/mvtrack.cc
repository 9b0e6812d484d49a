#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "core/base/directory.h"
#include "core/base/files.h"
#include "core/calibration/formats/formats.h"
#include "core/datasets/readers.h"
#include "core/parsing/csv_reader.h"
#include "core/parsing/json_object.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

bool IsView(const fs::path& directory) {
  return FindFileIgnoringCase(directory, "invisible.txt").has_value();
}

bool IsSequence(const fs::path& directory) {
  return std::ranges::any_of(ListSubdirectories(directory), IsView);
}

std::vector<fs::path> ListViews(const fs::path& sequence) {
  std::vector<fs::path> views = ListSubdirectories(sequence);
  std::erase_if(views, [](const fs::path& view) {
    return !IsView(view) && !FindFileIgnoringCase(view, "groundtruth.txt");
  });
  return views;
}

// Leaves `rig` unchanged if `calibrations` does not list `sequence`.
absl::Status ApplyCalibration(const json& calibrations, const std::string& sequence, Rig& rig) {
  ASSIGN_OR_RETURN(const auto object,
                   JsonObject::Create(calibrations, {"calibration_version", "cameras"}));
  ASSIGN_OR_RETURN(const json* versions, object.Get("calibration_version"));
  ASSIGN_OR_RETURN(const json* rooms, object.Get("cameras"));
  for (const auto& [room, sequences] : versions->items()) {
    if (std::find(sequences.begin(), sequences.end(), json(sequence)) == sequences.end()) continue;
    for (Camera& camera : rig.cameras) {
      const std::string view = camera.id.substr(camera.id.rfind('-') + 1);
      const std::string context = absl::StrCat("cameras.", room, ".", view);
      if (!rooms->contains(room) || !rooms->at(room).contains(view)) {
        return InvalidArgument(context, " is missing, and ", camera.id, " needs it");
      }
      ASSIGN_OR_RETURN(
          camera.calibration,
          AnnotateStatus(context, calibration::ReadMvTrackCamera(rooms->at(room).at(view))));
      camera.calibration->translation *= calibration::kMvTrackMetresPerUnit;
      RETURN_IF_ERROR(AnnotateStatus(context, Validate(camera)));
    }
    rig.floor = true;
    break;
  }
  return absl::OkStatus();
}

absl::Status ReadPositions(const fs::path& file, LabelledTarget& target) {
  int64_t frame = -1;
  return ForEachNumberRow(file, [&](std::span<const double> row) -> absl::Status {
    if (row.size() != 4)
      return InvalidArgument("it has ", row.size(), " values; a row is x,y,z,index");
    ++frame;
    if (row[3] < 0) return absl::OkStatus();
    for (const double value : row) RETURN_IF_ERROR(ToCoordinate(value, "a value").status());
    target.positions[frame] = Eigen::Vector3d(row.data()) * calibration::kMvTrackMetresPerUnit;
    return absl::OkStatus();
  });
}

absl::Status AddView(const fs::path& view, LabelledScene& scene) {
  LabelledTarget& target = scene.labels.targets.front();
  ASSIGN_OR_RETURN(const auto boxes, ReadBoxFile(ResolvePathIgnoringCase(view, "groundtruth.txt")));
  ASSIGN_OR_RETURN(const auto hidden,
                   ReadLevelFile(ResolvePathIgnoringCase(view, "invisible.txt"), boxes.size(), 1));
  target.boxes.push_back(MakeBoxLabels(boxes, hidden));
  target.attributes.emplace_back();
  if (const auto file = FindFileIgnoringCase(view, "attributes.json")) {
    const auto names = AnnotateStatus(file->string(), ReadAttributeFile(*file));
    if (!names.ok()) scene.warnings.push_back(absl::StrCat(names.status().message(), "; ignored"));
    if (names.ok()) target.attributes.back() = *names;
  }
  scene.scene.sources.push_back(ResolvePathIgnoringCase(view, "img"));
  scene.scene.rig.cameras.push_back({GetFileName(view), 1920, 1080});
  SetSizeFromFirstImage(scene.scene.sources.back(), scene.scene.rig.cameras.back());
  return absl::OkStatus();
}

struct SequencePaths {
  fs::path directory;
  std::vector<fs::path> views;
};

// A list has a line "SEQUENCE-VIEW" for each view.
absl::StatusOr<std::vector<SequencePaths>> ReadSequenceList(const fs::path& list,
                                                            const fs::path& root) {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(list));
  std::vector<SequencePaths> sequences;
  for (const std::string_view line : absl::StrSplit(text, absl::ByAnyChar("\r\n"))) {
    const std::string_view name = absl::StripAsciiWhitespace(line);
    if (name.empty() || name.starts_with('#')) continue;
    const fs::path directory = ResolvePathIgnoringCase(root, name.substr(0, name.rfind('-')));
    const auto view = FindFileIgnoringCase(directory, name);
    if (!view) {
      return InvalidArgument("there is no directory ", (directory / name).string(),
                             "; add it, or remove its line");
    }
    auto sequence = std::ranges::find(sequences, directory, &SequencePaths::directory);
    if (sequence == sequences.end()) sequence = sequences.insert(sequence, {directory});
    if (!std::ranges::contains(sequence->views, *view)) sequence->views.push_back(*view);
  }
  return sequences;
}

absl::StatusOr<std::vector<SequencePaths>> ListSequences(const fs::path& root, Split split) {
  std::vector<SequencePaths> sequences;
  if (split == Split::kAll) {
    for (const fs::path& directory : ListSubdirectories(root)) {
      if (IsSequence(directory)) sequences.push_back({directory, ListViews(directory)});
    }
    return sequences;
  }
  const std::string name = split == Split::kTrain  ? "train_split.txt"
                           : split == Split::kTest ? "test_split.txt"
                                                   : "val_split.txt";
  auto list = FindFileIgnoringCase(root, name);
  if (!list) list = FindFileIgnoringCase(root, "mvtrack_" + name);
  if (!list && split == Split::kTest) list = FindFileIgnoringCase(root, "list.txt");
  if (!list) return sequences;
  return AnnotateStatus(list->string(), ReadSequenceList(*list, root));
}

}  // namespace

bool IsMvTrack(const fs::path& directory) {
  return IsView(directory) || IsSequence(directory) ||
         std::ranges::any_of(ListSubdirectories(directory), IsSequence);
}

LabelledScenes ReadMvTrack(const fs::path& directory, Split split) {
  std::vector<SequencePaths> sequences;
  if (IsView(directory)) sequences = {{GetParentDirectory(directory), {directory}}};
  if (IsSequence(directory)) sequences = {{directory, ListViews(directory)}};
  const fs::path root =
      sequences.empty() ? directory : GetParentDirectory(sequences.front().directory);
  if (sequences.empty()) {
    ASSIGN_OR_RETURN(sequences, ListSequences(root, split));
  }
  const auto calibs_file = FindFileIgnoringCase(root, "calibs.json");
  json calibrations;
  if (calibs_file) {
    ASSIGN_OR_RETURN(calibrations,
                     AnnotateStatus(calibs_file->string(), ReadJsonFile(*calibs_file)));
  }
  const bool is_gmtd = !calibs_file && FindFileIgnoringCase(root, "list.txt");

  std::vector<LabelledScene> scenes;
  for (const auto& [sequence, views] : sequences) {
    LabelledScene& scene = scenes.emplace_back(GetFileName(sequence));
    scene.benchmark = is_gmtd ? Benchmark::kGmtd : Benchmark::kMvTrack;
    LabelledTarget& target =
        scene.labels.targets.emplace_back(kSingleTargetId, /*is_person=*/false);
    for (const fs::path& view : views) RETURN_IF_ERROR(AddView(view, scene));
    if (const auto file =
            FindFileIgnoringCase(ResolvePathIgnoringCase(sequence, "BEV"), "xyz_index.txt")) {
      RETURN_IF_ERROR(ReadPositions(*file, target));
    }
    Rig& rig = scene.scene.rig;
    RETURN_IF_ERROR(AnnotateStatus(sequence.string(), Validate(rig)));
    if (calibs_file) {
      RETURN_IF_ERROR(
          AnnotateStatus(calibs_file->string(), ApplyCalibration(calibrations, scene.name, rig)));
    }
    if (rig.cameras.front().calibration) {
      scene.scene.calibration = calibs_file;
    } else if (!is_gmtd) {
      scene.warnings.push_back(
          absl::StrCat(scene.name, " has no calibration in ", (root / "calibs.json").string()));
    }
  }
  return scenes;
}

}  // namespace epipole
