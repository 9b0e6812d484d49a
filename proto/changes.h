#pragma once

#include "epipole/v1/frames.pb.h"

namespace epipole {

// Whether `frames` changes the targets or the rig. Neither a client nor a server skips such a frame
// set.
inline bool HasChanges(const v1::FrameSet& frames) {
  return frames.has_rig() || frames.remove_size() + frames.add_size() + frames.correct_size() > 0;
}

}  // namespace epipole
