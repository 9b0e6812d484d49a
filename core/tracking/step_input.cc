#include "core/tracking/step_input.h"

#include <algorithm>

#include "core/base/limits.h"
#include "core/tracking/clock.h"
#include "core/tracking/health/signal_check.h"

namespace epipole {
namespace {

// Moves each per-camera value to its camera's index in `after`, and drops those of removed cameras.
void RemapCameraIndices(const Rig& before, const Rig& after, MotState& mot) {
  const MotState old = mot;
  mot.cameras = {};
  for (GroundTrack& track : mot.tracks) {
    track.visible_camera_mask.reset();
    track.colour_descriptors = {};
  }
  for (size_t camera = 0; camera < after.cameras.size(); ++camera) {
    const auto old_index = before.FindCamera(after.cameras[camera].id);
    if (!old_index) continue;
    if (before.cameras[*old_index] == after.cameras[camera])
      mot.cameras[camera] = old.cameras[*old_index];
    for (size_t i = 0; i < old.tracks.size(); ++i) {
      mot.tracks[i].visible_camera_mask[camera] = old.tracks[i].visible_camera_mask[*old_index];
      mot.tracks[i].colour_descriptors[camera] = old.tracks[i].colour_descriptors[*old_index];
    }
  }
}

// Cameras keep their templates by id. 3D positions are initialised again if a calibration changed.
void RemapCameraIndices(const Rig& before, const Rig& after, SotState& sot) {
  for (Target& target : sot.targets) {
    ViewTrack new_view;  // Its box is projected from the target's mean size.
    for (const ViewTrack& view : target.views)
      new_view.extent_m += view.mean_extent_m / target.views.size();
    new_view.mean_extent_m = new_view.extent_m;
    std::vector<ViewTrack> views;
    for (const Camera& camera : after.cameras) {
      const auto old = before.FindCamera(camera.id);
      ViewTrack& view = views.emplace_back(old ? std::move(target.views[*old]) : new_view);
      if (!view.HasTemplate()) continue;
      const Camera& old_camera = before.cameras[*old];
      const Eigen::Vector2d scale = camera.Bounds().size.cwiseQuotient(old_camera.Bounds().size);
      view.box = {view.box.top_left.cwiseProduct(scale), view.box.size.cwiseProduct(scale)};
      if (old_camera.calibration != camera.calibration) target.motion.reset();
    }
    target.views = std::move(views);
  }
}

absl::Status ChangeRig(Rig rig, SessionState& state) {
  RETURN_IF_ERROR(Validate(rig));
  for (Camera& camera : rig.cameras) {
    const auto old = state.rig.FindCamera(camera.id);
    if (!old || camera.width != 0) continue;
    camera.width = state.rig.cameras[*old].width;
    camera.height = state.rig.cameras[*old].height;
  }
  std::visit([&](auto& tracks) { RemapCameraIndices(state.rig, rig, tracks); }, state.tracks);
  const auto health = std::exchange(state.health, {});
  for (size_t i = 0; i < rig.cameras.size(); ++i) {
    const auto old = state.rig.FindCamera(rig.cameras[i].id);
    if (old && state.rig.cameras[*old] == rig.cameras[i]) state.health[i] = health[*old];
    state.health[i].signal.anchors.clear();
  }
  if (rig != state.rig) state.consistency = {};
  state.rig = std::move(rig);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<CameraInput>> MatchFrames(const FrameSet& frames, Rig& rig) {
  std::vector<CameraInput> views;
  views.reserve(rig.cameras.size());
  for (const Camera& camera : rig.cameras) views.push_back({&camera});
  for (const auto& [id, frame, capture_time_s, detections] : frames.frames) {
    ASSIGN_OR_RETURN(const int index, rig.GetCameraIndex(id));
    if (views[index].frame != nullptr) return InvalidArgument("camera '", id, "' has two frames");
    if (!detections && frame.size().empty())
      continue;  // A video without a picture has only a time.
    views[index].frame = &frame;
    if (detections) continue;
    Camera& camera = rig.cameras[index];
    const auto [width, height] = frame.size();
    if (!frame.region_origin) {
      if (camera.width == 0) std::tie(camera.width, camera.height) = std::pair(width, height);
      RETURN_IF_ERROR(ValidateFrameSize(camera, width, height));
    } else if (ComputeOverlapRatio(frame.Extent(), camera.Bounds()) < 1) {
      return InvalidArgument("camera '", id, "': the ", width, "x", height, " region at ",
                             frame.region_origin->x, ", ", frame.region_origin->y,
                             " is not within the ", camera.width, "x", camera.height, " image");
    }
  }
  return views;
}

absl::Status MatchDetections(const FrameSet& frames, const SessionState& state, StepInput& input) {
  input.detections.resize(input.views.size());
  for (const CameraFrame& frame : frames.frames) {
    if (!frame.detections) continue;
    if (std::holds_alternative<SotState>(state.tracks)) {
      return InvalidArgument("camera '", frame.camera, "': detections are for people mode");
    }
    for (const Detection& detection : *frame.detections) {
      RETURN_IF_ERROR(AnnotateCamera(frame.camera, ValidateDetection(detection)));
    }
    input.detections[*state.rig.FindCamera(frame.camera)] = &*frame.detections;
  }
  return absl::OkStatus();
}

// Removes the calibration of each excluded camera, so that it tracks in its image alone.
void MaskExcludedCameras(const SessionState& state, StepInput& input) {
  for (size_t i = 0; i < input.views.size(); ++i) {
    if (!state.health[i].IsExcluded()) continue;
    Camera uncalibrated = state.rig.cameras[i];
    uncalibrated.calibration.reset();
    input.views[i].camera =
        input.uncalibrated_copies.emplace_back(std::make_shared<Camera>(uncalibrated)).get();
  }
}

absl::StatusOr<size_t> FindTarget(const std::vector<Target>& targets, const std::string& id) {
  RETURN_IF_ERROR(ValidateId("target", id));
  const auto found = std::ranges::find(targets, id, &Target::id);
  if (found == targets.end()) return InvalidArgument("there is no target '", id, "'");
  return found - targets.begin();
}

absl::Status MatchBoxes(const TargetBoxes& target_boxes, const Rig& rig,
                        const std::vector<CameraInput>& views, InitBoxes& boxes) {
  if (target_boxes.boxes.empty()) return InvalidArgument("it needs a box in at least one camera");
  for (const auto& [camera, box] : target_boxes.boxes) {
    ASSIGN_OR_RETURN(const int index, rig.GetCameraIndex(camera));
    if (views[index].frame == nullptr) {
      return InvalidArgument("camera '", camera, "' has a box but no frame");
    }
    if (boxes[index]) return InvalidArgument("camera '", camera, "' has two boxes");
    RETURN_IF_ERROR(ValidateInitBox(box, rig.cameras[index]));
    const Box frame_extent = views[index].frame->Extent();
    if (ComputeOverlapRatio(Intersect(box, rig.cameras[index].Bounds()), frame_extent) < 0.999) {
      return InvalidArgument("camera '", camera, "': the frame's region does not contain the box");
    }
    boxes[index] = box;
  }
  return absl::OkStatus();
}

absl::Status ApplyTargetUpdates(const FrameSet& frames, SessionState& state, StepInput& input) {
  std::vector<Target>& targets = state.sot().targets;
  for (const std::string& id : frames.remove) {
    ASSIGN_OR_RETURN(const size_t index, FindTarget(targets, id));
    targets.erase(targets.begin() + static_cast<ptrdiff_t>(index));
  }
  if (targets.size() + frames.add.size() > kMaxTargets) {
    return InvalidArgument("a session has at most ", kMaxTargets, " targets at a time");
  }
  for (const TargetBoxes& added : frames.add) {
    RETURN_IF_ERROR(ValidateId("target", added.id));
    if (FindTarget(targets, added.id).ok())
      return InvalidArgument("target '", added.id, "' already exists");
    targets.push_back({added.id, std::vector<ViewTrack>(input.views.size())});
  }
  input.init_boxes.assign(targets.size(), InitBoxes(input.views.size()));
  for (const auto* changes : {&frames.add, &frames.correct}) {
    for (const TargetBoxes& target_boxes : *changes) {
      ASSIGN_OR_RETURN(const size_t index, FindTarget(targets, target_boxes.id));
      RETURN_IF_ERROR(AnnotateStatus(
          absl::StrCat("target '", target_boxes.id, "'"),
          MatchBoxes(target_boxes, state.rig, input.views, input.init_boxes[index])));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ValidateViewsPerStep(int views) {
  if (views >= 0 && views <= kMaxCameras) return absl::OkStatus();
  return InvalidArgument("views_per_step is ", views, "; it must be from 0, for all, to ",
                         kMaxCameras);
}

absl::StatusOr<StepInput> ApplyFrameSet(const FrameSet& frames, SessionState& state) {
  if (frames.rig) RETURN_IF_ERROR(ChangeRig(*frames.rig, state));
  StepInput input;
  ASSIGN_OR_RETURN(input.views, MatchFrames(frames, state.rig));
  RETURN_IF_ERROR(MatchDetections(frames, state, input));
  RETURN_IF_ERROR(AdvanceClock(frames, state, input));
  const bool is_objects_mode = std::holds_alternative<SotState>(state.tracks);
  if (is_objects_mode) RETURN_IF_ERROR(ApplyTargetUpdates(frames, state, input));
  ScreenFrames(state, input);
  if (is_objects_mode) MaskExcludedCameras(state, input);
  return input;
}

}  // namespace epipole
