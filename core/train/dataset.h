// Training and validation data.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "core/base/random.h"
#include "core/datasets/labels.h"
#include "core/train/frame_store.h"

namespace epipole::train {

struct Sequence {
  std::string name;
  FrameStore frame_store;
  Labels labels;
  // For each frame with multi-object labels, the ground positions that the loss ignores.
  std::map<int64_t, std::vector<Eigen::Vector2d>> ignore_points;
  std::optional<GroundArea> tracked_area;  // Where `track` reports people, if not the default.
};

// The frames in [first, end).
struct FrameRange {
  std::shared_ptr<const Sequence> sequence;
  int64_t first, end;
};

// Each source is sampled with equal probability, whatever its size.
struct Dataset {
  std::vector<std::vector<FrameRange>> sources;

  const FrameRange& SampleRange(Random& random) const {
    return random.SampleElement(random.SampleElement(sources));
  }
  Dataset Filter(const std::function<bool(const FrameRange&)>& predicate) const;
  // Changes when the scenes, their lengths or their labels do. Stored in settings.json.
  std::string ComputeFingerprint() const;
};

struct DatasetSplit {
  Dataset training, validation;
};

struct SequenceOptions {
  std::shared_ptr<TempBlobFile> blob_file;
  int64_t max_frames;  // Counted from the start of each scene.
  int threads;
  ProgressCallback on_frame;  // Called for frames that have to be decoded.
};
// Skips scenes without labels, and fails if no scene has any.
absl::StatusOr<std::vector<FrameRange>> OpenSequences(std::vector<LabelledScene> scenes,
                                                      const SequenceOptions& options);

// Holds out 5% of each source for validation: of its scenes or, if it has few, of their frames.
DatasetSplit SplitDataset(const Dataset& all);

}  // namespace epipole::train
