// The real server with a tiny scene and fake models, so that a step takes microseconds.
#pragma once

#include <array>

#include "epipole/v1/state.pb.h"
#include "script.pb.h"

namespace epipole::fuzz {

enum class SessionKind { kObjects, kDetector, kBev };

// A request stream that changes its rig and targets; and the session state after three frames.
Script MakeSeedScript(SessionKind kind);
v1::SessionState MakeSeedState(SessionKind kind);
// A stream in objects mode, with one H.264 and one H.265 camera.
Script MakeVideoSeedScript(bool is_annex_b);

template <typename Message>
std::array<Message, 3> MakeSeeds(Message (*make)(SessionKind)) {
  return {make(SessionKind::kObjects), make(SessionKind::kDetector), make(SessionKind::kBev)};
}

// Sends `requests` on one stream of a replica, without gRPC, and returns the responses. Aborts if a
// response is missing, is an internal error or is not finite, or if a snapshot from the server is
// invalid.
std::vector<v1::TrackResponse> RunRequests(std::vector<v1::TrackRequest> requests);
// As RunRequests, for a resume from `snapshot` and the next three frames.
std::vector<v1::TrackResponse> ResumeAndTrack(std::string_view snapshot);

}  // namespace epipole::fuzz
