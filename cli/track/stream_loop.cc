#include "cli/track/stream_loop.h"

#include <deque>

#include "cli/common/console.h"
#include "core/base/status.h"
#include "proto/changes.h"

namespace epipole::cli {

absl::Status StreamFrameSets(
    client::Session& session,
    const std::function<absl::StatusOr<std::optional<OutgoingRequest>>()>& next_request,
    const std::function<absl::Status(const CompletedRequest&)>& on_response, size_t max_in_flight) {
  std::deque<CompletedRequest> pending;
  const auto receive = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(auto response, session.Receive());
    if (!response) return absl::UnavailableError("the server ended the session early");
    CompletedRequest completed = std::move(pending.front());
    pending.pop_front();
    completed.response = *std::move(response);
    return on_response(completed);
  };

  absl::Status stop_status;
  while (stop_status.ok()) {
    if (IsInterrupted()) {
      stop_status = absl::CancelledError("interrupted; the results so far are kept");
      break;
    }
    auto outgoing = next_request();
    stop_status = outgoing.status();
    if (!outgoing.ok() || !*outgoing) break;
    auto& [frames, images, is_ready, awaits_response] = **outgoing;
    if (is_ready) {
      pending.push_back({.images = std::move(images), .had_changes = HasChanges(frames)});
      stop_status = session.Send(std::move(frames));
    }
    while (!pending.empty() &&
           (awaits_response || pending.size() >= max_in_flight || session.HasAnswer())) {
      RETURN_IF_ERROR(receive());
    }
  }
  session.Close();
  while (!pending.empty()) RETURN_IF_ERROR(receive());
  session.Receive().IgnoreError();  // Waits until the server has finished the session.
  return stop_status;
}

}  // namespace epipole::cli
