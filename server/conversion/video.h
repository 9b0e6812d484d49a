#pragma once

#include "core/base/status.h"
#include "epipole/v1/frames.pb.h"

namespace epipole::conversion {

// Above the 2048 packets that a client replays, plus those of the frame sets that it has skipped.
inline constexpr int kMaxVideoPackets = 8192;

// Checks the codec and the number of packets. The packets are decoded only if they pass.
absl::Status ValidateVideoPackets(const v1::Video& video);
absl::Status ValidateVideoGeometry(const v1::VideoGeometry& geometry);

}  // namespace epipole::conversion
