#pragma once

#include <functional>
#include <memory>

#include "server/auth/tenant.h"
#include "server/session/request_queue.h"
#include "server/session/session_record.h"

namespace epipole::server {

// Receives the events of sessions: the store writer, the watchers and the dashboard. Each method is
// called with the session's mutex held, so it must neither block nor call the session.
class SessionObserver {
 public:
  // Ends the session's stream with an error. Call it later, and with no mutex held.
  using EndCallback = std::function<void(const absl::Status&)>;

  virtual ~SessionObserver() = default;
  virtual void OnSessionStarted(const SessionRecord&, const Caller&, const EndCallback&) {}
  // Called before the result becomes the record's `latest_result`.
  virtual void AnnotateResult(const SessionRecord&, v1::FrameResult&) {}
  virtual void OnStepFinished(const SessionRecord& record, const QueuedRequest& request) = 0;
  virtual void OnSessionDetached(const SessionRecord& record, AttachmentState attachment) = 0;
};

// An observer of one session that may also pause it and edit its targets, as the dashboard does.
class SessionController : public SessionObserver {
 public:
  // While this returns true, it is called again on each timer tick.
  virtual bool ShouldHoldStep(const SessionRecord& record, const QueuedRequest& request) = 0;
  // Returns the frame set to track. Called on a step thread without the mutex, so it may block.
  virtual std::shared_ptr<const FrameSet> ApplyEdits(const SessionState& state,
                                                     std::shared_ptr<const FrameSet> frames,
                                                     int max_targets) = 0;
  // Called after a successful step. Adds a warning for each edit; returns whether there was any.
  virtual bool CommitEdits(v1::FrameResult& result) = 0;
  // Changes the client's copy of `result`, which no other observer sees.
  virtual void AdjustRegionHints(const SessionState& state, v1::FrameResult& result) = 0;
  virtual void CheckTimers() = 0;
};

}  // namespace epipole::server
