// How the output of a stream's video decoders enters a step and its result.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/types/frame_set.h"

namespace epipole::server {

struct VideoPicture {
  Image image;        // Empty if there is none.
  std::string error;  // Why there is none, unless that is the client's choice.
  // The outage began among the packets that a resumed stream replays, so it has been reported.
  bool is_error_replayed = false;
};

using VideoPictures = std::map<std::string, VideoPicture>;  // By camera id.

// Gives the video frames of `frames` their images. Fails if a camera without one has a box, or if
// there are too many pixels.
absl::Status AttachPictures(const VideoPictures& pictures, FrameSet& frames);

// Gives one warning for each outage of a camera's video.
class OutageReporter {
 public:
  // Call for each frame set that is tracked, with the rig after its step.
  std::vector<std::string> CollectWarnings(const VideoPictures& pictures, const Rig& rig,
                                           bool is_resumed);

 private:
  std::set<std::string> reported_cameras_;
};

}  // namespace epipole::server
