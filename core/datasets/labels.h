// Ground truth of a scene, independent of its file format.
#pragma once

#include <Eigen/Core>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/datasets/scene.h"
#include "core/datasets/targets_file.h"
#include "core/geometry/ground_plane.h"
#include "core/types/mot_benchmarks.h"

namespace epipole {

struct BoxLabel {
  Box box;  // May be empty if the target is occluded.
  bool visible = true;
};

// Frame indices are 0-based, as in SceneReader. A missing frame is unlabelled.
struct LabelledTarget {
  std::string id;
  bool is_person = true;                           // MOT labels only: false for a ball.
  std::vector<std::map<int64_t, BoxLabel>> boxes;  // One map for each camera of the rig.
  std::map<int64_t, Eigen::Vector3d> positions;    // An object's centre, a person's ground point.
  std::vector<std::set<std::string>> attributes;   // Per camera, or empty.
};

struct Labels {
  std::vector<LabelledTarget> targets;
  std::optional<GroundArea> mot_area;  // The region in which every person is labelled.
  // Benchmarks only: each frame's target indices in file order, on which MOTA depends.
  std::map<int64_t, std::vector<size_t>> mot_order;
  bool has_identities = true;  // False if ids are not consistent across frames.
};

enum class Benchmark { kNone, kMvTrack, kGmtd, kGot10k, kMot };

// The recordings need not exist, since evaluation does not read them.
struct LabelledScene {
  std::string name;
  Scene scene;
  Labels labels;
  Benchmark benchmark = Benchmark::kNone;
  std::optional<MotBenchmarkSpec> mot_spec;  // Set for Benchmark::kMot.
  std::vector<std::string> warnings;         // Assumptions and omissions, reported to the user.
};

enum class Split { kAll, kTrain, kValidation, kTest };

// `path` is a scene, a directory of scenes, a benchmark's root or one of its sequences. Scenes are
// not split. In a benchmark with one recording, only the frames of `split` keep their labels. A
// benchmark without that split yields no scenes. `calibration` replaces each scene's cameras.json;
// it is rejected for a benchmark, which has its own.
absl::StatusOr<std::vector<LabelledScene>> FindLabelledScenes(
    const std::filesystem::path& path, Split split,
    const std::optional<CalibrationSource>& calibration = std::nullopt);

// Whether `path` is a benchmark, part of one or a directory of scenes, rather than a single scene.
bool IsDataset(const std::filesystem::path& path);

// Returns the first and last labelled frames, or nullopt if there are no labels.
std::optional<std::pair<int64_t, int64_t>> GetLabelledFrameRange(const Labels& labels);
void KeepFrames(int64_t first, int64_t last, Labels& labels);

// Returns null if `id` has no labels. "p3@34" denotes "p3" from frame 34.
const LabelledTarget* FindTargetLabels(std::string_view id, const Labels& labels);

// Starts each target at its first visible frame, with the boxes of the cameras that see it then.
std::vector<TargetSpec> GetInitTargets(const LabelledScene& scene);

}  // namespace epipole
