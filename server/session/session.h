#pragma once

#include <functional>
#include <generator>
#include <memory>
#include <optional>
#include <string>

#include "absl/synchronization/mutex.h"
#include "server/monitoring/metrics.h"
#include "server/options.h"
#include "server/scheduling/scheduler.h"
#include "server/scheduling/view_budget_controller.h"
#include "server/session/session_observer.h"
#include "server/session/snapshot_upload.h"
#include "server/session/video_decoders.h"

namespace epipole::server {

// The client's stream, independent of gRPC. No method blocks or calls back into the session.
class ClientStream {
 public:
  virtual ~ClientStream() = default;
  virtual void ReadNext() = 0;
  virtual void Send(const v1::TrackResponse& response) = 0;
  // An implementation may consume `responses` lazily. They count once in the backlog.
  virtual void SendSequence(std::generator<v1::TrackResponse> responses) {
    for (const v1::TrackResponse& response : responses) Send(response);
  }
  // Returns the number of responses that the client has not read yet.
  virtual size_t GetBacklogSize() const = 0;
  // An OK `status` flushes the backlog first; an error drops it.
  virtual void End(const absl::Status& status) = 0;
  virtual void CancelIfStalled() = 0;
};

// The state machine of one stream: each request is decoded, tracked and responded to. Thread-safe.
class Session final : public StepSource, public std::enable_shared_from_this<Session> {
 public:
  struct Dependencies {
    const Options& options;
    Metrics& metrics;
    Scheduler& scheduler;
    MemoryBudget& received_memory;
    MemoryBudget& decoded_memory;
    VideoResources& video_resources;
    std::vector<SessionObserver*> observers;  // Shared by all sessions.
    std::function<std::unique_ptr<SessionController>()> create_controller;
    // Called with the first request pending. If it returns OK, Start or End must follow.
    std::function<absl::Status(std::shared_ptr<Session>)> open_session;
    std::shared_ptr<UploadQueue> uploads = std::make_shared<UploadQueue>();  // For all sessions.
  };

  Session(Caller caller, Dependencies dependencies, std::shared_ptr<ClientStream> stream);
  const Caller& caller() const { return caller_; }
  SessionController& controller() const { return *controller_; }

  // Called by the stream.
  void OnRequest(v1::TrackRequest request);
  void OnHalfClose();
  // Call once at the start, and whenever the backlog shrinks.
  void OnWriteDone();
  // The call has finished. Until then, cancellation is indistinguishable from a half-close.
  void OnDisconnect(bool is_cancelled);

  // Called by the session factory. Returns nullopt if the stream has ended.
  std::optional<v1::TrackRequest> TakeFirstRequest();
  bool HasEnded() const;
  // `warning` is repeated in the first result.
  void Start(SessionRecord record, std::optional<std::string> warning);

  // Called by the scheduler.
  void DecodeNext();
  std::optional<StepJob> BeginStep() override;
  void FinishStep(absl::StatusOr<StepOutput> output) override;
  void OnDeviceFailure() override { HandOff(HandoffCause::kDeviceFailed, /*immediately=*/true); }

  // Stops reading and sends a snapshot: after the queued requests, unless `immediately`.
  void HandOff(HandoffCause cause, bool immediately);
  void End(const absl::Status& status, AttachmentState attachment = AttachmentState::kDetached);
  // Ends the stream even if the client does not read.
  void ForceClose(const absl::Status& status);
  // Checks the idle timeout, the heartbeat and the rate limit.
  void CheckTimers();
  bool SupportsFailover() const;
  // Empty unless the session is open.
  std::optional<SessionRecord> record() const;

 private:
  absl::Status HandleOpeningRequest(v1::TrackRequest request) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns whether the upload's chunks may be read.
  bool AcceptUpload() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StartVideoDecode(QueuedRequest& request) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void UpdateViewBudget(const QueuedRequest& finished) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void DispatchPendingWork() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SendCompletedResponses() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Send(const v1::TrackResponse& response) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Adds the current state to `response`: in its handoff, its snapshot or else its checkpoint.
  void SendWithSnapshot(v1::TrackResponse response) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RejectRequest(QueuedRequest& request, v1::RejectionReason reason, const absl::Status& status)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SendHandoff() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EndStream(const absl::Status& status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Detach(AttachmentState attachment) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Caller caller_;
  // A copy, because a scheduler thread may use the session after the registry is destroyed.
  const Dependencies dependencies_;
  const Options& options_ = dependencies_.options;
  Metrics& metrics_ = dependencies_.metrics;
  const std::shared_ptr<ClientStream> stream_;
  const std::unique_ptr<SessionController> controller_ = dependencies_.create_controller();
  std::vector<SessionObserver*> observers_ = dependencies_.observers;  // And `controller_`.

  mutable absl::Mutex mutex_;
  std::optional<SessionRecord> record_ ABSL_GUARDED_BY(mutex_);  // Set from Start until Detach.
  std::optional<v1::TrackRequest> first_request_ ABSL_GUARDED_BY(mutex_);
  std::optional<SnapshotUpload> upload_ ABSL_GUARDED_BY(mutex_);  // Until Start.
  RequestQueue queue_ ABSL_GUARDED_BY(mutex_);
  VideoDecoders video_decoders_ ABSL_GUARDED_BY(mutex_){dependencies_.video_resources};
  OutageReporter outage_reporter_ ABSL_GUARDED_BY(mutex_);
  ViewBudgetController view_budget_ ABSL_GUARDED_BY(mutex_);
  std::optional<std::string> warning_ ABSL_GUARDED_BY(mutex_);
  std::optional<HandoffCause> handoff_ ABSL_GUARDED_BY(mutex_);
  // What a client would have to replay.
  struct {
    absl::Time start_time;
    int response_count = 0;
    size_t bytes = 0;
  } since_checkpoint_ ABSL_GUARDED_BY(mutex_);
  absl::Time last_activity_ ABSL_GUARDED_BY(mutex_);
  absl::Time last_sent_ ABSL_GUARDED_BY(mutex_) = absl::Now();
  absl::Time next_allowed_time_ ABSL_GUARDED_BY(mutex_);
  bool failover_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_resumed_ ABSL_GUARDED_BY(mutex_) = false;
  bool accepts_chunks_ ABSL_GUARDED_BY(mutex_) = false;
  bool warned_of_snapshot_size_ ABSL_GUARDED_BY(mutex_) = false;
  bool opening_ ABSL_GUARDED_BY(mutex_) = false;
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  bool half_closed_ ABSL_GUARDED_BY(mutex_) = false;
  bool decoding_ ABSL_GUARDED_BY(mutex_) = false;
  bool stepping_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace epipole::server
