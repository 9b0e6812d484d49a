#include "server/dashboard/viewers.h"

#include <atomic>
#include <ctime>

#include "absl/cleanup/cleanup.h"

namespace epipole::server {
namespace {

constexpr size_t kMaxViewers = 8;
constexpr absl::Duration kViewerTimeout = absl::Seconds(5);
constexpr absl::Duration kLongPollTimeout = absl::Milliseconds(400);
// Limits on the preview rate, and on the fraction of a core spent rendering.
constexpr absl::Duration kMinPreviewPeriod = absl::Milliseconds(67);
constexpr double kMaxPreviewCpuFraction = 0.2;
constexpr size_t kMaxPreviews = 128;
constexpr size_t kMaxPreviewBytes = 32 << 20;
constexpr size_t kMaxNotifications = 8;

absl::Duration GetThreadCpuTime() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return absl::DurationFromTimespec(time);
}

}  // namespace

void ViewerSet::Publish(const SessionRecord& record,
                        const std::shared_ptr<const FrameSet>& frames) {
  const absl::MutexLock lock(mutex_);
  if (viewers_.empty() || (snapshot_ && snapshot_->record.state == record.state)) return;
  snapshot_ = std::make_shared<StepSnapshot>(record, frames);
  needs_render_ = true;
  metrics_.ui_shown_frames.Increment();
}

void ViewerSet::PostNotification(std::string text, bool is_problem) {
  static std::atomic<int64_t> last_issued_serial = 0;
  const absl::MutexLock lock(mutex_);
  if (viewers_.empty()) return;
  if (notifications_.size() == kMaxNotifications) notifications_.erase(notifications_.begin());
  notifications_.push_back({++last_issued_serial, std::move(text), is_problem});
}

bool ViewerSet::HasViewers() const {
  const absl::MutexLock lock(mutex_);
  return !viewers_.empty();
}

bool ViewerSet::IsRequestedByAnyViewer(bool ViewerRequest::* flag) const {
  const absl::MutexLock lock(mutex_);
  return std::ranges::any_of(viewers_,
                             [&](const auto& entry) { return entry.second.request.*flag; });
}

void ViewerSet::RemoveExpiredViewers() {
  const absl::MutexLock lock(mutex_);
  const size_t removed_count = std::erase_if(viewers_, [&](const auto& entry) {
    return closed_ || entry.second.expiry_time < options_.now();
  });
  if (removed_count == 0) return;
  metrics_.ui_viewers.Decrement(static_cast<double>(removed_count));
  if (!viewers_.empty()) return;
  snapshot_.reset();
  previews_.clear();
  notifications_.clear();
}

void ViewerSet::Close() {
  {
    const absl::MutexLock lock(mutex_);
    closed_ = true;
  }
  RemoveExpiredViewers();
}

absl::Status ViewerSet::RegisterViewer(const ViewerRequest& request) {
  if (closed_) return MakeSessionNotFoundError();
  if (!viewers_.contains(request.viewer)) {
    if (viewers_.size() == kMaxViewers) {
      return absl::ResourceExhaustedError(
          absl::StrCat("a session is shown on at most ", kMaxViewers, " pages at a time"));
    }
    metrics_.ui_viewers.Increment();
  }
  Viewer& viewer = viewers_[request.viewer];
  // Render again when a tile grows, so that a paused session also gets the higher resolution.
  needs_render_ |= request.width > viewer.request.width ||
                   request.enlarged_camera != viewer.request.enlarged_camera;
  viewer = {request, options_.now() + kViewerTimeout};
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const PreviewFrame>> ViewerSet::WaitForPreview(
    const ViewerRequest& request) {
  const absl::Time deadline = absl::Now() + kLongPollTimeout;
  const auto get_newest = [this] { return previews_.empty() ? nullptr : previews_.back(); };
  const auto has_response = [&] {
    return closed_ || (get_newest() && get_newest()->serial != request.last_serial);
  };
  const auto has_work = [this] { return snapshot_ && needs_render_ && !is_rendering_; };
  const auto can_proceed = [&] { return has_response() || has_work(); };

  const absl::MutexLock lock(mutex_);
  RETURN_IF_ERROR(RegisterViewer(request));
  mutex_.AwaitWithDeadline(absl::Condition(&has_response), std::min(next_render_time_, deadline));
  mutex_.AwaitWithDeadline(absl::Condition(&can_proceed), deadline);
  if (closed_) return MakeSessionNotFoundError();
  const absl::Time start = absl::Now();
  if (!has_work() || start < next_render_time_) return get_newest();

  const auto get_width = [viewers = viewers_](const std::string& camera) {
    int width = 0;
    for (const auto& [name, viewer] : viewers) {
      const ViewerRequest& request = viewer.request;
      width = std::max(
          {width, request.width, request.enlarged_camera == camera ? request.enlarged_width : 0});
    }
    return width;
  };
  const std::shared_ptr<const StepSnapshot> snapshot = snapshot_;
  const absl::Duration cpu_start = GetThreadCpuTime();
  std::shared_ptr<const PreviewFrame> preview;
  {
    needs_render_ = false;
    is_rendering_ = true;
    mutex_.unlock();
    const absl::Cleanup relock = [this] {
      mutex_.lock();
      is_rendering_ = false;
    };
    preview = std::make_shared<PreviewFrame>(PreviewFrame::Create(*snapshot, get_width));
  }
  next_render_time_ = start + std::max(kMinPreviewPeriod,
                                       (GetThreadCpuTime() - cpu_start) / kMaxPreviewCpuFraction);
  metrics_.ui_images.Increment(static_cast<double>(preview->images.size()));
  if (!viewers_.empty()) AddToHistory(preview);
  return preview;
}

// Evicts the oldest preview. While a viewer pins that one, subsamples the later ones instead.
void ViewerSet::AddToHistory(std::shared_ptr<const PreviewFrame> preview) {
  previews_.push_back(std::move(preview));
  size_t bytes = 0;
  for (const auto& kept : previews_) bytes += kept->GetByteSize();
  while (previews_.size() > kMaxPreviews || bytes > kMaxPreviewBytes) {
    std::optional<size_t> evicted_index;
    int64_t min_gap = INT64_MAX;
    for (size_t i = 0; i + 1 < previews_.size(); ++i) {
      const int64_t gap = i == 0 ? -1 : previews_[i + 1]->frame - previews_[i - 1]->frame;
      const auto pins_preview = [&](const auto& entry) {
        return entry.second.request.frozen_serial == previews_[i]->serial;
      };
      if (gap >= min_gap || std::ranges::any_of(viewers_, pins_preview)) continue;
      min_gap = gap;
      evicted_index = i;
    }
    if (!evicted_index) return;
    bytes -= previews_[*evicted_index]->GetByteSize();
    previews_.erase(previews_.begin() + static_cast<ptrdiff_t>(*evicted_index));
  }
}

std::vector<Notification> ViewerSet::notifications() const {
  const absl::MutexLock lock(mutex_);
  return notifications_;
}

std::vector<std::shared_ptr<const PreviewFrame>> ViewerSet::GetPreviewsSince(int64_t serial) const {
  const absl::MutexLock lock(mutex_);
  return {std::ranges::find(previews_, serial, &PreviewFrame::serial), previews_.end()};
}

}  // namespace epipole::server
