#include "core/media/video/picture_queue.h"

#include <ranges>

namespace epipole {
namespace {

constexpr size_t kMaxStreamReorderDepth = 16;

}  // namespace

void PictureQueue::Insert(Entry entry, std::optional<int64_t> kept_pts) {
  const auto later_count = std::ranges::count_if(
      recent_orders_, [&](const DisplayOrder& order) { return order > entry.order; });
  reorder_depth_ = std::max(reorder_depth_, static_cast<int>(later_count));
  recent_orders_.push_back(entry.order);
  if (recent_orders_.size() > kMaxStreamReorderDepth) recent_orders_.pop_front();

  if (entries_.size() == kMaxSize)
    entries_.erase(entries_.begin() + (entries_.front().pts == kept_pts ? 1 : 0));
  const auto position = std::ranges::upper_bound(entries_, entry.order, {}, &Entry::order);
  entries_.insert(position, std::move(entry));
}

const PictureQueue::Entry* PictureQueue::SeekToPts(int64_t pts) {
  // Timestamps restart when a camera reconnects, so the last match is the current one.
  const auto match = std::ranges::find_last(entries_, pts, &Entry::pts);
  if (match.empty()) {
    std::erase_if(entries_, [&](const Entry& entry) { return entry.pts < pts; });
    return nullptr;
  }
  entries_.erase(entries_.begin(), match.begin());
  return &entries_.front();
}

void PictureQueue::DiscardReleased(bool has_ended) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.order <= taken_order_; });
  const ptrdiff_t released_count = std::ssize(entries_) - (has_ended ? 0 : reorder_depth_);
  if (released_count > 1) entries_.erase(entries_.begin(), entries_.begin() + released_count - 1);
}

std::optional<PictureQueue::Entry> PictureQueue::TakeReleased(bool has_ended) {
  DiscardReleased(has_ended);
  if (std::ssize(entries_) <= (has_ended ? 0 : reorder_depth_)) return std::nullopt;
  Entry entry = std::move(entries_.front());
  entries_.erase(entries_.begin());
  taken_order_ = entry.order;
  return entry;
}

void PictureQueue::SkipUnreleased() {
  if (!entries_.empty()) taken_order_ = entries_.back().order;
}

size_t PictureQueue::GetByteSize() const {
  return std::ranges::fold_left(entries_ | std::views::transform(&Entry::bytes), size_t{0},
                                std::plus());
}

}  // namespace epipole
