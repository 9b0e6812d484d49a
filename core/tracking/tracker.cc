#include "core/tracking/tracker.h"

#include <algorithm>
#include <ranges>

#include "core/media/image/region_decoder.h"
#include "core/tracking/mot/mot_tracker.h"
#include "core/tracking/sot/sot_tracker.h"
#include "core/tracking/sot/track_update.h"

namespace epipole {
namespace {

// The work of one pass of a large network (DETR, MITracker or MVTrackTrans) over one image, in
// crops of the default model. Only its order of magnitude matters.
constexpr int kCropsPerImageOnCpu = 64;
constexpr int kCropsPerImageOnGpu = 8;
// Fusing this many client-supplied boxes takes about as long as one crop.
constexpr size_t kDetectionsPerCrop = 256;

bool RunsOnGpu(const LoadedModel& model) { return model.device && model.device->is_asynchronous(); }

class SotTracker final : public Tracker {
 public:
  SotTracker(LoadedModel model, int decode_threads)
      : Tracker(std::move(model)), decode_threads_(decode_threads) {}

  absl::StatusOr<SessionState> CreateState(Rig rig, const TrackerOptions& options) const override {
    if (options.area) return InvalidArgument("an area is for people mode");
    if (options.lifecycle.max_track_age_s || options.lifecycle.confirmation_probability) {
      return InvalidArgument("max_track_age_s and confirmation_probability are for people mode");
    }
    RETURN_IF_ERROR(Validate(options.lifecycle));
    RETURN_IF_ERROR(ValidateViewsPerStep(options.views_per_step));
    if (options.views_per_step > 0 && !options.consensus) {
      return InvalidArgument("views_per_step is for objects mode, with consensus");
    }
    return SessionState{
        .rig = std::move(rig),
        .tracks = SotState{options.consensus, options.return_bev_heatmap, options.views_per_step},
        .lifecycle = options.lifecycle};
  }

  absl::Status RestoreState(SessionState& state, bool weights_changed) const override {
    return weights_changed ? absl::OkStatus() : ValidateTemplateMemory(state, network_.spec());
  }

  void RebuildTarget(SessionState& state, size_t index) const override {
    ReencodeTemplates(network_, state.sot().targets[index]);
  }

  bool DecodesRegions() const override { return true; }

  int GetMaxViewBudget(const SessionState& state) const override {
    return state.sot().consensus ? ApplyViewBudget(state, state.rig.cameras.size()) : 0;
  }

  int EstimateCropCount(const SessionState& state, const FrameSet& frames) const override {
    // The request has not been validated, so its counts are clamped.
    const int view_count = std::min(static_cast<int>(frames.frames.size()), kMaxCameras);
    const int budgeted_view_count =
        std::min(view_count, ApplyViewBudget(state, view_count) + CountUnbudgetedViews(state));
    int search_count = 0;
    for (const Target& target : state.sot().targets) {
      const bool may_be_lost = target.misses.seconds > state.lifecycle.GetMaxCoastingSeconds();
      search_count += target.motion && !may_be_lost ? budgeted_view_count : view_count;
    }
    // The view budget does not limit the encoding of templates.
    const int template_count =
        static_cast<int>(std::min<size_t>(frames.add.size() + frames.correct.size(), kMaxTargets)) *
        view_count;
    const bool is_large = network_.spec().square_crops && !RunsOnGpu(model());
    return (search_count + template_count) * (is_large ? kCropsPerImageOnCpu : 1);
  }

  StepOutputs RunStep(std::span<const StepRequest> requests, StepTimings& timings) const override {
    return epipole::RunStep(network_, requests, timings, decode_threads_);
  }

 private:
  static int ApplyViewBudget(const SessionState& state, size_t view_count) {
    const int budget = state.sot().views_per_step;
    return std::min(static_cast<int>(view_count), budget > 0 ? budget : kMaxCameras);
  }

  // The view budget applies only to calibrated cameras that are not excluded.
  static int CountUnbudgetedViews(const SessionState& state) {
    int count = 0;
    for (const auto& [camera, health] : std::views::zip(state.rig.cameras, state.health)) {
      count += !camera.calibration || health.IsExcluded() ? 1 : 0;
    }
    return count;
  }

  const models::ObjectModel& network_ = *model().object_model();
  int decode_threads_;
};

class MotTracker final : public Tracker {
 public:
  using Tracker::Tracker;

  absl::StatusOr<SessionState> CreateState(Rig rig, const TrackerOptions& options) const override {
    if (!options.consensus || options.return_bev_heatmap || options.views_per_step != 0) {
      return InvalidArgument("no_consensus, ground_scores and views_per_step are for objects mode");
    }
    if (options.lifecycle.max_coasting_s)
      return InvalidArgument("max_coasting_s is for objects mode");
    RETURN_IF_ERROR(Validate(options.lifecycle));
    MotState mot_state{options.area.value_or(GroundArea()), options.area.has_value()};
    RETURN_IF_ERROR(PrepareMotState(model().people_model(), rig, mot_state));
    return SessionState{
        .rig = std::move(rig), .tracks = std::move(mot_state), .lifecycle = options.lifecycle};
  }

  absl::Status RestoreState(SessionState& state, bool weights_changed) const override {
    if (weights_changed) {
      for (GroundTrack& track : state.mot().tracks) track.query.reset();
      state.health = {};  // Only a detector can show that an excluded camera is consistent again.
    }
    return PrepareMotState(model().people_model(), state.rig, state.mot());
  }

  int EstimateCropCount(const SessionState& /*state*/, const FrameSet& frames) const override {
    int image_count = 0;
    size_t detection_count = 0;
    for (const CameraFrame& frame : frames.frames | std::views::take(kMaxCameras)) {
      image_count += frame.detections ? 0 : 1;
      detection_count += frame.detections ? frame.detections->size() : 0;
    }
    return image_count * (RunsOnGpu(model()) ? kCropsPerImageOnGpu : kCropsPerImageOnCpu) +
           static_cast<int>((detection_count + kDetectionsPerCrop - 1) / kDetectionsPerCrop);
  }

  StepOutputs RunStep(std::span<const StepRequest> requests, StepTimings& timings) const override {
    return epipole::RunStep(model().people_model(), requests, timings);
  }
};

}  // namespace

std::unique_ptr<const Tracker> CreateTracker(LoadedModel model, int decode_threads) {
  if (model.mode() == TrackingMode::kPeople) return std::make_unique<MotTracker>(std::move(model));
  return std::make_unique<SotTracker>(std::move(model), decode_threads);
}

absl::Status ExceptionToStatus(const std::exception& error) {
  const std::string_view what = error.what();
  if (dynamic_cast<const DecodeError*>(&error) != nullptr) return absl::DataLossError(what);
  return absl::InternalError(what.substr(0, what.find('\n')));
}

StepOutputs RunWithFaultIsolation(std::span<const StepRequest> requests,
                                  const StepFunction& run_step) try {
  return run_step(requests);
} catch (const std::exception& error) {
  if (requests.size() == 1) return {ExceptionToStatus(error)};
  StepOutputs outputs;
  outputs.reserve(requests.size());
  for (size_t i = 0; i < requests.size(); ++i) {
    outputs.push_back(std::move(RunWithFaultIsolation(requests.subspan(i, 1), run_step).front()));
  }
  return outputs;
}

}  // namespace epipole
