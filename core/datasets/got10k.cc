#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/base/directory.h"
#include "core/base/files.h"
#include "core/datasets/readers.h"
#include "core/media/sources/frame_source.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;

constexpr std::pair<std::string_view, Split> kSplits[] = {
    {"train", Split::kTrain}, {"val", Split::kValidation}, {"test", Split::kTest}};
constexpr double kFps = 10;
constexpr int kFullCover = 8;
constexpr int kMaxOccludedCover = 5;  // At most 75% is visible.

bool IsGot10kSequence(const fs::path& directory) {
  return FindFileIgnoringCase(directory, "groundtruth.txt") &&
         (FindFileIgnoringCase(directory, "cover.label") || !ListImages(directory).empty());
}

bool ContainsSequences(const fs::path& directory) {
  return std::ranges::any_of(ListSubdirectories(directory), IsGot10kSequence);
}

absl::Status ReadMetaInfo(const fs::path& file, Camera& camera, std::set<std::string>& attributes) {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(file));
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    if (absl::ConsumePrefix(&line, "root_class:")) {
      attributes.insert(absl::StrCat("class: ", absl::StripAsciiWhitespace(line)));
    } else if (absl::ConsumePrefix(&line, "resolution:")) {
      const std::vector<std::string_view> sides =
          absl::StrSplit(line, absl::ByAnyChar("(), \r"), absl::SkipEmpty());
      if (sides.size() != 2 || !absl::SimpleAtoi(sides[0], &camera.width) ||
          !absl::SimpleAtoi(sides[1], &camera.height)) {
        return InvalidArgument("resolution must be (WIDTH, HEIGHT)");
      }
    }
  }
  return Validate(camera);
}

absl::StatusOr<LabelledScene> ReadGot10kSequence(const fs::path& directory) {
  ASSIGN_OR_RETURN(const auto boxes,
                   ReadBoxFile(ResolvePathIgnoringCase(directory, "groundtruth.txt")));
  // The test split has only the first box.
  const auto read_levels = [&](const char* name, int max_value, int default_value) {
    const auto file = FindFileIgnoringCase(directory, name);
    return file ? ReadLevelFile(*file, boxes.size(), max_value)
                : std::vector(boxes.size(), default_value);
  };
  ASSIGN_OR_RETURN(auto hidden, read_levels("absence.label", 1, 0));
  ASSIGN_OR_RETURN(const auto cover, read_levels("cover.label", kFullCover, kFullCover));
  ASSIGN_OR_RETURN(const auto truncated, read_levels("cut_by_image.label", 1, 0));
  std::set<std::string> attributes;
  for (size_t frame = 0; frame < boxes.size(); ++frame) {
    if (cover[frame] == 0) hidden[frame] = 1;
    if (hidden[frame] != 0) {
      attributes.insert("absence");
    } else if (cover[frame] <= kMaxOccludedCover) {
      attributes.insert("occlusion");
    }
    if (truncated[frame] != 0) attributes.insert("cut by image");
  }
  Camera camera{"cam1"};
  if (const auto file = FindFileIgnoringCase(directory, "meta_info.ini")) {
    RETURN_IF_ERROR(AnnotateStatus(file->string(), ReadMetaInfo(*file, camera, attributes)));
  }
  LabelledScene scene{.name = GetFileName(directory),
                      .scene = {.rig = {{camera}, kFps}, .sources = {directory}},
                      .benchmark = Benchmark::kGot10k};
  LabelledTarget& target = scene.labels.targets.emplace_back(kSingleTargetId, /*is_person=*/false);
  target.boxes.push_back(MakeBoxLabels(boxes, hidden));
  target.attributes.push_back(std::move(attributes));
  return scene;
}

// Returns the directories that may be sequences of `split`.
std::vector<fs::path> ListSequenceCandidates(const fs::path& directory, Split split) {
  if (IsGot10kSequence(directory)) return {directory};
  std::vector<fs::path> directories = ListSubdirectories(directory);
  for (const auto& [name, kind] : kSplits) {
    if (split == Split::kAll || split == kind) {
      directories.append_range(ListSubdirectories(ResolvePathIgnoringCase(directory, name)));
    } else if (absl::EqualsIgnoreCase(GetFileName(directory), name)) {
      return {};
    }
  }
  return directories;
}

}  // namespace

bool IsGot10k(const fs::path& directory) {
  return IsGot10kSequence(directory) || ContainsSequences(directory) ||
         std::ranges::any_of(kSplits, [&](const auto& split) {
           return ContainsSequences(ResolvePathIgnoringCase(directory, split.first));
         });
}

LabelledScenes ReadGot10k(const fs::path& directory, Split split) {
  std::vector<LabelledScene> scenes;
  for (const fs::path& sequence : ListSequenceCandidates(directory, split)) {
    if (!IsGot10kSequence(sequence)) continue;
    ASSIGN_OR_RETURN(scenes.emplace_back(), ReadGot10kSequence(sequence));
  }
  return scenes;
}

}  // namespace epipole
