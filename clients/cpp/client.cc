#include "clients/cpp/client.h"

#include <map>

#include "absl/time/clock.h"

namespace epipole::client {
namespace {

using Stub = v1::TrackerService::Stub;
template <typename Request, typename Response>
using Method = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&, Response*);

constexpr absl::Duration kUnaryDeadline = absl::Seconds(10);

// Returns whether to retry. NOT_FOUND is retried once per address, because without a store only one
// server knows a session.
bool SleepIfRetryable(const absl::Status& failure, Backoff& backoff) {
  const bool retryable = IsTransient(failure) || absl::IsDeadlineExceeded(failure) ||
                         (absl::IsNotFound(failure) && backoff.InFirstRound());
  const auto delay = retryable ? backoff.GetNextDelay() : std::nullopt;
  if (delay) absl::SleepFor(*delay);
  return delay.has_value();
}

template <typename Request, typename Response>
absl::StatusOr<Response> CallOnce(const Dialer& dialer, size_t attempt,
                                  Method<Request, Response> method, const Request& request = {}) {
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + kUnaryDeadline));
  const auto stub = dialer.Dial(attempt, context);
  if (!stub.ok()) return stub.status();
  Response response;
  const grpc::Status status = (**stub.*method)(&context, request, &response);
  if (!status.ok()) return dialer.AnnotateWithAddress(attempt, ToStatus(status));
  return response;
}

template <typename Request, typename Response>
absl::StatusOr<Response> CallWithRetry(const Dialer& dialer, Method<Request, Response> method,
                                       const Request& request = {}) {
  Backoff backoff(dialer.size(), dialer.options.open_timeout);
  for (size_t attempt = 0;; ++attempt) {
    auto response = CallOnce(dialer, attempt, method, request);
    if (!SleepIfRetryable(response.status(), backoff)) return response;
  }
}

template <typename Request>
Request MakeSessionRequest(const std::string& session_id) {
  Request request;
  request.set_session_id(session_id);
  return request;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Session>> Client::Open(v1::OpenSession open) const {
  v1::TrackRequest request;
  *request.mutable_open() = std::move(open);
  return Session::Start(dialer_, std::move(request));
}

absl::StatusOr<std::unique_ptr<Session>> Client::Resume(v1::ResumeSession resume) const {
  v1::TrackRequest request;
  *request.mutable_resume() = std::move(resume);
  return Session::Start(dialer_, std::move(request));
}

absl::Status Client::Watch(const std::string& session_id,
                           const std::function<bool(const v1::WatchResponse&)>& on_result) const {
  Backoff backoff(dialer_.size(), dialer_.options.open_timeout);
  int64_t last_frame = -1;
  for (size_t attempt = 0;; ++attempt) {
    grpc::ClientContext context;
    const auto stub = dialer_.Dial(attempt, context);
    if (!stub.ok()) return stub.status();
    const auto stream = (*stub)->Watch(&context, MakeSessionRequest<v1::WatchRequest>(session_id));
    const absl::Time start = absl::Now();
    const int64_t frame_before = last_frame;
    bool subscribed = true;
    for (v1::WatchResponse response; stream->Read(&response);) {
      // A replay repeats frames.
      if (!subscribed || response.result().frame() <= last_frame) continue;
      last_frame = response.result().frame();
      subscribed = on_result(response);
      if (!subscribed) context.TryCancel();
    }
    absl::Status status = dialer_.AnnotateWithAddress(attempt, ToStatus(stream->Finish()));
    if (!subscribed) return absl::OkStatus();
    if (dialer_.options.failover &&
        (last_frame > frame_before || absl::Now() - start > 3 * kUnaryDeadline)) {
      backoff = Backoff(dialer_.size(), dialer_.options.reconnect_timeout);
    }
    if (!SleepIfRetryable(status, backoff)) return status;
  }
}

absl::StatusOr<v1::ListSessionsResponse> Client::ListSessions() const {
  if (dialer_.size() <= 1) return CallWithRetry(dialer_, &Stub::ListSessions);
  v1::ListSessionsResponse all;
  std::map<std::string, v1::SessionInfo> by_id;
  size_t failures = 0;
  for (size_t attempt = 0; attempt < dialer_.size(); ++attempt) {
    const auto listed = CallOnce(dialer_, attempt, &Stub::ListSessions);
    if (!listed.ok() && ++failures == dialer_.size()) return listed.status();
    if (!listed.ok() || listed->partial()) all.set_partial(true);
    if (!listed.ok()) continue;
    for (const v1::SessionInfo& info : listed->sessions()) by_id[info.session_id()] = info;
  }
  for (auto& [id, info] : by_id) *all.add_sessions() = std::move(info);
  return all;
}

absl::StatusOr<v1::GetSessionResponse> Client::GetSession(const std::string& session_id) const {
  return CallWithRetry(dialer_, &Stub::GetSession,
                       MakeSessionRequest<v1::GetSessionRequest>(session_id));
}

absl::Status Client::DeleteSession(const std::string& session_id) const {
  return CallWithRetry(dialer_, &Stub::DeleteSession,
                       MakeSessionRequest<v1::DeleteSessionRequest>(session_id))
      .status();
}

absl::StatusOr<v1::ListModelsResponse> Client::ListModels() const {
  return CallWithRetry(dialer_, &Stub::ListModels);
}

}  // namespace epipole::client
