#include "core/datasets/scene_labels.h"

#include <algorithm>

#include "core/base/directory.h"
#include "core/base/limits.h"
#include "core/calibration/formats/import.h"
#include "core/media/sources/frame_source.h"
#include "core/parsing/json_object.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kBoxColumns = "frame,target,camera,x,y,w,h,visible";

class LabelReader {
 public:
  explicit LabelReader(LabelledScene& scene) : rig_(scene.scene.rig), labels_(scene.labels) {}

  absl::Status ReadBoxRow(const CsvRow& row) {
    ASSIGN_OR_RETURN(const int64_t frame, row.GetFrameNumber());
    ASSIGN_OR_RETURN(const std::string_view camera, row.GetId("camera"));
    ASSIGN_OR_RETURN(const int view, rig_.GetCameraIndex(camera));
    ASSIGN_OR_RETURN(const bool visible, row.GetBool("visible"));
    ASSIGN_OR_RETURN(const auto box, ReadBox(row));
    if (visible && !box) return InvalidArgument("visible is 1, but x, y, w and h are empty");
    ASSIGN_OR_RETURN(LabelledTarget* const target, GetOrAddTarget(row));
    if (target->boxes[view].try_emplace(frame, BoxLabel{box.value_or(Box()), visible}).second) {
      return absl::OkStatus();
    }
    return InvalidArgument("an earlier row has the same frame, target and camera; keep one");
  }

  absl::Status ReadPositionRow(const CsvRow& row) {
    ASSIGN_OR_RETURN(const int64_t frame, row.GetFrameNumber());
    ASSIGN_OR_RETURN(const Eigen::Vector3d position, ReadPoint(row, ""));
    ASSIGN_OR_RETURN(LabelledTarget* const target, GetOrAddTarget(row));
    if (target->positions.try_emplace(frame, position).second) return absl::OkStatus();
    return InvalidArgument("an earlier row has the same frame and target; keep one");
  }

  absl::Status ReadPeople(const fs::path& file) {
    ASSIGN_OR_RETURN(const nlohmann::json document, ReadJsonFile(file));
    ASSIGN_OR_RETURN(const auto object, JsonObject::Create(document, {"area", "not_people"}));
    ASSIGN_OR_RETURN(const std::vector<double> area, object.GetNumbers("area"));
    if (area.size() != 4) return InvalidArgument("\"area\" must be [x0, y0, x1, y1], in metres");
    labels_.mot_area = GroundArea{{area[0], area[1]}, {area[2], area[3]}};
    RETURN_IF_ERROR(Validate(*labels_.mot_area));
    if (!object.Has("not_people")) return absl::OkStatus();
    ASSIGN_OR_RETURN(const nlohmann::json* non_person_ids, object.GetList("not_people"));
    for (const nlohmann::json& id : *non_person_ids) {
      const auto entry = indices_.find(id.is_string() ? id.get<std::string>() : id.dump());
      if (entry != indices_.end()) labels_.targets[entry->second].is_person = false;
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<LabelledTarget*> GetOrAddTarget(const CsvRow& row) {
    ASSIGN_OR_RETURN(const std::string_view id, row.GetId("target"));
    const auto [entry, is_new] = indices_.try_emplace(std::string(id), indices_.size());
    if (is_new) labels_.targets.emplace_back(entry->first).boxes.resize(rig_.cameras.size());
    return &labels_.targets[entry->second];
  }

  const Rig& rig_;
  Labels& labels_;
  std::map<std::string, size_t> indices_;
};

// Takes the cameras from the calibration or the labels, with default recording paths.
absl::StatusOr<Scene> MakeSceneWithoutRecordings(
    const fs::path& directory, const std::optional<CalibrationSource>& calibration) {
  Scene scene{.targets_file = FindFileIgnoringCase(directory, "init.json")};
  const auto rig_file = calibration && !calibration->path.empty()
                            ? std::nullopt
                            : FindFileIgnoringCase(directory, "cameras.json");
  if (const auto boxes = rig_file ? std::nullopt : FindFileIgnoringCase(directory, "labels.csv")) {
    RETURN_IF_ERROR(ForEachCsvRow(*boxes, kBoxColumns, [&](const CsvRow& row) -> absl::Status {
      ASSIGN_OR_RETURN(const std::string_view camera, row.GetId("camera"));
      if (!scene.rig.FindCamera(camera)) scene.rig.cameras.push_back({std::string(camera)});
      return ValidateCameraCount(std::ssize(scene.rig.cameras));
    }));
  }
  if (rig_file || calibration) {
    CalibrationSource source = calibration.value_or(CalibrationSource());
    if (rig_file) source.path = *rig_file;
    std::vector<RequestedCamera> labelled;
    labelled.reserve(scene.rig.cameras.size());
    for (const Camera& camera : scene.rig.cameras) labelled.push_back({camera.id});
    ASSIGN_OR_RETURN(ImportedRig imported, ImportRig(source, labelled));
    scene.rig = std::move(imported.rig);
    scene.messages = std::move(imported.messages);
    scene.calibration = source.path;
  }
  for (const Camera& camera : scene.rig.cameras) scene.sources.push_back(directory / camera.id);
  return scene;
}

absl::StatusOr<Scene> LoadScene(const fs::path& directory,
                                const std::optional<CalibrationSource>& calibration) {
  const std::string input[] = {directory.string()};
  const auto is_recording = [](const fs::path& path) {
    return IsVideoFile(path) || !ListImages(path).empty();
  };
  auto image_scene = FindScene(input, calibration);
  if (image_scene.ok()) return image_scene;
  if (auto detection_scene = FindScene(input, calibration, /*is_mot=*/true); detection_scene.ok()) {
    return detection_scene;
  }
  if (std::ranges::any_of(ListEntries(directory), is_recording)) return image_scene;
  return MakeSceneWithoutRecordings(directory, calibration);
}

}  // namespace

bool HasSceneLabels(const fs::path& directory) {
  return FindFileIgnoringCase(directory, "labels.csv") ||
         FindFileIgnoringCase(directory, "labels3d.csv");
}

absl::StatusOr<LabelledScene> ReadLabelledScene(
    const fs::path& directory, const std::optional<CalibrationSource>& calibration) {
  LabelledScene scene{GetFileName(directory)};
  ASSIGN_OR_RETURN(scene.scene, LoadScene(directory, calibration));
  LabelReader reader(scene);
  if (const auto file = FindFileIgnoringCase(directory, "labels.csv")) {
    RETURN_IF_ERROR(ForEachCsvRow(*file, kBoxColumns,
                                  [&](const CsvRow& row) { return reader.ReadBoxRow(row); }));
  }
  if (const auto file = FindFileIgnoringCase(directory, "labels3d.csv")) {
    RETURN_IF_ERROR(ForEachCsvRow(*file, "frame,target,x,y,z",
                                  [&](const CsvRow& row) { return reader.ReadPositionRow(row); }));
  }
  if (const auto file = FindFileIgnoringCase(directory, "people.json")) {
    RETURN_IF_ERROR(AnnotateStatus(file->string(), reader.ReadPeople(*file)));
  }
  return scene;
}

absl::StatusOr<std::optional<Box>> ReadBox(const CsvRow& row) {
  if (!row.Has("x") && !row.Has("y") && !row.Has("w") && !row.Has("h")) return std::nullopt;
  ASSIGN_OR_RETURN(const double x, row.GetCoordinate("x"));
  ASSIGN_OR_RETURN(const double y, row.GetCoordinate("y"));
  ASSIGN_OR_RETURN(const double width, row.GetCoordinate("w"));
  ASSIGN_OR_RETURN(const double height, row.GetCoordinate("h"));
  if (width < 0 || height < 0) return InvalidArgument("w and h must not be negative");
  return Box::FromXywh(x, y, width, height);
}

absl::StatusOr<Eigen::Vector3d> ReadPoint(const CsvRow& row, std::string_view prefix) {
  Eigen::Vector3d point;
  for (int axis = 0; axis < 3; ++axis) {
    ASSIGN_OR_RETURN(point[axis], row.GetCoordinate(std::string(prefix) + "xyz"[axis]));
  }
  return point;
}

}  // namespace epipole
