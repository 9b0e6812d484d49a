#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/dashboard/viewers.h"
#include "server/scheduling/scheduler.h"
#include "server/session/session_observer.h"

namespace epipole::server {

// Propagates a drawn box to later frames by single-view tracking.
class BoxPropagator {
 public:
  using StepRunner = absl::FunctionRef<absl::StatusOr<StepOutput>(const StepJob&)>;

  // `tracker` must outlive this object.
  BoxPropagator(const Tracker& tracker, Camera camera, double fps, const Box& drawn_box);

  // The first call passes the frame that the box was drawn on; later calls pass frames in order,
  // with gaps allowed. Returns the box in `frame`, or nullopt if the target is not visible.
  absl::StatusOr<std::optional<Box>> Propagate(int64_t frame_number, const CameraFrame& frame,
                                               StepRunner run_step);

 private:
  const Tracker* tracker_;
  std::shared_ptr<SessionState> state_ = std::make_shared<SessionState>();
  std::optional<Box> box_;  // In the latest frame.
};

// A change to a session's targets, made on the dashboard.
struct Edit {
  enum class Action { kAdd, kCorrect, kRemove };

  Action action = Action::kAdd;
  std::string target;  // Generated for kAdd if empty.
  // The remaining fields are unused for kRemove.
  std::string camera;
  Box box;
  int64_t preview_serial = 0;  // The preview that `box` was drawn on.
};

// The dashboard's state for one session: its viewers and its pending edits. An edit becomes a
// target update in the next frame set. A box is drawn on an old preview, so it is first propagated
// to that frame set. Thread-safe.
class SessionDashboard final : public SessionController {
 public:
  SessionDashboard(const Options& options, Metrics& metrics, Scheduler& scheduler)
      : options_(options), scheduler_(scheduler), viewers_(options, metrics) {}

  // Called on HTTP threads.
  ViewerSet& viewers() { return viewers_; }
  // Waits while the scheduler propagates the box to the latest preview. Returns the target id.
  absl::StatusOr<std::string> SubmitEdit(Edit edit, const SessionRecord& record, int max_targets);
  std::vector<Edit> GetPendingEdits() const;
  bool CanPause(const SessionRecord& record) const {
    return !record.live && options_.is_pause_allowed();
  }
  bool IsWaitingForInitialBox(const SessionRecord& record) const;

  // Called by the session.
  bool ShouldHoldStep(const SessionRecord& record, const QueuedRequest& request) override;
  // Applies the edits that are ready; none makes `frames` invalid.
  std::shared_ptr<const FrameSet> ApplyEdits(const SessionState& state,
                                             std::shared_ptr<const FrameSet> frames,
                                             int max_targets) override;
  bool CommitEdits(v1::FrameResult& result) override;
  void AdjustRegionHints(const SessionState& state, v1::FrameResult& result) override;
  void OnStepFinished(const SessionRecord& record, const QueuedRequest& request) override {
    viewers_.Publish(record, request.frames);
  }
  void OnSessionDetached(const SessionRecord&, AttachmentState) override { viewers_.Close(); }
  void CheckTimers() override { viewers_.RemoveExpiredViewers(); }

 private:
  struct PendingEdit {
    Edit edit;
    // Only the step thread accesses these.
    std::optional<BoxPropagator> propagator;
    int steps_waited = 0;
  };
  using PendingList = std::vector<std::shared_ptr<PendingEdit>>;

  absl::StatusOr<BoxPropagator> PropagateToLatestPreview(const Edit& edit,
                                                         const SessionRecord& record) const;
  absl::Status ValidateEdit(Edit& edit, const SessionState& state, int max_targets)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void DropStaleUpdates(const SessionState& state, FrameSet& frames) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Options& options_;
  Scheduler& scheduler_;
  ViewerSet viewers_;
  std::atomic<bool> has_stepped_ = false;  // An HTTP thread's record may predate the first step.
  absl::Mutex submit_mutex_;
  mutable absl::Mutex mutex_;
  PendingList pending_ ABSL_GUARDED_BY(mutex_);
  PendingList applied_ ABSL_GUARDED_BY(mutex_);
  std::deque<std::string> removed_ids_ ABSL_GUARDED_BY(mutex_);
  int64_t last_name_index_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace epipole::server
