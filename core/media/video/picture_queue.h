#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

struct AVFrame;

namespace epipole {

// The decoded pictures of a stream that may still be requested, in display order.
class PictureQueue {
 public:
  // The most pictures that a stream may reorder, and a few more for a client that sends ahead.
  static constexpr size_t kMaxSize = 24;

  // An index that increases wherever the picture order count restarts, and that count.
  using DisplayOrder = std::pair<int64_t, int>;

  struct Entry {
    DisplayOrder order;
    int64_t pts = 0;
    std::shared_ptr<AVFrame> frame;
    size_t bytes = 0;
  };

  // A full queue drops its first picture that does not have `kept_pts`.
  void Insert(Entry entry, std::optional<int64_t> kept_pts);
  // Drops the picture that is least likely to be requested: the last one if a client sends ahead,
  // or else the first.
  void DropOne(bool is_sent_ahead) {
    entries_.erase(is_sent_ahead ? entries_.end() - 1 : entries_.begin());
  }
  void Clear() { entries_.clear(); }

  // Discards the pictures before the one with `pts`, and returns it or null. It stays in the queue.
  const Entry* SeekToPts(int64_t pts);

  // For a client that names no picture. A picture is released once `reorder_depth` pictures that
  // are displayed after it have been decoded, or with `has_ended`. Discards all released pictures
  // but the latest.
  void DiscardReleased(bool has_ended);
  // Removes the latest released picture, if it is displayed after the one that was last taken.
  std::optional<Entry> TakeReleased(bool has_ended);
  // Pictures from before a gap would be released too late.
  void SkipUnreleased();
  void SetStatedReorderDepth(int depth) { reorder_depth_ = depth; }

  // The depth that the stream states, or that its pictures have shown if that is greater.
  int reorder_depth() const { return reorder_depth_; }
  bool empty() const { return entries_.empty(); }
  size_t GetByteSize() const;

 private:
  std::vector<Entry> entries_;
  std::deque<DisplayOrder> recent_orders_;  // In decoding order.
  int reorder_depth_ = 0;
  DisplayOrder taken_order_ = {-1, 0};
};

}  // namespace epipole
