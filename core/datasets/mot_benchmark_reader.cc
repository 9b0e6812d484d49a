#include <ranges>

#include "absl/strings/match.h"
#include "core/base/directory.h"
#include "core/base/limits.h"
#include "core/calibration/formats/import.h"
#include "core/datasets/ground_file.h"
#include "core/datasets/ground_grid.h"
#include "core/datasets/readers.h"
#include "core/media/sources/frame_source.h"
#include "core/parsing/csv_reader.h"
#include "core/parsing/json_object.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

absl::StatusOr<int64_t> ParseFileFrameNumber(const fs::path& file) {
  const auto number = ParseLastNumberInName(file);
  if (number && *number <= kMaxFrameNumber) return *number;
  return InvalidArgument(file.string(), ": the name has no frame number; move the file elsewhere");
}

// These files are machine-written and numerous, so they bypass JsonObject's lenient parsing.
absl::StatusOr<double> GetNumberField(const json& object, const char* key) {
  const auto field = object.find(key);
  if (field == object.end() || !field->is_number()) {
    return InvalidArgument("\"", key, "\" is missing, or not a number");
  }
  return ToCoordinate(field->get<double>(), key);
}

absl::Status ReadViewBoxes(const json& views, const Rig& rig, GridLabel& label) {
  for (const json& view : views) {
    ASSIGN_OR_RETURN(const double number, GetNumberField(view, "viewNum"));
    if (number < 0 || number >= static_cast<double>(rig.cameras.size())) {
      return InvalidArgument("\"viewNum\" is ", number, "; it must be from 0 to ",
                             rig.cameras.size() - 1);
    }
    ASSIGN_OR_RETURN(const double left, GetNumberField(view, "xmin"));
    ASSIGN_OR_RETURN(const double top, GetNumberField(view, "ymin"));
    ASSIGN_OR_RETURN(const double right, GetNumberField(view, "xmax"));
    ASSIGN_OR_RETURN(const double bottom, GetNumberField(view, "ymax"));
    // All four are -1 where the camera has no box.
    const Box box = Box::FromXywh(left, top, right - left, bottom - top);
    if (!box.IsEmpty()) label.boxes.emplace_back(static_cast<size_t>(number), box);
  }
  return absl::OkStatus();
}

// Every label of the dataset, in file order. The vectors are parallel.
struct BenchmarkLabels {
  std::vector<int64_t> frame_numbers;
  std::vector<int64_t> person_ids;
  std::vector<GridLabel> labels;
};

absl::Status ReadFrameLabels(const fs::path& file, int64_t frame_number, const Rig& rig,
                             BenchmarkLabels& result) {
  ASSIGN_OR_RETURN(const json document, ReadJsonFile(file));
  if (!document.is_array() || document.size() > kMaxPeople) {
    return InvalidArgument("it must be a list of at most ", kMaxPeople, " people");
  }
  for (const json& person : document) {
    ASSIGN_OR_RETURN(const double id, GetNumberField(person, "personID"));
    ASSIGN_OR_RETURN(const double position, GetNumberField(person, "positionID"));
    result.frame_numbers.push_back(frame_number);
    result.person_ids.push_back(static_cast<int64_t>(id));
    GridLabel& label = result.labels.emplace_back(static_cast<int64_t>(position));
    if (!person.contains("views")) continue;
    RETURN_IF_ERROR(AnnotateStatus(absl::StrCat("person ", result.person_ids.back()),
                                   ReadViewBoxes(person["views"], rig, label)));
  }
  return absl::OkStatus();
}

absl::Status FindImages(const fs::path& directory, MotBenchmarkRig& benchmark, Scene& scene) {
  std::set<int64_t> numbers;
  for (Camera& camera : benchmark.rig.cameras) {
    scene.sources.push_back(
        ResolvePathIgnoringCase(ResolvePathIgnoringCase(directory, "Image_subsets"), camera.id));
    SetSizeFromFirstImage(scene.sources.back(), camera);
    for (const fs::path& image : ListImages(scene.sources.back())) {
      ASSIGN_OR_RETURN(const int64_t number, ParseFileFrameNumber(image));
      numbers.insert(number);
    }
  }
  benchmark.spec.frame_numbers.assign(numbers.begin(), numbers.end());
  return absl::OkStatus();
}

}  // namespace

bool IsMotBenchmark(const fs::path& directory) {
  return FindFileIgnoringCase(directory, "calibrations") &&
         (FindFileIgnoringCase(directory, "annotations_positions") ||
          FindFileIgnoringCase(directory, "Image_subsets"));
}

LabelledScenes ReadMotBenchmark(const fs::path& directory, Split split) {
  std::vector<LabelledScene> scenes;
  if (split == Split::kValidation) return scenes;
  LabelledScene scene{GetFileName(directory)};
  scene.scene.calibration = ResolvePathIgnoringCase(directory, "calibrations");
  ASSIGN_OR_RETURN(MotBenchmarkRig benchmark,
                   ReadMotBenchmarkCalibration(*scene.scene.calibration));
  RETURN_IF_ERROR(FindImages(directory, benchmark, scene.scene));
  MotBenchmarkSpec& spec = benchmark.spec;

  std::map<int64_t, fs::path> files;
  for (const fs::path& file :
       ListEntries(ResolvePathIgnoringCase(directory, "annotations_positions"))) {
    if (!absl::EqualsIgnoreCase(file.extension().string(), ".json")) continue;
    ASSIGN_OR_RETURN(const int64_t number, ParseFileFrameNumber(file));
    if (files.try_emplace(number, file).second) continue;
    return InvalidArgument(file.string(), ": another file has the labels of frame ", number,
                           "; keep one");
  }
  // The demo data of MultiviewX's toolkit numbers images from 0 and labels from 1.
  if (spec.name == "MultiviewX" && spec.FindFrameIndex(0) && !spec.frame_numbers.empty() &&
      !files.empty() && files.begin()->first == 1) {
    for (int64_t& number : spec.frame_numbers) ++number;
    scene.warnings.push_back(
        absl::StrCat(directory.string(),
                     ": images count from 0 and labels from 1, so image n has labels n + 1"));
  }

  // Every split has the same grid, so it is inferred from all labels.
  BenchmarkLabels all;
  for (const auto& [number, file] : files) {
    RETURN_IF_ERROR(
        AnnotateStatus(file.string(), ReadFrameLabels(file, number, benchmark.rig, all)));
  }
  ASSIGN_OR_RETURN(const auto grid_warning, ResolveGroundGrid(directory, all.labels, benchmark));
  if (grid_warning) scene.warnings.push_back(*grid_warning);
  const Rig& rig = scene.scene.rig = benchmark.rig;

  MotLabelsBuilder people(rig.cameras.size());
  std::set<int64_t> without_images;
  for (const auto& [number, id, label] :
       std::views::zip(all.frame_numbers, all.person_ids, all.labels)) {
    const bool is_test = number >= spec.first_test_number;
    if (split != Split::kAll && is_test != (split == Split::kTest)) continue;
    const auto frame = spec.FindFrameIndex(number);
    if (!frame) {
      without_images.insert(number);
      continue;
    }
    LabelledTarget& target =
        people.Add(*frame, id, spec.CellToPoint(spec.PositionIdToCell(label.position_id)));
    for (const auto& [view, box] : label.boxes)
      target.boxes[view][*frame] = {box, !Intersect(box, rig.cameras[view].Bounds()).IsEmpty()};
  }
  if (people.empty() && split != Split::kAll) return scenes;
  if (!without_images.empty()) {
    scene.warnings.push_back(absl::StrCat(directory.string(), ": ", without_images.size(),
                                          " labelled frames have no images, and are excluded"));
  }
  people.MoveInto(scene, std::move(spec));
  // A guessed grid must not limit where people are tracked, unless they are scored on it.
  if (grid_warning && all.labels.empty()) scene.labels.mot_area.reset();
  scenes.push_back(std::move(scene));
  return scenes;
}

}  // namespace epipole
