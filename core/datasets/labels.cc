#include "core/datasets/labels.h"

#include <algorithm>

#include "core/base/directory.h"
#include "core/datasets/readers.h"
#include "core/datasets/scene_labels.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;

const BenchmarkReader* FindBenchmarkReader(const fs::path& path) {
  static constexpr BenchmarkReader kReaders[] = {{IsMotBenchmark, ReadMotBenchmark},
                                                 {IsMvTrack, ReadMvTrack},
                                                 {IsGmtd, ReadGmtd},
                                                 {IsGot10k, ReadGot10k}};
  const auto* reader =
      std::ranges::find_if(kReaders, [&](const auto& reader) { return reader.matches(path); });
  return reader == std::end(kReaders) ? nullptr : reader;
}

}  // namespace

absl::StatusOr<std::vector<LabelledScene>> FindLabelledScenes(
    const fs::path& path, Split split, const std::optional<CalibrationSource>& calibration) {
  if (std::error_code error; !fs::is_directory(path, error)) {
    return InvalidArgument(path.string(), ": no such directory");
  }
  const bool is_scene = HasSceneLabels(path);
  if (const auto* reader = is_scene ? nullptr : FindBenchmarkReader(path)) {
    if (!calibration) return reader->read(path, split);
    return InvalidArgument(path.string(),
                           ": a benchmark has its own calibration; omit --calibration");
  }

  std::vector<LabelledScene> scenes;
  for (const fs::path& directory : is_scene ? std::vector{path} : ListSubdirectories(path)) {
    if (!HasSceneLabels(directory)) continue;
    ASSIGN_OR_RETURN(scenes.emplace_back(), ReadLabelledScene(directory, calibration));
  }
  if (!scenes.empty()) return scenes;
  return InvalidArgument(path.string(),
                         ": it has no labels; add labels.csv or labels3d.csv, or give a ",
                         "directory of such scenes, or a benchmark as it is distributed");
}

bool IsDataset(const fs::path& path) {
  if (HasSceneLabels(path) || FindFileIgnoringCase(path, "cameras.json") ||
      FindFileIgnoringCase(path, "init.json")) {
    return false;
  }
  return FindBenchmarkReader(path) != nullptr ||
         std::ranges::any_of(ListSubdirectories(path), HasSceneLabels);
}

std::optional<std::pair<int64_t, int64_t>> GetLabelledFrameRange(const Labels& labels) {
  std::pair<int64_t, int64_t> range(INT64_MAX, -1);
  const auto extend_range = [&](const auto& by_frame) {
    if (by_frame.empty()) return;
    range = {std::min(range.first, by_frame.begin()->first),
             std::max(range.second, by_frame.rbegin()->first)};
  };
  for (const LabelledTarget& target : labels.targets) {
    extend_range(target.positions);
    std::ranges::for_each(target.boxes, extend_range);
  }
  return range.second < 0 ? std::nullopt : std::optional(range);
}

void KeepFrames(int64_t first, int64_t last, Labels& labels) {
  const auto trim = [&](auto& by_frame) {
    by_frame.erase(by_frame.begin(), by_frame.lower_bound(first));
    by_frame.erase(by_frame.upper_bound(last), by_frame.end());
  };
  for (LabelledTarget& target : labels.targets) {
    trim(target.positions);
    std::ranges::for_each(target.boxes, trim);
  }
  trim(labels.mot_order);
}

const LabelledTarget* FindTargetLabels(std::string_view id, const Labels& labels) {
  for (const std::string_view name : {id.substr(0, id.find('@')), id}) {
    const auto found = std::ranges::find(labels.targets, name, &LabelledTarget::id);
    if (found != labels.targets.end()) return &*found;
  }
  return nullptr;
}

std::vector<TargetSpec> GetInitTargets(const LabelledScene& scene) {
  std::vector<TargetSpec> targets;
  for (const LabelledTarget& labels : scene.labels.targets) {
    TargetSpec target{{labels.id}, INT64_MAX};
    for (size_t view = 0; view < labels.boxes.size(); ++view) {
      const auto first = std::ranges::find_if(
          labels.boxes[view], [](const auto& label) { return label.second.visible; });
      if (first == labels.boxes[view].end() || first->first > target.first_frame) continue;
      if (first->first < target.first_frame) target = {{labels.id}, first->first};
      target.init.boxes.emplace_back(scene.scene.rig.cameras[view].id, first->second.box);
    }
    if (!target.init.boxes.empty()) targets.push_back(std::move(target));
  }
  return targets;
}

}  // namespace epipole
