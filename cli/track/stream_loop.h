#pragma once

#include <functional>
#include <opencv2/core/mat.hpp>
#include <optional>
#include <vector>

#include "clients/cpp/session.h"

namespace epipole::cli {

// A frame set to send, and the images that the handler of its response needs.
struct OutgoingRequest {
  v1::FrameSet frames;
  std::vector<cv::Mat> images;
  bool is_ready = true;          // False if there is nothing to send yet.
  bool awaits_response = false;  // The next request depends on its response.
};

struct CompletedRequest {
  v1::TrackResponse response;
  std::vector<cv::Mat> images;
  bool had_changes;
};

// Sends frame sets until `next_request` returns nullopt or an error, or the user interrupts. Always
// receives the response to every frame set that was sent. Does not call `next_request` while
// `max_in_flight` requests are pending.
absl::Status StreamFrameSets(
    client::Session& session,
    const std::function<absl::StatusOr<std::optional<OutgoingRequest>>()>& next_request,
    const std::function<absl::Status(const CompletedRequest&)>& on_response,
    size_t max_in_flight = SIZE_MAX);

}  // namespace epipole::cli
