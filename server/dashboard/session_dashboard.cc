#include "server/dashboard/session_dashboard.h"

#include <ranges>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "server/conversion/rig.h"

namespace epipole::server {
namespace {

using enum Edit::Action;

constexpr size_t kMaxPending = 64;
constexpr int kMaxStepsWaited = 100;

template <typename Targets>
bool ContainsTarget(const Targets& targets, const std::string& id) {
  return std::ranges::any_of(targets, [&](const auto& target) { return target.id == id; });
}

bool ExistsAfterRemovals(const std::string& id, const SessionState& state, const FrameSet& frames) {
  return ContainsTarget(state.GetTargets(), id) && !std::ranges::contains(frames.remove, id);
}

absl::Status MakeTargetLimitError(int max_targets) {
  return InvalidArgument("a session has at most ", max_targets, " targets at a time");
}

void AddRemoval(const std::string& id, const SessionState& state, FrameSet& frames) {
  if (ExistsAfterRemovals(id, state, frames)) frames.remove.push_back(id);
  for (auto* changes : {&frames.add, &frames.correct}) {
    std::erase_if(*changes, [&](const TargetBoxes& change) { return change.id == id; });
  }
}

absl::StatusOr<StepOutput> RunStepInline(const StepJob& job) {
  const StepRequest request{job.state.get(), job.frames.get()};
  StepTimings timings;
  return std::move(job.tracker->RunStep({&request, 1}, timings).front());
}

// Runs on a step thread. Leaves `frames` unchanged on error.
absl::Status AddBox(const Edit& edit, BoxPropagator& propagator, const SessionState& state,
                    int max_targets, FrameSet& frames) {
  const auto frame = std::ranges::find(frames.frames, edit.camera, &CameraFrame::camera);
  if (frame == frames.frames.end()) return InvalidArgument("the camera sends no frames");
  ASSIGN_OR_RETURN(const std::optional<Box> box,
                   propagator.Propagate(frames.number, *frame, RunStepInline));
  if (!box) return InvalidArgument("the target is not visible in that camera");
  FrameSet updated = frames;
  const bool exists =
      ExistsAfterRemovals(edit.target, state, frames) || ContainsTarget(frames.add, edit.target);
  (exists ? updated.correct : updated.add).push_back({edit.target, {{edit.camera, *box}}});
  SessionState state_copy = state;
  RETURN_IF_ERROR(ApplyFrameSet(updated, state_copy).status());
  if (!exists && std::ssize(state_copy.GetTargets()) > max_targets)
    return MakeTargetLimitError(max_targets);
  frames = std::move(updated);
  return absl::OkStatus();
}

}  // namespace

BoxPropagator::BoxPropagator(const Tracker& tracker, Camera camera, double fps,
                             const Box& drawn_box)
    : tracker_(&tracker), box_(drawn_box) {
  camera.calibration.reset();
  state_->rig = {{std::move(camera)}, fps};
}

absl::StatusOr<std::optional<Box>> BoxPropagator::Propagate(int64_t frame_number,
                                                            const CameraFrame& frame,
                                                            StepRunner run_step) {
  const bool is_first_frame = !state_->clock;
  if (!is_first_frame && frame_number <= state_->clock->frame) return box_;
  const auto frames = std::make_shared<FrameSet>(frame_number, std::vector{frame});
  if (is_first_frame) frames->add.push_back({"drawn", {{frame.camera, *box_}}});
  ASSIGN_OR_RETURN(StepOutput output, run_step({tracker_, state_, frames}));
  state_ = std::make_shared<SessionState>(std::move(output.state));
  if (is_first_frame) return box_;
  const ViewResult& view = output.result.targets.front().views.front();
  return box_ = view.visibility == Visibility::kVisible ? view.box : std::nullopt;
}

absl::StatusOr<BoxPropagator> SessionDashboard::PropagateToLatestPreview(
    const Edit& edit, const SessionRecord& record) const {
  const Rig& rig = record.state->rig;
  ASSIGN_OR_RETURN(const int camera, rig.GetCameraIndex(edit.camera));
  RETURN_IF_ERROR(ValidateInitBox(edit.box, rig.cameras[camera]));
  BoxPropagator propagator(*record.tracker, rig.cameras[camera], rig.fps, edit.box);
  const auto schedule_step = std::bind_front(&Scheduler::RunStandaloneStep, &scheduler_);
  // The second round covers the previews that were added during the first.
  int64_t first_serial = edit.preview_serial;
  for (int round = 0; round < 2; ++round) {
    const auto previews = viewers_.GetPreviewsSince(first_serial);
    if (round == 0 && (previews.empty() || previews.front()->FindImage(edit.camera) == nullptr)) {
      return InvalidArgument("that image is too old; draw the box again");
    }
    for (const auto& preview : previews) {
      first_serial = preview->serial;
      const PreviewImage* image = preview->FindImage(edit.camera);
      if (image == nullptr) continue;
      ASSIGN_OR_RETURN(const CameraFrame frame, image->DecodeAtOriginalSize());
      RETURN_IF_ERROR(propagator.Propagate(preview->frame, frame, schedule_step).status());
    }
  }
  return propagator;
}

absl::Status SessionDashboard::ValidateEdit(Edit& edit, const SessionState& state,
                                            int max_targets) {
  std::set<std::string> ids;
  for (const Target& target : state.GetTargets()) ids.insert(target.id);
  for (const auto& earlier : pending_) {
    if (earlier->edit.action == kAdd) ids.insert(earlier->edit.target);
    if (earlier->edit.action == kRemove) ids.erase(earlier->edit.target);
  }
  if (pending_.size() >= kMaxPending) {
    return absl::ResourceExhaustedError(absl::StrCat(kMaxPending, " edits are already pending"));
  }
  if (edit.action != kAdd) {
    if (ids.contains(edit.target)) return absl::OkStatus();
    return InvalidArgument("there is no target '", edit.target, "'");
  }
  if (std::ssize(ids) >= max_targets) return MakeTargetLimitError(max_targets);
  if (ids.contains(edit.target))
    return InvalidArgument("target '", edit.target, "' already exists");
  while (edit.target.empty() || ids.contains(edit.target)) {
    edit.target = absl::StrCat("drawn", ++last_name_index_);
  }
  return ValidateId("target", edit.target);
}

absl::StatusOr<std::string> SessionDashboard::SubmitEdit(Edit edit, const SessionRecord& record,
                                                         int max_targets) {
  if (GetMode(*record.state) == TrackingMode::kPeople)
    return InvalidArgument("targets cannot be edited in people mode");
  if (!submit_mutex_.try_lock()) {
    return absl::ResourceExhaustedError("another box is being propagated; try again");
  }
  const absl::Cleanup unlock = [this] { submit_mutex_.unlock(); };
  const auto added = std::make_shared<PendingEdit>();
  if (edit.action != kRemove) {
    ASSIGN_OR_RETURN(added->propagator, PropagateToLatestPreview(edit, record));
  }
  const absl::MutexLock lock(mutex_);
  RETURN_IF_ERROR(ValidateEdit(edit, *record.state, max_targets));
  std::erase_if(pending_, [&](const auto& earlier) {
    const Edit& old = earlier->edit;
    if (old.target != edit.target || old.action == kRemove) return false;
    if (edit.action == kRemove) return true;
    if (old.camera == edit.camera && old.action == kAdd) edit.action = kAdd;
    return old.camera == edit.camera;
  });
  added->edit = edit;
  pending_.push_back(added);
  return edit.target;
}

std::vector<Edit> SessionDashboard::GetPendingEdits() const {
  const absl::MutexLock lock(mutex_);
  return {std::from_range, pending_ | std::views::transform(&PendingEdit::edit)};
}

bool SessionDashboard::IsWaitingForInitialBox(const SessionRecord& record) const {
  return options_.wait_for_initial_box && CanPause(record) && !record.state->clock &&
         !std::ranges::contains(GetPendingEdits(), kAdd, &Edit::action) && !has_stepped_;
}

bool SessionDashboard::ShouldHoldStep(const SessionRecord& record, const QueuedRequest& request) {
  const bool is_paused = CanPause(record) && viewers_.IsRequestedByAnyViewer(&ViewerRequest::pause);
  if (!is_paused && !IsWaitingForInitialBox(record)) return false;
  if (!record.state->clock) viewers_.Publish(record, request.frames);
  return true;
}

// A client that sends only the hinted regions would leave no image to draw a box on.
void SessionDashboard::AdjustRegionHints(const SessionState& state, v1::FrameResult& result) {
  if (GetMode(state) != TrackingMode::kObjects) return;
  const bool needs_full_images = viewers_.IsRequestedByAnyViewer(&ViewerRequest::full_images) ||
                                 !GetPendingEdits().empty() ||
                                 (state.GetTargets().empty() && viewers_.HasViewers());
  for (int view = 0; needs_full_images && view < result.cameras_size(); ++view) {
    const Box bounds = state.rig.cameras[view].Bounds();
    if (!bounds.IsEmpty())
      *result.mutable_cameras(view)->mutable_region_hint() = conversion::ToProto(bounds);
  }
}

// The client may not know yet that its target was removed on the dashboard.
void SessionDashboard::DropStaleUpdates(const SessionState& state, FrameSet& frames) const {
  for (const std::string& id : removed_ids_) {
    if (ContainsTarget(state.GetTargets(), id)) continue;
    std::erase(frames.remove, id);
    if (!ContainsTarget(frames.add, id)) AddRemoval(id, state, frames);
  }
}

std::shared_ptr<const FrameSet> SessionDashboard::ApplyEdits(const SessionState& state,
                                                             std::shared_ptr<const FrameSet> frames,
                                                             int max_targets) {
  std::shared_ptr<FrameSet> edited;
  PendingList pending;
  {
    const absl::MutexLock lock(mutex_);
    applied_.clear();
    const bool references_targets = !frames->remove.empty() || !frames->correct.empty();
    if (pending_.empty() && (removed_ids_.empty() || !references_targets)) return frames;
    pending = pending_;
    edited = std::make_shared<FrameSet>(*frames);
    DropStaleUpdates(state, *edited);
  }
  for (const auto& entry : pending) {
    const Edit& edit = entry->edit;
    absl::Status status;
    if (edit.action == kRemove) {
      AddRemoval(edit.target, state, *edited);
    } else {
      status = AddBox(edit, *entry->propagator, state, max_targets, *edited);
    }
    const absl::MutexLock lock(mutex_);
    if (status.ok()) {
      applied_.push_back(entry);
    } else if (++entry->steps_waited == kMaxStepsWaited) {
      std::erase(pending_, entry);
      viewers_.PostNotification(absl::StrCat("the box for '", edit.target, "' in camera '",
                                             edit.camera, "' was given up: ", status.message()),
                                /*is_problem=*/true);
    }
  }
  return edited;
}

bool SessionDashboard::CommitEdits(v1::FrameResult& result) {
  has_stepped_ = true;
  for (const std::string& warning : result.warnings())
    viewers_.PostNotification(warning, /*is_problem=*/true);
  const absl::MutexLock lock(mutex_);
  for (const auto& entry : applied_) {
    const Edit& edit = entry->edit;
    std::erase(pending_, entry);
    if (edit.action == kRemove) removed_ids_.push_back(edit.target);
    if (removed_ids_.size() > kMaxTargets) removed_ids_.pop_front();
    const std::string text = absl::StrCat("target '", edit.target, "' was ",
                                          edit.action == kAdd       ? "added"
                                          : edit.action == kCorrect ? "corrected"
                                                                    : "removed");
    result.add_warnings(absl::StrCat(text, " on the dashboard, at frame ", result.frame()));
    viewers_.PostNotification(absl::StrCat(text, " at frame ", result.frame()),
                              /*is_problem=*/false);
  }
  return !std::exchange(applied_, {}).empty();
}

}  // namespace epipole::server
