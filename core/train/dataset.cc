#include "core/train/dataset.h"

#include "absl/strings/str_format.h"
#include "core/base/thread_pool.h"

namespace epipole::train {
namespace {

constexpr int64_t kValidationPeriod = 20;
constexpr int64_t kMinSampleFrames = 3;  // A template and two searches.

}  // namespace

Dataset Dataset::Filter(const std::function<bool(const FrameRange&)>& predicate) const {
  Dataset filtered = *this;
  for (auto& source : filtered.sources) std::erase_if(source, std::not_fn(predicate));
  std::erase_if(filtered.sources, [](const auto& source) { return source.empty(); });
  return filtered;
}

std::string Dataset::ComputeFingerprint() const {
  int64_t scenes = 0, frames = 0;
  double sum = 0;
  for (const auto& source : sources) {
    for (const auto& [sequence, first, end] : source) {
      ++scenes;
      frames += end - first;
      for (const LabelledTarget& target : sequence->labels.targets) {
        for (const auto& [frame, position] : target.positions) sum += position.sum();
        for (const auto& view : target.boxes) {
          for (const auto& [frame, label] : view)
            sum += label.box.BottomRight().sum() + (label.visible ? 1 : 0);
        }
      }
    }
  }
  return absl::StrFormat("%d scenes, %d frames, labels that add up to %.3f", scenes, frames, sum);
}

absl::StatusOr<std::vector<FrameRange>> OpenSequences(std::vector<LabelledScene> scenes,
                                                      const SequenceOptions& options) {
  std::vector<FrameRange> ranges(scenes.size());
  std::mutex mutex;
  int64_t done = 0;
  const auto on_frame = [&](int64_t /*scene_frame_count*/) {
    const std::lock_guard lock(mutex);
    return options.on_frame(++done);
  };
  RETURN_IF_ERROR(ParallelFor(std::ssize(scenes), options.threads, [&](int64_t i) {
    LabelledScene& scene = scenes[i];
    if (const auto labelled = GetLabelledFrameRange(scene.labels)) {
      const auto [first, last] = *labelled;
      ASSIGN_OR_RETURN(FrameStore frame_store,
                       FrameStore::Open(scene.scene, first, std::min(last + 1, options.max_frames),
                                        options.blob_file, on_frame));
      const int64_t end = frame_store.frame_count();
      Sequence sequence{scene.name, std::move(frame_store), std::move(scene.labels)};
      if (scene.mot_spec) sequence.tracked_area = sequence.labels.mot_area;
      for (const LabelledTarget& target : sequence.labels.targets) {
        if (!sequence.labels.mot_area) break;
        for (const auto& [frame, position] : target.positions)
          sequence.ignore_points.try_emplace(frame);
      }
      ranges[i] = {std::make_shared<Sequence>(std::move(sequence)), first, end};
    }
    return absl::OkStatus();
  }));
  std::erase_if(ranges, [](const FrameRange& range) { return range.first >= range.end; });
  if (ranges.empty()) return InvalidArgument("no frame there has labels");
  return ranges;
}

DatasetSplit SplitDataset(const Dataset& all) {
  DatasetSplit data;
  for (const std::vector<FrameRange>& source : all.sources) {
    auto& training = data.training.sources.emplace_back();
    auto& validation = data.validation.sources.emplace_back();
    for (int64_t i = 0; i < std::ssize(source); ++i) {
      const auto& [sequence, first, end] = source[i];
      if (std::ssize(source) >= kValidationPeriod) {
        (i % kValidationPeriod == kValidationPeriod - 1 ? validation : training)
            .push_back(source[i]);
        continue;
      }
      const int64_t held_out = end - first < 3 * kMinSampleFrames
                                   ? 0
                                   : std::max(kMinSampleFrames, (end - first) / kValidationPeriod);
      training.push_back({sequence, first, end - held_out});
      if (held_out > 0) validation.push_back({sequence, end - held_out, end});
    }
  }
  std::erase_if(data.validation.sources, [](const auto& source) { return source.empty(); });
  return data;
}

}  // namespace epipole::train
