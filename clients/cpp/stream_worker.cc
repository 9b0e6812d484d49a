#include "clients/cpp/stream_worker.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "clients/cpp/stream.h"

namespace epipole::client {
namespace {

// Limits the number of servers that one frame set can crash.
constexpr int kMaxConsecutiveFailures = 4;
// No message arrives while a snapshot or a chunk is transferred, so the stall timeout is extended
// by its size at this bandwidth.
constexpr double kMinBytesPerSecond = 1e6;

}  // namespace

StreamWorker::StreamWorker(Dialer dialer, SharedState& shared)
    : dialer_(std::move(dialer)), shared_(shared), stall_timeout_(dialer_.options.stall_timeout) {
  // Each client has its own owner id, because attempt numbers are comparable only within one.
  if (!shared_.first_request.resume().session_id().empty()) {
    v1::Epoch& epoch = *shared_.first_request.mutable_resume()->mutable_epoch();
    std::random_device random;
    epoch.set_owner(absl::StrFormat("%08x%08x%08x%08x", random(), random(), random(), random()));
    if (epoch.generation() > 0) epoch.set_generation(epoch.generation() + 1);
  }
  thread_ = std::thread([this] {
    const absl::Status final_status = Run();
    const absl::MutexLock lock(shared_.mutex);
    shared_.final_status =
        shared_.IsComplete() && IsTransient(final_status) ? absl::OkStatus() : final_status;
  });
}

StreamWorker::~StreamWorker() {
  {
    const absl::MutexLock lock(shared_.mutex);
    shared_.cancelled = true;
  }
  thread_.join();
}

bool StreamWorker::MayRetry(const absl::Status& failure) const {
  if (!ever_opened_) return IsTransient(failure);
  if (!dialer_.options.failover) return false;
  // In an open session, RESOURCE_EXHAUSTED can only mean that a message is too large.
  if (opened_) return IsTransient(failure) && !absl::IsResourceExhausted(failure);
  // Servers differ during a rollout, so another may accept what this one rejected.
  return !absl::IsAborted(failure);
}

absl::Status StreamWorker::Run() {
  for (Backoff backoff(dialer_.size(), dialer_.options.open_timeout);; ++attempt_) {
    absl::Status failure =
        dialer_.AnnotateWithAddress(attempt_, RunAttempt(backoff.InFirstRound()));
    if (failure.ok() || !MayRetry(failure)) return failure;

    std::optional<absl::Duration> delay = absl::ZeroDuration();
    if (opened_) {
      if (!handed_off_ && ++consecutive_failures_ >= kMaxConsecutiveFailures) {
        return {failure.code(),
                absl::StrCat(kMaxConsecutiveFailures, " servers in a row failed on ",
                             "the same frames; ", failure.message())};
      }
      cause_ = failure;
      failed_at_ = absl::Now();
      backoff = Backoff(dialer_.size(), dialer_.options.reconnect_timeout);
    } else {
      delay = backoff.GetNextDelay();
    }
    if (!delay && !ever_opened_) return failure;
    if (!delay) {
      return {absl::StatusCode::kUnavailable,
              absl::StrCat("no server took the session within ",
                           absl::FormatDuration(dialer_.options.reconnect_timeout), "; ",
                           failure.message())};
    }
    const absl::MutexLock lock(shared_.mutex);
    if (shared_.IsComplete()) {
      // Only the store's record remains to be finalised: try each address once, without a replay.
      if (!has_store_ || !backoff.InFirstRound()) return absl::OkStatus();
      shared_.log.Checkpoint();
    }
    shared_.log.Rewind();
    if (shared_.mutex.AwaitWithTimeout(absl::Condition(&shared_.cancelled), *delay)) {
      return absl::CancelledError();
    }
  }
}

absl::Status StreamWorker::RunAttempt(bool has_other_servers) {
  absl::Status status = RunStream(has_other_servers, /*may_upload=*/true);
  // A server that does not support chunks may accept the snapshot in one message.
  if (!absl::IsInvalidArgument(status) || !transfer_.CanRetryUnchunked()) return status;
  return RunStream(has_other_servers, /*may_upload=*/false);
}

absl::Status StreamWorker::RunStream(bool has_other_servers, bool may_upload) {
  opened_ = handed_off_ = false;
  transfer_ = {};
  Stream stream(shared_.mutex);
  if (absl::Status started = stream.Start(dialer_, attempt_); !started.ok()) return started;
  const auto first_request = std::make_shared<v1::TrackRequest>();
  {
    const absl::MutexLock lock(shared_.mutex);
    if (!shared_.first_request.resume().session_id().empty()) {
      v1::Epoch& epoch = *shared_.first_request.mutable_resume()->mutable_epoch();
      epoch.set_attempt(epoch.attempt() + 1);
    }
    *first_request = transfer_.MakeFirstRequest(shared_.first_request, may_upload);
  }
  if (dialer_.options.failover)
    first_request->mutable_failover()->set_has_other_servers(has_other_servers);
  stream.Write(first_request);

  const std::optional<absl::Status> client_error = RunEventLoop(stream);
  const absl::Status finished = stream.Finish(client_error.has_value());
  absl::Status status = client_error.value_or(finished);
  const absl::MutexLock lock(shared_.mutex);
  if (!status.ok() || shared_.IsComplete()) return status;
  return absl::UnavailableError("the stream ended before the last response");
}

std::optional<absl::Status> StreamWorker::RunEventLoop(Stream& stream) {
  const auto has_event = [&] {
    if (shared_.cancelled || stream.CanRead()) return true;
    if (transfer_.HasChunkToSend()) return stream.CanWrite();
    return opened_ && stream.CanWrite() &&
           (shared_.log.HasNext(shared_.GetWindowSize()) ||
            (shared_.closed && shared_.log.AllSent()));
  };
  for (absl::Time last_response = absl::Now();;) {
    absl::ReleasableMutexLock lock(shared_.mutex);
    const std::string& snapshot = shared_.first_request.resume().snapshot().state();
    const auto bytes = static_cast<double>(transfer_.GetMaxMessageBytes(snapshot.size()));
    const absl::Duration timeout = stall_timeout_ + absl::Seconds(bytes / kMinBytesPerSecond);
    const absl::Time deadline =
        dialer_.options.failover ? last_response + timeout : absl::InfiniteFuture();
    shared_.mutex.AwaitWithDeadline(absl::Condition(&has_event), deadline);
    if (shared_.cancelled) return absl::CancelledError();

    if (stream.CanRead()) {
      lock.Release();
      std::optional<v1::TrackResponse> response = stream.Read();
      if (!response) return std::nullopt;
      if (absl::Status status = HandleResponse(*std::move(response)); !status.ok()) return status;
      last_response = absl::Now();
      if (dialer_.options.on_message) dialer_.options.on_message();
    } else if (absl::Now() >= deadline) {
      if (opened_) stall_timeout_ *= 2;  // The next snapshot may need a longer timeout.
      return absl::UnavailableError("no response or heartbeat within stall_timeout");
    } else if (has_event()) {
      std::shared_ptr<const v1::TrackRequest> request;
      if (transfer_.HasChunkToSend()) {
        request = std::make_shared<v1::TrackRequest>(transfer_.TakeNextChunk(snapshot));
      } else if (!shared_.log.AllSent()) {
        request = shared_.log.TakeNextRequest();
      }
      lock.Release();
      stream.Write(std::move(request));
    }
  }
}

absl::Status StreamWorker::HandleResponse(v1::TrackResponse response) {
  if (response.has_upload_accepted()) return transfer_.AcceptUpload();
  if (response.has_snapshot_chunk()) return transfer_.AddChunk(response.snapshot_chunk().data());
  transfer_.CompleteSnapshot(response);
  absl::ReleasableMutexLock lock(shared_.mutex);
  ReplayLog& log = shared_.log;
  std::unique_ptr<v1::Snapshot> checkpoint(response.release_checkpoint());
  const bool opens = response.has_opened();
  absl::Status outcome;
  if (opens && !opened_) {
    const v1::SessionOpened& info = shared_.info.emplace(response.opened());
    if (!info.warning().empty()) log.SetWarning(info.warning());
    v1::ResumeSession& resume = *shared_.first_request.mutable_resume();
    resume.set_session_id(info.session_id());
    resume.set_delivery(shared_.live ? v1::DELIVERY_LIVE : v1::DELIVERY_LOSSLESS);
    *resume.mutable_epoch() = info.epoch();
  } else if (response.has_handoff()) {
    handed_off_ = !response.handoff().device_failed();
    checkpoint.reset(response.mutable_handoff()->release_snapshot());
    outcome = absl::UnavailableError(response.handoff().reason());
  } else if (!response.has_heartbeat()) {
    has_store_ |= response.result().has_durable();
    if (log.replay_count() == 0) consecutive_failures_ = 0;
    if (absl::Status status = log.RecordResponse(std::move(response)); !status.ok()) return status;
    if (checkpoint) stall_timeout_ = dialer_.options.stall_timeout;
  } else if (log.replay_count() + log.pending_count() == 0) {
    consecutive_failures_ = 0;
    stall_timeout_ = dialer_.options.stall_timeout;
  }
  if (checkpoint) {
    *shared_.first_request.mutable_resume()->mutable_snapshot() = std::move(*checkpoint);
    log.Checkpoint();
  }
  const Move move{cause_, absl::Now() - failed_at_, static_cast<int>(log.replay_count())};
  lock.Release();
  opened_ |= opens;
  if (opens && std::exchange(ever_opened_, true) && dialer_.options.on_move) {
    dialer_.options.on_move(move);
  }
  return outcome;
}

}  // namespace epipole::client
