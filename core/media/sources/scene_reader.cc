#include "core/media/sources/scene_reader.h"

#include <algorithm>
#include <future>
#include <ranges>

#include "core/media/sources/detections_file.h"

namespace epipole {

absl::Status ApplyFrameSize(const cv::Size& size, Camera& camera) {
  if (!camera.calibration)
    std::tie(camera.width, camera.height) = std::pair(size.width, size.height);
  RETURN_IF_ERROR(Validate(camera));
  return ValidateFrameSize(camera, size.width, size.height);
}

absl::StatusOr<SceneReader> SceneReader::Open(const Scene& scene, VideoOutput output) {
  ASSIGN_OR_RETURN(auto sources, OpenSources(scene.sources, scene.rig.fps, scene.rig.cameras,
                                             scene.calibrated_as_stored, output));
  SceneReader reader;
  reader.rig_ = scene.rig;
  for (size_t i = 0; i < sources.size(); ++i) {
    reader.states_.push_back(
        {scene.sources[i], std::move(sources[i]), IsDetectionsFile(scene.sources[i])});
  }
  RETURN_IF_ERROR(reader.ReadPendingFrames());
  for (size_t i = 0; i < sources.size(); ++i) {
    const SourceState& state = reader.states_[i];
    if (!state.next) return InvalidArgument(state.path.string(), ": no frame can be read");
    if (state.next->size().empty()) continue;
    RETURN_IF_ERROR(AnnotateStatus(state.path.string(),
                                   ApplyFrameSize(state.next->size(), reader.rig_.cameras[i])));
  }
  reader.rig_.fps = std::clamp(reader.fps(), 1e-3, 1e5);
  return reader;
}

double SceneReader::fps() const {
  double max_fps = 0;
  for (const SourceState& state : states_) max_fps = std::max(max_fps, state.source->fps());
  return max_fps;
}

int64_t SceneReader::reported_frame_count() const {
  int64_t max_count = 0;
  for (const SourceState& state : states_)
    max_count = std::max(max_count, state.source->reported_frame_count());
  return max_count;
}

absl::Status SceneReader::ReadPendingFrames() {
  std::vector<std::future<absl::Status>> reads;
  for (SourceState& state : states_) {
    if (state.next || state.ended) continue;
    reads.push_back(std::async(
        state.read_inline ? std::launch::deferred : std::launch::async, [&state]() -> absl::Status {
          ASSIGN_OR_RETURN(state.next, state.source->ReadNext());
          state.ended = !state.next;
          if (state.next) state.read_inline = state.next->encoded || state.next->size().empty();
          return absl::OkStatus();
        }));
  }
  absl::Status status;
  for (auto& read : reads) status.Update(read.get());
  return status;
}

absl::StatusOr<std::optional<SceneReader::Images>> SceneReader::GroupNextFrames() {
  RETURN_IF_ERROR(ReadPendingFrames());
  std::vector<double> times_s;
  times_s.reserve(states_.size());
  for (size_t i = 0; i < states_.size(); ++i) {
    const auto& next = states_[i].next;
    const double lost_s =
        next ? static_cast<double>(next->lost_frame_count) / states_[i].source->fps() : 0;
    times_s.push_back(next ? next->time_s - lost_s + rig_.cameras[i].time_offset_s : INFINITY);
  }
  const double earliest_s = std::ranges::min(times_s);
  if (std::isinf(earliest_s)) return std::nullopt;
  // A frame up to 0.75 periods later joins the step, so that out-of-phase cameras share steps; the
  // tracker compensates for the skew.
  Images images(states_.size());
  for (size_t i = 0; i < states_.size(); ++i) {
    if (times_s[i] > earliest_s && times_s[i] >= earliest_s + 0.75 / fps()) continue;
    std::optional<TimedImage>& next = states_[i].next;
    if (next->lost_frame_count > 0) {
      --next->lost_frame_count;
    } else {
      images[i] = std::exchange(next, {});
    }
  }
  ++next_frame_;
  return images;
}

absl::StatusOr<std::optional<SceneReader::Images>> SceneReader::ReadNext() {
  ASSIGN_OR_RETURN(std::optional<Images> images, GroupNextFrames());
  if (!images) return std::nullopt;
  for (auto [state, image] : std::views::zip(states_, *images)) {
    if (!image || !image->encoded) continue;
    state.backlog.AddPicture(*std::move(image->encoded));
    image->encoded = state.backlog.TakePicture();
    if (!image->encoded) image.reset();
  }
  return images;
}

absl::Status SceneReader::SkipTo(int64_t frame) {
  const bool ticks_are_frames =
      std::ranges::all_of(states_, [](auto& state) { return is_directory(state.path); }) &&
      std::ranges::all_of(rig_.cameras, [](auto& camera) { return camera.time_offset_s == 0; });
  if (ticks_are_frames && frame > next_frame_) {
    const double time_s = (static_cast<double>(frame) - 0.5) / fps();
    for (SourceState& state : states_) {
      if (state.next && state.next->time_s < time_s) state.next.reset();
      state.source->DropBefore(time_s);
    }
    next_frame_ = frame;
  }
  while (next_frame_ < frame) {
    ASSIGN_OR_RETURN(std::optional<Images> images, GroupNextFrames());
    if (!images) break;
    for (auto [state, image] : std::views::zip(states_, *images)) {
      if (image && image->encoded) state.backlog.AddPicture(*std::move(image->encoded));
    }
  }
  for (const SourceState& state : states_) {
    if (!state.backlog.needs_key_frame()) continue;
    return absl::ResourceExhaustedError(absl::StrCat(
        "frame ", frame, " of ", state.path.string(), " is more than ", PacketBacklog::kMaxPackets,
        " packets or ", PacketBacklog::kMaxBytes >> 20, " MiB after its key frame"));
  }
  return absl::OkStatus();
}

std::vector<std::string> SceneReader::TakeWarnings() {
  std::vector<std::string> warnings;
  for (size_t i = 0; i < states_.size(); ++i) {
    for (const std::string& warning : states_[i].source->TakeWarnings())
      warnings.push_back(absl::StrCat("camera '", rig_.cameras[i].id, "': ", warning));
  }
  return warnings;
}

}  // namespace epipole
