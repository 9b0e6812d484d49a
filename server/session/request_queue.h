#pragma once

#include <deque>
#include <memory>
#include <set>

#include "absl/time/time.h"
#include "core/tracking/step_input.h"
#include "epipole/v1/service.pb.h"
#include "server/scheduling/memory_budget.h"
#include "server/session/video_pictures.h"

namespace epipole::server {

struct QueuedRequest {
  // A frame set with video starts with the first two phases, in which it cannot be skipped.
  enum class Phase { kWaitingForVideo, kDecodingVideo, kWaiting, kDecoding, kReady, kCompleted };

  Phase phase = Phase::kWaiting;
  int64_t frame_number = 0;
  size_t bytes = 0;
  bool skippable = false;  // Only in phase kWaiting.
  bool has_changes = false;
  bool has_rig = false;
  bool has_video = false;
  bool has_only_video = false;
  bool edited = false;  // Edited on the dashboard, so a replay cannot reproduce it.
  absl::Time received_time;
  absl::Time queued_time;  // By Options::now.
  absl::Time ready_time;
  std::shared_ptr<const v1::FrameSet> encoded;
  VideoPictures pictures;
  std::vector<std::string> warnings;       // Calibration warnings for a new rig.
  std::shared_ptr<const FrameSet> frames;  // Null for a snapshot request.
  MemoryBudget::Reservation received_reservation;
  MemoryBudget::Reservation decoded_reservation;
  v1::TrackResponse response;
};

// A session's pending requests, oldest first. References stay valid across Push and Pop of others.
class RequestQueue {
 public:
  // The most frame sets that may be ahead of one whose video starts to decode, not counting one
  // that it will supersede.
  static constexpr int kMaxDecodedVideoSets = 2;

  // Returns the number of older frame sets that `request` supersedes; they complete as skipped.
  int Push(v1::TrackRequest request, bool live, absl::Time now, MemoryBudget& memory);
  // As Push, for the request in phase kDecodingVideo. If `is_dropped`, it is skipped instead.
  int FinishVideo(QueuedRequest& request, VideoPictures pictures, bool is_dropped);

  // Returns the oldest request if it is in `phase`, else null.
  QueuedRequest* GetFrontInPhase(QueuedRequest::Phase phase);
  QueuedRequest& front() { return requests_.front(); }
  void Pop() { requests_.pop_front(); }
  void Clear() { requests_.clear(); }

  QueuedRequest* FindNextVideoToDecode();
  QueuedRequest* FindNextToDecode();
  // Returns the cameras of `late`, a request in phase kDecodingVideo, that can drop their packets
  // without affecting a frame set that must be tracked. With `needs_key_frame`, only those whose
  // next key frame is already queued.
  std::set<std::string> FindDroppableCameras(const QueuedRequest& late, bool needs_key_frame) const;
  bool HasFramesBehindFront() const;
  // Video that awaits decoding holds memory, so it counts as in flight if `is_memory_exhausted`.
  bool HasCapacity(int max_in_flight, bool is_memory_exhausted) const;
  bool empty() const { return requests_.empty(); }
  size_t size() const { return requests_.size(); }

 private:
  int SkipOlderThan(const QueuedRequest& newer);

  std::deque<QueuedRequest> requests_;
};

}  // namespace epipole::server
