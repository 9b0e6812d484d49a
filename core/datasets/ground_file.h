// The multi-object benchmarks' text files of grid cells: MVDet's `frame i j`, and MOT-style rows of
// `frame,id,-1,-1,-1,-1,score,i,j,-1`.
#pragma once

#include <map>

#include "core/datasets/labels.h"
#include "core/datasets/results.h"

namespace epipole {

// Collects a multi-object benchmark's labels, frame by frame in file order.
class MotLabelsBuilder {
 public:
  explicit MotLabelsBuilder(size_t camera_count) : camera_count_(camera_count) {}

  // The returned reference is valid until the next call.
  LabelledTarget& Add(int64_t frame, int64_t id, const Eigen::Vector2d& point) {
    // An id that occurs twice in a frame denotes two people, and both are scored.
    const auto [first, end] = target_indices_.equal_range(id);
    auto it = first;
    int duplicate_count = 0;
    for (; it != end && labels_.targets[it->second].positions.contains(frame); ++it) {
      ++duplicate_count;
    }
    if (it == end) {
      it = target_indices_.emplace(id, labels_.targets.size());
      labels_.targets.emplace_back(duplicate_count == 0 ? absl::StrCat(id)
                                                        : absl::StrCat(id, ".", duplicate_count));
      labels_.targets.back().boxes.resize(camera_count_);
    }
    labels_.mot_order[frame].push_back(it->second);
    LabelledTarget& person = labels_.targets[it->second];
    person.positions[frame] << point, 0;
    return person;
  }

  bool empty() const { return target_indices_.empty(); }
  void MoveInto(LabelledScene& scene, MotBenchmarkSpec spec) {
    scene.labels = std::move(labels_);
    scene.labels.mot_area = spec.GetArea();
    scene.benchmark = Benchmark::kMot;
    scene.mot_spec = std::move(spec);
  }

 private:
  size_t camera_count_;
  std::multimap<int64_t, size_t> target_indices_;
  Labels labels_;
};

absl::StatusOr<Results> ReadGroundResults(const std::filesystem::path& file,
                                          const MotBenchmarkSpec& spec);

// Returns one scene without cameras, or none if `split` has no frames.
absl::StatusOr<std::vector<LabelledScene>> ReadGroundLabels(const std::filesystem::path& file,
                                                            MotBenchmarkSpec spec, Split split);

// Formats the positions inside the grid, in frame order, as kGroundTracks or kGroundPoints.
std::string FormatGroundRows(const Results& results, const MotBenchmarkSpec& spec,
                             Results::Format format);

}  // namespace epipole
