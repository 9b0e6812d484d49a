#include "server/session/session.h"

#include <mutex>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "proto/snapshot_chunks.h"
#include "server/conversion/result.h"
#include "server/conversion/rig.h"
#include "server/monitoring/log.h"
#include "server/session/snapshot_response.h"

namespace epipole::server {
namespace {

using enum QueuedRequest::Phase;

constexpr absl::Duration kHeartbeatPeriod = absl::Milliseconds(500);
// These bound what a client keeps for a replay.
constexpr int kMaxResponsesPerCheckpoint = 64;
constexpr size_t kMaxBytesPerCheckpoint = 64 << 20;
// Leaves space for the result that a checkpoint accompanies.
constexpr size_t kMaxUnchunkedSnapshotBytes = kMaxProtobufBytes - (128 << 20);

double GetSecondsSince(absl::Time start) { return absl::ToDoubleSeconds(absl::Now() - start); }

v1::RejectionReason GetRejectionReason(const absl::Status& status) {
  if (absl::IsInvalidArgument(status)) return v1::REJECTION_REASON_BAD_REQUEST;
  return absl::IsDataLoss(status) ? v1::REJECTION_REASON_BAD_IMAGE : v1::REJECTION_REASON_INTERNAL;
}

}  // namespace

Session::Session(Caller caller, Dependencies dependencies, std::shared_ptr<ClientStream> stream)
    : caller_(std::move(caller)),
      dependencies_(std::move(dependencies)),
      stream_(std::move(stream)),
      last_activity_(options_.now()),
      next_allowed_time_(caller_.tenant->ConsumeTokens(0, options_.now())) {
  observers_.push_back(controller_.get());
}

std::optional<v1::TrackRequest> Session::TakeFirstRequest() {
  const absl::MutexLock lock(mutex_);
  return std::exchange(first_request_, std::nullopt);
}

bool Session::HasEnded() const {
  const absl::MutexLock lock(mutex_);
  return ended_;
}

void Session::Start(SessionRecord record, std::optional<std::string> warning) {
  const absl::MutexLock lock(mutex_);
  if (ended_) return;
  opening_ = false;
  upload_.reset();
  record_ = std::move(record);
  warning_ = std::move(warning);
  is_resumed_ = record_->state->clock.has_value();
  last_activity_ = options_.now();
  const SessionObserver::EndCallback end = [weak = weak_from_this()](const absl::Status& status) {
    if (const auto session = weak.lock()) session->End(status);
  };
  for (SessionObserver* observer : observers_) observer->OnSessionStarted(*record_, caller_, end);

  v1::TrackResponse response;
  v1::SessionOpened& opened = *response.mutable_opened();
  opened.set_session_id(record_->key.id);
  opened.set_model(record_->tracker->model().name);
  opened.set_max_in_flight(options_.max_in_flight);
  opened.set_idle_timeout_s(absl::ToDoubleSeconds(options_.idle_timeout));
  opened.set_warning(warning_.value_or(""));
  *opened.mutable_epoch() = record_->epoch;
  if (record_->state->clock) opened.set_last_frame(record_->state->clock->frame);
  if (const auto area = record_->state->GetArea())
    *opened.mutable_area() = conversion::ToProto(*area);
  failover_ ? SendWithSnapshot(std::move(response)) : Send(response);
  DispatchPendingWork();
}

void Session::OnRequest(v1::TrackRequest request) {
  const absl::MutexLock lock(mutex_);
  if (ended_ || handoff_) return;
  reading_ = false;
  last_activity_ = options_.now();
  if (!record_) {
    const absl::Status status = HandleOpeningRequest(std::move(request));
    return status.ok() ? DispatchPendingWork() : EndStream(status);
  }
  if (!request.has_frames() && !request.has_snapshot()) {
    EndStream(InvalidArgument("an open session takes only frames and requests for a snapshot"));
    return Detach(AttachmentState::kDetached);
  }
  metrics_.skipped_frames.Increment(queue_.Push(std::move(request), record_->live, last_activity_,
                                                dependencies_.received_memory));
  metrics_.queue_depth.Increment();
  DispatchPendingWork();
}

absl::Status Session::HandleOpeningRequest(v1::TrackRequest request) {
  if (upload_) {
    ASSIGN_OR_RETURN(first_request_, upload_->AddChunk(request, options_.now()));
    if (!first_request_) return absl::OkStatus();
  } else {
    failover_ = request.has_failover();
    accepts_chunks_ = request.accepts_snapshot_chunks();
    if (request.resume().upload_bytes() > 0) {
      RETURN_IF_ERROR(SnapshotUpload::Validate(request.resume(), options_.max_snapshot_bytes));
      upload_.emplace(std::move(request), dependencies_.uploads, options_.now());
      return absl::OkStatus();
    }
    first_request_ = std::move(request);
  }
  opening_ = true;
  return dependencies_.open_session(shared_from_this());
}

bool Session::AcceptUpload() {
  if (upload_->is_accepted()) return true;
  const size_t request_memory_bytes = static_cast<size_t>(options_.frame_memory_mib) << 19;
  if (!upload_->TryAccept(dependencies_.received_memory, request_memory_bytes, options_.now())) {
    return false;
  }
  v1::TrackResponse response;
  response.mutable_upload_accepted();
  Send(response);
  return true;
}

void Session::OnHalfClose() {
  const absl::MutexLock lock(mutex_);
  half_closed_ = true;
  DispatchPendingWork();
}

void Session::OnWriteDone() {
  const absl::MutexLock lock(mutex_);
  DispatchPendingWork();
}

void Session::DispatchPendingWork() {
  if (ended_ || opening_) return;
  if (upload_ && half_closed_) {
    return EndStream(InvalidArgument("the stream ended before the snapshot's last chunk"));
  }
  if (upload_ && !AcceptUpload()) return;
  SendCompletedResponses();
  if (ended_) return;
  if (queue_.empty() && half_closed_) return EndStream(absl::OkStatus());
  if (queue_.empty() && handoff_) return SendHandoff();

  if (const QueuedRequest* request = queue_.GetFrontInPhase(kReady);
      request != nullptr && !stepping_ &&
      (handoff_ || !controller_->ShouldHoldStep(*record_, *request))) {
    stepping_ = true;
    const int crop_count =
        request->frames ? record_->tracker->EstimateCropCount(*record_->state, *request->frames)
                        : 0;
    dependencies_.scheduler.EnqueueStep(shared_from_this(), crop_count);
  }
  const bool is_rate_allowed = handoff_ || next_allowed_time_ <= options_.now();
  if (const QueuedRequest* request = queue_.FindNextToDecode();
      request != nullptr && !decoding_ && (is_rate_allowed || request->has_only_video)) {
    decoding_ = true;
    dependencies_.scheduler.EnqueueDecode(shared_from_this());
  }
  if (QueuedRequest* request = queue_.FindNextVideoToDecode(); request && is_rate_allowed)
    StartVideoDecode(*request);
  // When memory is exhausted, each session still progresses, with one request at a time.
  const bool is_memory_exhausted = dependencies_.received_memory.IsExhausted();
  const int max_in_flight = is_memory_exhausted ? 1 : options_.max_in_flight;
  if (!reading_ && !half_closed_ && !handoff_ &&
      queue_.HasCapacity(max_in_flight, is_memory_exhausted) &&
      stream_->GetBacklogSize() < max_in_flight) {
    reading_ = true;
    stream_->ReadNext();
  }
}

// No step begins before earlier responses are sent, so a checkpoint matches its response.
void Session::SendCompletedResponses() {
  while (QueuedRequest* request = queue_.GetFrontInPhase(kCompleted)) {
    v1::TrackResponse response = std::move(request->response);
    if (response.has_result())
      metrics_.RecordLatency(Stage::kTotal, GetSecondsSince(request->received_time));
    record_->counts.skipped += response.has_skipped() ? 1 : 0;
    record_->counts.rejected += response.has_rejected() ? 1 : 0;
    last_activity_ = options_.now();
    bool needs_snapshot = response.has_snapshot();
    // A client keeps the video of skipped and rejected frame sets too.
    if (response.has_result() || request->has_video) {
      since_checkpoint_.bytes += request->bytes;
      needs_snapshot =
          failover_ &&
          (request->edited || ++since_checkpoint_.response_count >= kMaxResponsesPerCheckpoint ||
           since_checkpoint_.bytes >= kMaxBytesPerCheckpoint ||
           last_activity_ - since_checkpoint_.start_time >= options_.snapshot_interval);
    }
    metrics_.queue_depth.Decrement();
    queue_.Pop();
    needs_snapshot ? SendWithSnapshot(std::move(response)) : Send(response);
  }
}

void Session::Send(const v1::TrackResponse& response) {
  last_sent_ = absl::Now();
  stream_->Send(response);
}

void Session::SendWithSnapshot(v1::TrackResponse response) {
  if (!response.has_snapshot()) since_checkpoint_ = {options_.now()};
  auto messages = GenerateSnapshotMessages(
      std::move(response), *record_,
      accepts_chunks_ ? kSnapshotChunkBytes : kMaxUnchunkedSnapshotBytes, metrics_);
  if (accepts_chunks_) {
    last_sent_ = absl::Now();
    return stream_->SendSequence(std::move(messages));
  }
  const v1::TrackResponse message = *messages.begin();
  if (message.has_snapshot_chunk()) {
    EndStream(absl::ResourceExhaustedError(
        "the snapshot does not fit in a message; the client must set accepts_snapshot_chunks"));
    return Detach(AttachmentState::kDetached);
  }
  const size_t checkpoint_bytes = message.checkpoint().state().size();
  if (checkpoint_bytes >> 20 >= options_.max_message_mib && !warning_ &&
      !std::exchange(warned_of_snapshot_size_, true)) {
    warning_ = absl::StrCat("the checkpoint has ", checkpoint_bytes,
                            " bytes, which exceeds --max-message-mib ", options_.max_message_mib,
                            "; to fail over, the client must upload it in chunks");
  }
  Send(message);
}

void Session::RejectRequest(QueuedRequest& request, v1::RejectionReason reason,
                            const absl::Status& status) {
  request.phase = kCompleted;
  request.frames.reset();
  request.encoded.reset();
  request.pictures.clear();
  v1::Rejection& rejection = *request.response.mutable_rejected();
  rejection.set_frame(request.frame_number);
  rejection.set_reason(reason);
  rejection.set_message(status.message());
  metrics_.CountRejection(absl::AsciiStrToLower(
      absl::StripPrefix(v1::RejectionReason_Name(reason), "REJECTION_REASON_")));
}

std::optional<StepJob> Session::BeginStep() {
  std::unique_lock lock(mutex_);
  if (ended_) return std::nullopt;
  QueuedRequest& request = queue_.front();
  const int max_targets = caller_.tenant->quotas().max_targets;
  if (const FrameSet* frames = request.frames.get(); frames == nullptr) {
    request.response.mutable_snapshot();
    request.phase = kCompleted;
  } else if (!frames->add.empty() && record_->state->GetTargets().size() + frames->add.size() >
                                         max_targets + frames->remove.size()) {
    RejectRequest(request, v1::REJECTION_REASON_BAD_REQUEST,
                  InvalidArgument("a session has at most ", max_targets, " targets at a time"));
  } else {
    metrics_.RecordLatency(Stage::kQueue, GetSecondsSince(request.ready_time));
    StepJob job{record_->tracker, record_->state, request.frames, request.ready_time,
                view_budget_.budget()};
    lock.unlock();
    job.frames = controller_->ApplyEdits(*job.state, job.frames, max_targets);
    return job;
  }
  stepping_ = false;
  DispatchPendingWork();
  return std::nullopt;
}

void Session::FinishStep(absl::StatusOr<StepOutput> output) {
  const absl::MutexLock lock(mutex_);
  if (ended_) return;
  stepping_ = false;
  QueuedRequest& request = queue_.front();
  if (!output.ok()) {
    RejectRequest(request, GetRejectionReason(output.status()), output.status());
    return DispatchPendingWork();
  }
  const auto result = std::make_shared<v1::FrameResult>(conversion::ToProto(output->result));
  if (warning_) result->add_warnings(*std::exchange(warning_, std::nullopt));
  if (request.has_changes && output->state.rig != record_->state->rig) {
    for (const std::string& warning : request.warnings) result->add_warnings(warning);
  }
  for (const std::string& warning :
       outage_reporter_.CollectWarnings(request.pictures, output->state.rig, is_resumed_)) {
    result->add_warnings(warning);
  }
  for (SessionObserver* observer : observers_) observer->AnnotateResult(*record_, *result);
  request.edited = controller_->CommitEdits(*result);
  record_->state = std::make_shared<SessionState>(std::move(output->state));
  record_->latest_result = result;
  ++record_->counts.tracked;
  metrics_.tracked_frames.Increment();
  for (SessionObserver* observer : observers_) observer->OnStepFinished(*record_, request);
  *request.response.mutable_result() = *result;
  controller_->AdjustRegionHints(*record_->state, *request.response.mutable_result());
  request.phase = kCompleted;
  UpdateViewBudget(request);
  if (request.has_rig) video_decoders_.SetCameras(record_->state->rig);
  DispatchPendingWork();
}

void Session::UpdateViewBudget(const QueuedRequest& finished) {
  const int max_views = record_->tracker->GetMaxViewBudget(*record_->state);
  // Steps that initialise templates are slow at any load.
  if (!record_->live || max_views == 0 || finished.has_changes) return;
  // Fewer views do not help a rate-limited session.
  if (next_allowed_time_ > options_.now()) return;
  view_budget_.Update(
      {finished.received_time, absl::Now(), queue_.HasFramesBehindFront(), max_views});
}

void Session::HandOff(HandoffCause cause, bool immediately) {
  const absl::MutexLock lock(mutex_);
  if (ended_) return;
  if (!record_) return EndStream(absl::UnavailableError(DescribeHandoffCause(cause)));
  handoff_ = cause;
  immediately ? SendHandoff() : DispatchPendingWork();
}

void Session::SendHandoff() {
  v1::TrackResponse response;
  response.mutable_handoff()->set_reason(DescribeHandoffCause(*handoff_));
  response.mutable_handoff()->set_device_failed(handoff_ == HandoffCause::kDeviceFailed);
  SendWithSnapshot(std::move(response));
  metrics_.CountHandoff(*handoff_);
  EndStream(absl::OkStatus());
  Detach(AttachmentState::kDetached);
}

void Session::End(const absl::Status& status, AttachmentState attachment) {
  const absl::MutexLock lock(mutex_);
  EndStream(status);
  Detach(attachment);
}

void Session::ForceClose(const absl::Status& status) {
  End(status);
  stream_->CancelIfStalled();
}

void Session::OnDisconnect(bool is_cancelled) {
  End(absl::CancelledError("the client disconnected"),
      is_cancelled ? AttachmentState::kDetached : AttachmentState::kFinished);
}

void Session::EndStream(const absl::Status& status) {
  if (std::exchange(ended_, true)) return;
  metrics_.CountStreamEnd(status.code());
  metrics_.queue_depth.Decrement(static_cast<double>(queue_.size()));
  dependencies_.scheduler.Cancel(shared_from_this());
  video_decoders_.Stop();
  queue_.Clear();
  first_request_.reset();
  upload_.reset();
  stream_->End(status);
  if (!record_) return;
  Log(options_, LogLevel::kInfo, handoff_ && status.ok() ? "session handed off" : "stream ended",
      {{"tenant", record_->key.tenant},
       {"session", record_->key.id},
       {"status", absl::StatusCodeToString(status.code())},
       {"reason", handoff_ && status.ok() ? DescribeHandoffCause(*handoff_) : status.message()}});
}

void Session::Detach(AttachmentState attachment) {
  if (!record_) return;
  for (SessionObserver* observer : observers_) observer->OnSessionDetached(*record_, attachment);
  record_.reset();
}

void Session::CheckTimers() {
  const absl::MutexLock lock(mutex_);
  controller_->CheckTimers();
  const absl::Duration idle_timeout = options_.idle_timeout;
  if (upload_) {
    const absl::Status progress = upload_->CheckProgress(options_.now());
    if (!progress.ok()) return EndStream(progress);
  } else if (queue_.empty() && (ended_ || !opening_) &&
             options_.now() - last_activity_ > idle_timeout) {
    // A client that does not read would otherwise hold its stream and its slot indefinitely.
    if (ended_) return stream_->CancelIfStalled();
    EndStream(absl::DeadlineExceededError(
        absl::StrCat("the session was idle for ", absl::FormatDuration(idle_timeout))));
    return Detach(AttachmentState::kDetached);
  }
  if (failover_ && !ended_ && stream_->GetBacklogSize() == 0 &&
      absl::Now() - last_sent_ >= kHeartbeatPeriod) {
    v1::TrackResponse response;
    response.mutable_heartbeat();
    Send(response);
  }
  DispatchPendingWork();
}

bool Session::SupportsFailover() const {
  const absl::MutexLock lock(mutex_);
  return failover_ && record_ && !ended_ && !handoff_ && !half_closed_;
}

std::optional<SessionRecord> Session::record() const {
  const absl::MutexLock lock(mutex_);
  return ended_ ? std::nullopt : record_;
}

}  // namespace epipole::server
