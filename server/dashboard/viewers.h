#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "server/dashboard/preview_frame.h"
#include "server/monitoring/metrics.h"
#include "server/options.h"

namespace epipole::server {

// One browser tab's request. It expires after a few seconds, so the tab polls.
struct ViewerRequest {
  std::string viewer;
  int64_t last_serial = 0;      // The preview that the viewer already has.
  int64_t frozen_serial = 0;    // The preview being drawn on, which is never evicted.
  int width = 640;              // Tile width, in pixels.
  std::string enlarged_camera;  // The camera rendered at `enlarged_width`.
  int enlarged_width = 0;
  bool pause = false;
  bool full_images = false;
};

struct Notification {
  int64_t serial;  // Increases monotonically.
  std::string text;
  bool is_problem;
};

// The browser tabs that view one session. The session publishes its latest snapshot, only while
// there is a viewer; the viewers' HTTP threads render the previews. Thread-safe.
class ViewerSet {
 public:
  ViewerSet(const Options& options, Metrics& metrics) : options_(options), metrics_(metrics) {}

  // Called by the session. None of these blocks on a viewer.
  void Publish(const SessionRecord& record, const std::shared_ptr<const FrameSet>& frames);
  void PostNotification(std::string text, bool is_problem);
  bool HasViewers() const;
  bool IsRequestedByAnyViewer(bool ViewerRequest::* flag) const;
  // Also frees the previews and notifications when the last viewer expires.
  void RemoveExpiredViewers();
  void Close();

  // Long-polls for a preview other than `last_serial`. Returns null until the first one exists.
  absl::StatusOr<std::shared_ptr<const PreviewFrame>> WaitForPreview(const ViewerRequest& request);
  std::vector<Notification> notifications() const;
  // Returns the preview with `serial` and all later ones, or nothing if it was evicted.
  std::vector<std::shared_ptr<const PreviewFrame>> GetPreviewsSince(int64_t serial) const;

 private:
  struct Viewer {
    ViewerRequest request;
    absl::Time expiry_time;
  };

  absl::Status RegisterViewer(const ViewerRequest& request) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AddToHistory(std::shared_ptr<const PreviewFrame> preview)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Options& options_;
  Metrics& metrics_;
  mutable absl::Mutex mutex_;
  std::map<std::string, Viewer> viewers_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const StepSnapshot> snapshot_ ABSL_GUARDED_BY(mutex_);
  // Oldest first.
  std::deque<std::shared_ptr<const PreviewFrame>> previews_ ABSL_GUARDED_BY(mutex_);
  std::vector<Notification> notifications_ ABSL_GUARDED_BY(mutex_);
  absl::Time next_render_time_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  bool needs_render_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_rendering_ ABSL_GUARDED_BY(mutex_) = false;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace epipole::server
