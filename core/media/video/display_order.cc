#include "core/media/video/display_order.h"

#include <algorithm>

namespace epipole {
namespace {

// The size of the decoded picture buffer in both standards.
constexpr int kMaxDelayedPictures = 16;
// Leaves values for the pictures that are displayed before a sequence's first.
constexpr int64_t kSequencePtsGap = 256;

}  // namespace

void DisplayOrder::RaiseReorderDepth(int depth) {
  reorder_depth_ = std::clamp(depth, reorder_depth_, kMaxDelayedPictures);
}

int64_t DisplayOrder::AssignPts(const AccessUnit& unit, bool infers_depth) {
  int64_t pts = offset_ + unit.order_count;
  const int later_count = static_cast<int>(
      std::ranges::count_if(recent_pts_, [&](int64_t recent) { return recent > pts; }));
  // The count also restarts without an IDR picture: by a memory management operation, in joined
  // streams, and where the IDR picture was lost.
  if (recent_pts_.empty() || unit.is_idr || pts < min_pts_ || later_count == kMaxDelayedPictures ||
      (unit.is_key && later_count > 0) || std::ranges::contains(recent_pts_, pts)) {
    recent_pts_.clear();
    min_pts_ = max_pts_ + 1;
    pts = max_pts_ + kSequencePtsGap;
    offset_ = pts - unit.order_count;
  } else if (infers_depth) {
    // This is libavcodec's rule.
    const bool implies_reordering = unit.type == AV_PICTURE_TYPE_B || pts - max_pts_ > 2;
    RaiseReorderDepth(std::max(later_count, implies_reordering ? 1 : 0));
  }
  max_pts_ = std::max(max_pts_, pts);
  recent_pts_.push_back(pts);
  if (recent_pts_.size() > kMaxDelayedPictures) recent_pts_.pop_front();
  return pts;
}

}  // namespace epipole
