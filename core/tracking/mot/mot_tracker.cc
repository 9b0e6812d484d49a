#include "core/tracking/mot/mot_tracker.h"

#include <algorithm>

#include "core/media/image/crop.h"
#include "core/tracking/health/fault_detection.h"
#include "core/tracking/mot/bev_grid.h"
#include "core/tracking/mot/fusion.h"
#include "core/tracking/mot/tiling.h"
#include "core/tracking/mot/track_management.h"

namespace epipole {
namespace {

constexpr size_t kMaxSampledTracks = 16;
constexpr size_t kMaxResidualCandidates = 16;
constexpr double kMinResidualCandidateScore = 0.5;

// Returns the confident detections nearest to `expected`.
std::vector<Box> FindNearestBoxes(std::span<const Detection> detections, const Box& expected) {
  std::vector<std::pair<double, const Box*>> by_distance;
  for (const auto& detection : detections) {
    if (detection.score < kMinResidualCandidateScore) continue;
    by_distance.emplace_back((detection.box.Centre() - expected.Centre()).squaredNorm(),
                             &detection.box);
  }
  const auto end = by_distance.begin() +
                   static_cast<ptrdiff_t>(std::min(by_distance.size(), kMaxResidualCandidates));
  std::ranges::partial_sort(by_distance, end);
  std::vector<Box> boxes;
  for (auto entry = by_distance.begin(); entry != end; ++entry) boxes.push_back(*entry->second);
  return boxes;
}

bool IsVisibleInMultipleViews(const TargetResult& target) {
  return std::ranges::count(target.views, Visibility::kVisible, &ViewResult::visibility) >= 2;
}

// Collects residuals for a subset of `targets` that rotates with each step. `detections` is indexed
// by camera, and includes excluded cameras.
CameraResiduals CollectMotResiduals(const SessionState& state, std::span<const CameraInput> views,
                                    std::span<const std::vector<Detection>> detections,
                                    std::span<const TargetResult> targets) {
  std::vector<const TargetResult*> visible;
  for (const TargetResult& target : targets) {
    if (IsVisibleInMultipleViews(target)) visible.push_back(&target);
  }
  CameraResiduals residuals(views.size());
  const size_t stride = visible.size() / kMaxSampledTracks + 1;
  for (size_t i = state.mot().step_count % stride; i < visible.size(); i += stride) {
    const WorldResult& world = *visible[i]->world;
    const Eigen::Vector3d centre(world.position.x(), world.position.y(), kNominalHeightM / 2);
    std::vector<CameraObservation> observations(views.size());
    for (size_t view = 0; view < views.size(); ++view) {
      const Camera& camera = *views[view].camera;
      const ViewResult& result = visible[i]->views[view];
      if (detections[view].empty() || !result.box) continue;
      const auto projection = camera.calibration->ProjectWithJacobian(centre);
      if (!projection) continue;
      CameraObservation& observation = observations[view];
      observation = {&*camera.calibration, camera.Bounds(), state.mot().cameras[view].bias.shift,
                     views[view].GetCompensatedSkew(),
                     result.box->size / projection->pixels_per_metre};
      if (result.visibility == Visibility::kVisible) observation.associated_box = result.box;
      // Where the camera has shown nobody, a wall may hide the person, and any box is another's.
      const CameraHealthState& health = state.health[view];
      const auto feet = camera.calibration->Project(world.position);
      if (!observation.associated_box && !health.IsExcluded() &&
          !(feet && health.coverage[GetCoverageCell(camera, *feet)]))
        continue;
      // In a dense scene, a rotated camera may have another person's box at the expected position.
      observation.candidates = FindNearestBoxes(detections[view], *result.box);
    }
    ComputeLeaveOneOutResiduals(centre, world.velocity, observations, residuals);
  }
  return residuals;
}

constexpr int kTileSizeMultiple = 32;  // Each distinct tile size needs its own kernels or graph.

// Runs one step of one session.
class MotStep {
 public:
  // `input` points into `state`, which must not move.
  MotStep(SessionState& state, StepInput input)
      : state_(state),
        mot_(state.mot()),
        input_(std::move(input)),
        plans_(input_.views.size()),
        detections_(plans_.size()) {
    DeleteStaleTracks(input_.step_s, state_.lifecycle, mot_);
  }

  void AddTiles(std::vector<models::Tile>& tiles) {
    for (size_t i = 0; i < plans_.size(); ++i) {
      const auto& [camera, frame, skew_s] = input_.views[i];
      if (frame == nullptr || input_.detections[i] != nullptr) continue;
      plans_[i] = PlanTiles(*camera, frame->Extent(), mot_, input_.step_s);
      for (const auto& [region, scale, quarter_turns] : plans_[i]) {
        const Eigen::Array2i size =
            kTileSizeMultiple *
            (region.size * scale / kTileSizeMultiple).array().round().max(1).cast<int>();
        tiles.push_back(
            {MakeCrop(*frame, camera->Bounds(), region), size.x(), size.y(), quarter_turns});
      }
    }
  }

  // Consumes this session's tiles from the front of `results`.
  StepResult TrackFromDetections(std::span<const models::TileDetections>& results) {
    for (size_t i = 0; i < plans_.size(); ++i) {
      if (input_.detections[i] != nullptr) {
        detections_[i] = *input_.detections[i];
      } else {
        detections_[i] = MergeTiles(plans_[i], results.first(plans_[i].size()));
        results = results.subspan(plans_[i].size());
      }
      AddView(i);
    }
    const std::vector<TrackPrediction> predictions = PredictTracks();
    std::vector<BiasEstimator> estimators(views_.size());
    const std::vector<FusedDetection> fused = FuseDetections(views_, predictions, estimators);
    for (size_t i = 0; i < views_.size(); ++i)
      estimators[i].UpdateBias(input_.step_s, mot_.cameras[i].bias);
    return FinishStep(predictions, fused, /*from_detections=*/true);
  }

  StepResult TrackFromBev(const models::BevModel& model, StepTimings& timings) {
    const BevGrid grid(mot_.area, model.spec().cell_m);
    std::vector<CameraInput> inputs = input_.views;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (state_.health[i].IsExcluded()) inputs[i].frame = nullptr;
    }
    const models::BevRequest request = grid.MakeRequest(inputs, mot_.tracks);
    for (size_t i = 0; i < plans_.size(); ++i) AddView(i);
    std::vector<TrackPrediction> predictions = PredictTracks();
    if (request.views.empty()) return FinishStep(predictions, {}, /*from_detections=*/true);
    timings.batch_sizes.push_back(static_cast<int>(request.views.size()));
    const auto result = MeasureTime(timings.model_s, [&] { return model.RunInference(request); });
    return MeasureTime(timings.consensus_s, [&] {
      std::vector<FusedDetection> fused =
          grid.DecodeResult(result, views_, mot_.tracks, predictions);
      SuppressDuplicates(fused);
      AssociateTracks(fused, predictions);
      return FinishStep(predictions, fused, /*from_detections=*/false);
    });
  }

 private:
  void AddView(size_t index) {
    const CameraInput& view = input_.views[index];
    Box searched_region;
    std::span<const Detection> detections;
    if (view.frame != nullptr && !state_.health[index].IsExcluded()) {
      detections = detections_[index];
      searched_region =
          input_.detections[index] != nullptr ? view.camera->Bounds() : view.frame->Extent();
    }
    views_.emplace_back(*view.camera, mot_.cameras[index].bias, searched_region,
                        view.GetCompensatedSkew(), detections);
  }

  std::vector<TrackPrediction> PredictTracks() const {
    std::vector<TrackPrediction> predictions;
    predictions.reserve(mot_.tracks.size());
    for (const GroundTrack& track : mot_.tracks) predictions.emplace_back(track, input_.step_s);
    return predictions;
  }

  // Warns of a wrong unit or ground plane, from the heights that a camera's boxes imply.
  void CheckHeights(size_t camera, StepResult& result) {
    int& implausible_count = mot_.cameras[camera].implausible_height_count;
    for (const BoxMeasurement& measurement : views_[camera].measurements()) {
      const std::optional<bool> is_plausible = measurement.HasPlausibleHeight();
      if (!is_plausible || implausible_count == CameraState::kMaxImplausibleHeightCount) continue;
      implausible_count = std::max(0, implausible_count + (*is_plausible ? -2 : 1));
      if (implausible_count < CameraState::kMaxImplausibleHeightCount) continue;
      result.warnings.push_back(absl::StrCat(
          "camera '", views_[camera].camera().id,
          "': most of its boxes are implausible for people at z = 0; check that its calibration is "
          "in metres, with z up from the floor"));
    }
  }

  LocatedView LocatePeople(int camera) const {
    if (state_.health[camera].IsExcluded()) {
      std::vector<ObservedBox> boxes;
      for (const Detection& detection : detections_[camera]) {
        if (detection.score >= kMinResidualCandidateScore) boxes.push_back({detection.box});
      }
      return LocateBoxes(state_.rig.cameras[camera], boxes);
    }
    LocatedView view{&state_.rig.cameras[camera]};
    for (const BoxMeasurement& measurement : views_[camera].measurements()) {
      if (measurement.detection().score < kMinResidualCandidateScore) continue;
      view.boxes.push_back({{measurement.detection().box},
                            measurement.single_view_estimate(),
                            measurement.single_view_likelihood()});
    }
    return view;
  }

  StepResult FinishStep(std::span<const TrackPrediction> predictions,
                        std::span<const FusedDetection> fused, bool from_detections) {
    StepResult result{.frame = state_.clock->frame, .time_s = state_.clock->time_s};
    UpdateTracks({views_, predictions, fused, input_.step_s, from_detections}, state_.lifecycle,
                 mot_, result);
    mot_.step_count = std::min(mot_.step_count + 1, kMaxCount);
    for (size_t i = 0; i < views_.size(); ++i) {
      const Camera& camera = *input_.views[i].camera;
      result.cameras.push_back({camera.id, input_.GetSkew(i), camera.Bounds()});
      CheckHeights(i, result);
    }
    const CameraResiduals residuals =
        CollectMotResiduals(state_, input_.views, detections_, result.targets);
    const auto locate = [this](int camera) { return LocatePeople(camera); };
    for (const int camera : DetectCameraFaults(residuals, locate, input_, state_, result)) {
      mot_.cameras[camera].bias = {};  // The bias had absorbed part of the fault.
      WithdrawCamera(camera, mot_);
    }
    return result;
  }

  SessionState& state_;
  MotState& mot_;
  StepInput input_;
  std::vector<std::vector<TilePlan>> plans_;  // Indexed by camera, as is detections_.
  std::vector<std::vector<Detection>> detections_;
  std::vector<ViewMeasurements> views_;
};

absl::StatusOr<StepInput> ApplyMotFrameSet(const models::PeopleModel& model, const FrameSet& frames,
                                           SessionState& state) {
  if (!frames.add.empty() || !frames.correct.empty() || !frames.remove.empty()) {
    return InvalidArgument("in people mode, targets are neither added, corrected nor removed");
  }
  for (const CameraFrame& frame : frames.frames) {
    if (frame.detections ? model.bev == nullptr : model.bev || model.detector) continue;
    RETURN_IF_ERROR(ValidateId("camera", frame.camera));
    return InvalidArgument("camera '", frame.camera, "': the session's model takes ",
                           frame.detections ? "images, not detections" : "detections, not images");
  }
  ASSIGN_OR_RETURN(StepInput input, ApplyFrameSet(frames, state));
  if (frames.rig) RETURN_IF_ERROR(PrepareMotState(model, state.rig, state.mot()));
  return input;
}

StepOutputs RunMotBatch(const models::PeopleModel& model, std::span<const StepRequest> requests,
                        StepTimings& timings) {
  StepOutputs outputs;
  outputs.reserve(requests.size());  // The steps point into it.
  std::vector<std::pair<MotStep, StepResult*>> steps;
  for (const auto& [state, frames, views_per_step] : requests) {
    auto& output = outputs.emplace_back(StepOutput{*state});
    if (auto input = ApplyMotFrameSet(model, *frames, output->state); input.ok()) {
      steps.emplace_back(MotStep(output->state, *std::move(input)), &output->result);
    } else {
      output = input.status();
    }
  }
  if (model.bev) {
    for (auto& [step, result] : steps) *result = step.TrackFromBev(*model.bev, timings);
    return outputs;
  }

  std::vector<models::Tile> tiles;
  for (auto& [step, result] : steps)
    MeasureTime(timings.consensus_s, [&] { step.AddTiles(tiles); });
  std::vector<models::TileDetections> results;
  if (!tiles.empty()) {
    timings.batch_sizes.push_back(static_cast<int>(tiles.size()));
    results = MeasureTime(timings.model_s, [&] { return model.detector->Detect(tiles); });
  }
  std::span<const models::TileDetections> remaining = results;
  for (auto& [step, result] : steps) {
    *result = MeasureTime(timings.consensus_s, [&] { return step.TrackFromDetections(remaining); });
  }
  return outputs;
}

}  // namespace

absl::Status PrepareMotState(const models::PeopleModel& model, const Rig& rig, MotState& mot) {
  RETURN_IF_ERROR(ValidateGroundPlane(rig));
  const GroundArea previous_area = mot.area;
  const auto spec = model.bev ? std::optional(model.bev->spec()) : std::nullopt;
  if (!mot.has_explicit_area) {
    mot.area = spec ? BevGrid::ComputeDefaultArea(rig, *spec) : ComputeVisibleArea(rig);
  }
  RETURN_IF_ERROR(Validate(mot.area));
  for (GroundTrack& track : mot.tracks) {
    if (!track.query) continue;
    if (!spec || mot.area != previous_area ||
        std::ssize(track.query->memory) != spec->memory_size) {
      track.query.reset();
    }
  }
  return spec ? BevGrid::Validate(mot.area, spec->cell_m) : absl::OkStatus();
}

StepOutputs RunStep(const models::PeopleModel& model, std::span<const StepRequest> requests,
                    StepTimings& timings) {
  return RunWithFaultIsolation(requests,
                               [&](auto batch) { return RunMotBatch(model, batch, timings); });
}

}  // namespace epipole
