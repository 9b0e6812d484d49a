#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "core/base/directory.h"
#include "core/datasets/readers.h"
#include "core/media/sources/frame_source.h"
#include "core/parsing/json_object.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr int kHiddenLevel = 2;  // 0 is fully visible, and 1 is partly hidden.

bool IsGmtdView(const fs::path& directory) {
  return FindFileIgnoringCase(directory, "bbox_list.json").has_value();
}

bool IsGmtdSequence(const fs::path& directory) {
  return std::ranges::any_of(ListSubdirectories(directory), IsGmtdView);
}

struct ViewLabels {
  std::vector<Box> boxes;
  std::vector<int> hidden;
  bool has_numbered_states = false;
};

absl::StatusOr<bool> IsHidden(const json& label) {
  if (label == 0 || label == 1 || label == kHiddenLevel) return label == kHiddenLevel;
  const std::string text = label.is_string() ? absl::AsciiStrToLower(label.get<std::string>()) : "";
  const auto contains = [&](std::string_view part) { return text.contains(part); };
  if (contains("part")) return false;
  if (contains("invisible") || contains("occlu") || contains("hidden") || contains("out"))
    return true;
  if (contains("visible")) return false;
  return InvalidArgument(
      "\"label\" must be 0, 1 or 2, or say visible, partly occluded or fully occluded");
}

absl::Status AddFrame(const json& entry, ViewLabels& view) {
  std::vector<double> numbers;
  bool hidden = false;
  if (entry.is_object()) {
    ASSIGN_OR_RETURN(const auto object, JsonObject::Create(entry, {"bbox", "label"}));
    ASSIGN_OR_RETURN(numbers, object.GetNumbers("bbox"));
    if (const auto label = object.Get("label"); label.ok()) {
      ASSIGN_OR_RETURN(hidden, IsHidden(**label));
      view.has_numbered_states |= (*label)->is_number() && **label != 0;
    }
  } else {
    ASSIGN_OR_RETURN(numbers, FlattenNumbers(entry, "a box"));
  }
  ASSIGN_OR_RETURN(view.boxes.emplace_back(), ParseBoxValues(numbers));
  view.hidden.push_back(hidden ? 1 : 0);
  return absl::OkStatus();
}

// The file is a list of frames, or an object keyed by frame number.
absl::StatusOr<ViewLabels> ReadView(const fs::path& file) {
  ASSIGN_OR_RETURN(const json document, ReadJsonFile(file));
  std::vector<std::pair<std::string, const json*>> frames;
  for (const auto& item : document.items()) frames.emplace_back(item.key(), &item.value());
  std::ranges::sort(frames, NaturalLess,
                    [](const auto& frame) -> std::string_view { return frame.first; });
  ViewLabels view;
  for (const auto& [key, entry] : frames) {
    const absl::Status status = AddFrame(*entry, view);
    if (status.ok()) continue;
    return InvalidArgument("entry ", key, ": ", status.message(),
                           "; or convert the sequence to groundtruth.txt and invisible.txt");
  }
  if (view.boxes.empty()) return InvalidArgument("it has no boxes");
  return view;
}

fs::path FindViewVideo(const fs::path& sequence, const std::string& view) {
  for (const fs::path& file : ListEntries(sequence)) {
    const std::string stem = file.stem().string() + "_";
    if (IsVideoFile(file) && absl::StartsWithIgnoreCase(stem, view + "_")) return file;
  }
  return sequence / (view + "_x264.mp4");
}

absl::StatusOr<LabelledScene> ReadGmtdSequence(const fs::path& directory) {
  LabelledScene scene{.name = GetFileName(directory), .benchmark = Benchmark::kGmtd};
  LabelledTarget& target = scene.labels.targets.emplace_back(kSingleTargetId, /*is_person=*/false);
  for (const fs::path& view : ListSubdirectories(directory)) {
    const auto file = FindFileIgnoringCase(view, "bbox_list.json");
    if (!file) continue;
    ASSIGN_OR_RETURN(const ViewLabels labels, AnnotateStatus(file->string(), ReadView(*file)));
    if (labels.has_numbered_states) {
      scene.warnings.push_back(absl::StrCat(
          file->string(), ": label 1 is read as partly occluded, and 2 as fully occluded"));
    }
    target.boxes.push_back(MakeBoxLabels(labels.boxes, labels.hidden));
    const std::string name = GetFileName(view);
    // MITracker's camera names, so that results match either layout.
    scene.scene.rig.cameras.push_back(
        {absl::StrCat(scene.name, "-", name.substr(name.find_first_of("vV") == 0 ? 1 : 0))});
    scene.scene.sources.push_back(FindViewVideo(directory, name));
  }
  RETURN_IF_ERROR(AnnotateStatus(directory.string(), Validate(scene.scene.rig)));
  return scene;
}

}  // namespace

bool IsGmtd(const fs::path& directory) {
  return IsGmtdSequence(directory) ||
         std::ranges::any_of(ListSubdirectories(directory), IsGmtdSequence);
}

LabelledScenes ReadGmtd(const fs::path& directory, Split split) {
  std::vector<fs::path> sequences = {directory};
  if (!IsGmtdSequence(directory)) {
    const bool is_requested = split == Split::kAll || split == Split::kTest;
    sequences = is_requested ? ListSubdirectories(directory) : std::vector<fs::path>();
  }
  std::vector<LabelledScene> scenes;
  for (const fs::path& sequence : sequences) {
    if (!IsGmtdSequence(sequence)) continue;
    ASSIGN_OR_RETURN(scenes.emplace_back(), ReadGmtdSequence(sequence));
  }
  return scenes;
}

}  // namespace epipole
