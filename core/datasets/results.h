// A tracker's predictions for a scene, independent of their file format.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/datasets/labels.h"
#include "core/types/step_result.h"

namespace epipole {

struct PredictedBox {
  std::optional<Box> box;
  bool visible = false;
};

struct PredictedTrack {
  std::map<std::string, std::map<int64_t, PredictedBox>> boxes;  // By camera, and then by frame.
  std::map<int64_t, Eigen::Vector3d> positions;
};

struct Results {
  enum class Format {
    kNative,
    kBoxes,         // No visibility, and no positions.
    kGroundTracks,  // Positions only.
    kGroundPoints,  // Positions only, with ids that are not consistent across frames.
  };

  Format format = Format::kNative;
  std::map<std::string, PredictedTrack> targets;

  void Add(const StepResult& step);
};

// `path` is `track`'s CSV or JSON Lines, a file in the format of the scene's benchmark, or a
// directory with any of these. Returns nullopt if the directory has no results for `scene`.
absl::StatusOr<std::optional<Results>> FindResults(const std::filesystem::path& path,
                                                   const LabelledScene& scene);

// The results CSV, as docs/files.md describes it.
inline constexpr std::string_view kCsvHeader =
    "frame,target,camera,x,y,w,h,visible,score,world_x,world_y,world_z\n";

std::string FormatCsvRows(const StepResult& result);
absl::StatusOr<Results> ReadResultsCsv(const std::filesystem::path& file);

// Returns the paths that WriteSubmission writes.
std::vector<std::filesystem::path> ListSubmissionFiles(const std::filesystem::path& directory,
                                                       const LabelledScene& scene);

// Writes the formats that the benchmarks' own scripts read, as docs/datasets.md lists them.
// `durations_s` has the processing time of every frame, starting at frame 0.
absl::Status WriteSubmission(const std::filesystem::path& directory, const LabelledScene& scene,
                             const Results& results, std::span<const double> durations_s);

}  // namespace epipole
