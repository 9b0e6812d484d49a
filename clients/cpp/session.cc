#include "clients/cpp/session.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace epipole::client {
namespace {

constexpr size_t kMaxUnreadResponses = 16384;

bool IsLive(const v1::TrackRequest& first) {
  return (first.has_open() ? first.open().delivery() : first.resume().delivery()) ==
         v1::DELIVERY_LIVE;
}

}  // namespace

absl::Status ToStatus(const v1::Rejection& rejection) {
  return {rejection.reason() == v1::REJECTION_REASON_INTERNAL ? absl::StatusCode::kInternal
                                                              : absl::StatusCode::kInvalidArgument,
          absl::StrCat("frame ", rejection.frame(), ": ", rejection.message())};
}

Session::Session(Dialer dialer, v1::TrackRequest first)
    : shared_{.live = IsLive(first),
              .log = ReplayLog({IsLive(first), dialer.options.failover}),
              .first_request = std::move(first)},
      worker_(std::move(dialer), shared_) {}

absl::StatusOr<std::unique_ptr<Session>> Session::Start(Dialer dialer, v1::TrackRequest first) {
  std::unique_ptr<Session> session(new Session(std::move(dialer), std::move(first)));
  SharedState& shared = session->shared_;
  const auto opened_or_failed = [&] { return shared.info || shared.final_status; };
  const absl::MutexLock lock(shared.mutex, absl::Condition(&opened_or_failed));
  if (!shared.info) return *shared.final_status;
  return session;
}

v1::SessionOpened Session::info() const {
  const absl::MutexLock lock(shared_.mutex);
  return *shared_.info;
}

v1::ResumeSession Session::checkpoint() const {
  const absl::MutexLock lock(shared_.mutex);
  return shared_.first_request.resume();
}

absl::Status Session::EnqueueRequest(v1::TrackRequest request) {
  const auto has_capacity = [this] {
    return shared_.final_status || shared_.closed ||
           shared_.log.HasCapacity(shared_.GetWindowSize());
  };
  const absl::MutexLock lock(shared_.mutex, absl::Condition(&has_capacity));
  if (shared_.final_status && !shared_.final_status->ok()) return *shared_.final_status;
  if (shared_.closed) return absl::FailedPreconditionError("the session is closed");
  if (shared_.log.responses().size() >= kMaxUnreadResponses) {
    return absl::FailedPreconditionError("too many responses are unread; call Receive");
  }
  shared_.log.AddRequest(std::move(request));
  return absl::OkStatus();
}

void Session::AddRegions(const Pictures& images, v1::FrameSet& frames, const JpegEncoder& encode) {
  RegionPlanner& planner = shared_.log.regions();
  const auto is_ready = [&] { return shared_.final_status || planner.IsReady(); };
  absl::ReleasableMutexLock lock(shared_.mutex, absl::Condition(&is_ready));
  const auto regions = planner.PlanRegions(images, frames);
  lock.Release();
  for (const auto& [camera, region] : regions) {
    const auto listed = std::ranges::find(*frames.mutable_frames(), camera, &v1::Frame::camera);
    v1::Frame& frame = listed != frames.mutable_frames()->end() ? *listed : *frames.add_frames();
    frame.set_camera(camera);
    SetImage(images.at(camera), region, encode, frame);
  }
}

absl::Status Session::Send(v1::FrameSet frames) {
  v1::TrackRequest request;
  *request.mutable_frames() = std::move(frames);
  return EnqueueRequest(std::move(request));
}

absl::StatusOr<std::optional<v1::TrackResponse>> Session::Receive() {
  const absl::MutexLock lock(shared_.mutex, absl::Condition(&shared_, &SharedState::HasResponse));
  std::deque<v1::TrackResponse>& responses = shared_.log.responses();
  if (responses.empty()) {
    if (!shared_.final_status->ok()) return *shared_.final_status;
    return std::nullopt;
  }
  v1::TrackResponse response = std::move(responses.front());
  responses.pop_front();
  return response;
}

bool Session::HasAnswer() const {
  const absl::MutexLock lock(shared_.mutex);
  return shared_.HasResponse();
}

void Session::Close() {
  const absl::MutexLock lock(shared_.mutex);
  shared_.closed = true;
}

absl::StatusOr<v1::TrackResponse> Session::SendAndWait(v1::TrackRequest request) {
  {
    const absl::MutexLock lock(shared_.mutex);
    if (!shared_.log.responses().empty() ||
        (shared_.log.pending_count() > 0 && !shared_.final_status)) {
      return absl::FailedPreconditionError("receive the responses to earlier frames first");
    }
  }
  if (absl::Status sent = EnqueueRequest(std::move(request)); !sent.ok()) return sent;
  auto response = Receive();
  if (!response.ok()) return response.status();
  if (!*response) return absl::FailedPreconditionError("another thread has received the response");
  return std::move(**response);
}

absl::StatusOr<v1::FrameResult> Session::Track(v1::FrameSet frames) {
  v1::TrackRequest request;
  *request.mutable_frames() = std::move(frames);
  auto response = SendAndWait(std::move(request));
  if (!response.ok()) return response.status();
  if (response->has_rejected()) return ToStatus(response->rejected());
  return std::move(*response->mutable_result());
}

absl::StatusOr<v1::Snapshot> Session::TakeSnapshot() {
  v1::TrackRequest request;
  request.mutable_snapshot();
  auto response = SendAndWait(std::move(request));
  if (!response.ok()) return response.status();
  return std::move(*response->mutable_snapshot());
}

}  // namespace epipole::client
