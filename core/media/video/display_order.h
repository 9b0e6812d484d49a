#pragma once

#include <cstdint>
#include <deque>

#include "core/media/video/access_unit.h"

namespace epipole {

// Numbers a camera's pictures in display order, across IDR pictures and reconnections, and tracks
// the number of pictures by which decoding and display order may differ. Timestamps cannot do this:
// bare streams and AVI have none in display order, and others repeat or restart.
class DisplayOrder {
 public:
  // Call for each picture, in decoding order. The result is unique. With `infers_depth`, the
  // order raises the reorder depth, which an H.264 stream need not state.
  int64_t AssignPts(const AccessUnit& unit, bool infers_depth);
  // The next picture is displayed after all earlier ones.
  void StartSequence() { recent_pts_.clear(); }

  int reorder_depth() const { return reorder_depth_; }
  void RaiseReorderDepth(int depth);

 private:
  std::deque<int64_t> recent_pts_;  // Of this sequence, in decoding order.
  int64_t offset_ = 0;              // From the picture order count to the pts.
  int64_t min_pts_ = 0;             // Of this sequence.
  int64_t max_pts_ = 0;
  int reorder_depth_ = 0;
};

}  // namespace epipole
