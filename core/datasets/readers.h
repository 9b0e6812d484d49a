// Readers of the benchmarks' directory layouts, which docs/datasets.md describes.
#pragma once

#include <span>

#include "core/datasets/labels.h"

namespace epipole {

using LabelledScenes = absl::StatusOr<std::vector<LabelledScene>>;

struct BenchmarkReader {
  bool (*matches)(const std::filesystem::path& directory);
  LabelledScenes (*read)(const std::filesystem::path& directory, Split split);
};

// `directory` is the root, a sequence or a view. GMTD converted for MITracker has this layout too.
bool IsMvTrack(const std::filesystem::path& directory);
LabelledScenes ReadMvTrack(const std::filesystem::path& directory, Split split);

// `directory` is the root or a sequence, with its videos.
bool IsGmtd(const std::filesystem::path& directory);
LabelledScenes ReadGmtd(const std::filesystem::path& directory, Split split);

// `directory` is the root, a split or a sequence.
bool IsGot10k(const std::filesystem::path& directory);
LabelledScenes ReadGot10k(const std::filesystem::path& directory, Split split);

// Wildtrack, MultiviewX, CityTrack and MVCrowdTrack.
bool IsMotBenchmark(const std::filesystem::path& directory);
LabelledScenes ReadMotBenchmark(const std::filesystem::path& directory, Split split);

// The rest reads the benchmarks' per-view files.

// The id of a benchmark sequence's only target. `track --box` gives its first target the same id.
inline constexpr char kSingleTargetId[] = "target";

// x, y, w, h. NaN, or a size that is not positive, gives an empty box.
absl::StatusOr<Box> ParseBoxValues(std::span<const double> numbers);
// Reads one x, y, w, h row per frame.
absl::StatusOr<std::vector<Box>> ReadBoxFile(const std::filesystem::path& file);
// Reads one integer in [0, max_value] per frame, from one row or one column.
absl::StatusOr<std::vector<int>> ReadLevelFile(const std::filesystem::path& file,
                                               size_t frame_count, int max_value);
// Returns the attributes that are set in any frame.
absl::StatusOr<std::set<std::string>> ReadAttributeFile(const std::filesystem::path& file);

// An empty box is also labelled hidden.
std::map<int64_t, BoxLabel> MakeBoxLabels(std::span<const Box> boxes, std::span<const int> hidden);

// Sets the size of `camera` from the first image in `directory`, if that is a JPEG or PNG.
void SetSizeFromFirstImage(const std::filesystem::path& directory, Camera& camera);

}  // namespace epipole
