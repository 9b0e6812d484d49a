#include "server/session/request_queue.h"

#include <algorithm>
#include <ranges>

#include "absl/time/clock.h"
#include "proto/changes.h"
#include "server/conversion/frames.h"

namespace epipole::server {
namespace {

using enum QueuedRequest::Phase;

// Skipped frame sets hold no pixels, so many responses may be queued.
constexpr size_t kMaxQueuedResponses = 256;

bool IsSkippable(const QueuedRequest& request) {
  return request.skippable && request.phase == kWaiting;
}

bool HasPendingVideo(const QueuedRequest& request) { return request.phase < kWaiting; }

void CompleteAsSkipped(QueuedRequest& request) {
  request.phase = kCompleted;
  request.encoded.reset();
  request.pictures.clear();
  request.received_reservation.reset();
  request.response.mutable_skipped()->set_frame(request.frame_number);
}

}  // namespace

int RequestQueue::Push(v1::TrackRequest request, bool live, absl::Time now, MemoryBudget& memory) {
  if (!request.has_frames()) {
    requests_.push_back({.phase = kReady, .received_time = absl::Now()});
    return 0;
  }
  const bool has_changes = HasChanges(request.frames());
  const bool has_video = !conversion::FindVideoFrames(request.frames()).empty();
  const bool has_only_video =
      has_video && std::ranges::all_of(request.frames().frames(), &v1::Frame::has_video);
  requests_.push_back({.phase = has_video ? kWaitingForVideo : kWaiting,
                       .frame_number = request.frames().number(),
                       .bytes = request.ByteSizeLong(),
                       .skippable = live && !has_changes,
                       .has_changes = has_changes,
                       .has_rig = request.frames().has_rig(),
                       .has_video = has_video,
                       .has_only_video = has_only_video,
                       .received_time = absl::Now(),
                       .queued_time = now,
                       .encoded = std::shared_ptr<v1::FrameSet>(request.release_frames())});
  const int skipped_count = has_video ? 0 : SkipOlderThan(requests_.back());
  requests_.back().received_reservation = memory.ReserveWithoutWaiting(requests_.back().bytes);
  return skipped_count;
}

int RequestQueue::FinishVideo(QueuedRequest& request, VideoPictures pictures, bool is_dropped) {
  if (is_dropped) {
    CompleteAsSkipped(request);
    return 1;
  }
  request.phase = kWaiting;
  request.pictures = std::move(pictures);
  return SkipOlderThan(request);
}

int RequestQueue::SkipOlderThan(const QueuedRequest& newer) {
  int skipped_count = 0;
  for (QueuedRequest& request : requests_) {
    if (&request == &newer) break;
    if (!IsSkippable(request)) continue;
    CompleteAsSkipped(request);
    ++skipped_count;
  }
  return skipped_count;
}

QueuedRequest* RequestQueue::GetFrontInPhase(QueuedRequest::Phase phase) {
  return !requests_.empty() && requests_.front().phase == phase ? &requests_.front() : nullptr;
}

// The rig determines which cameras have decoders, so video waits for the outcome of a new one.
QueuedRequest* RequestQueue::FindNextVideoToDecode() {
  int ahead_count = 0;
  for (QueuedRequest& request : requests_) {
    if (request.phase == kDecodingVideo) return nullptr;
    if (request.phase == kWaitingForVideo)
      return ahead_count <= kMaxDecodedVideoSets ? &request : nullptr;
    if (request.has_rig && request.phase != kCompleted) return nullptr;
    ahead_count += request.phase == kCompleted || IsSkippable(request) ? 0 : 1;
  }
  return nullptr;
}

// Decoding runs one frame set ahead of inference, which overlaps them with little memory. A live
// frame set with only video has nothing left to decode, so it stays skippable until its turn.
QueuedRequest* RequestQueue::FindNextToDecode() {
  int ahead_count = 0;
  for (QueuedRequest& request : requests_) {
    if (HasPendingVideo(request)) return nullptr;
    if (request.phase == kWaiting)
      return ahead_count < (request.skippable && request.has_only_video ? 1 : 2) ? &request
                                                                                 : nullptr;
    ahead_count += request.phase == kCompleted ? 0 : 1;
  }
  return nullptr;
}

std::set<std::string> RequestQueue::FindDroppableCameras(const QueuedRequest& late,
                                                         bool needs_key_frame) const {
  if (!late.skippable) return {};
  std::set<std::string> cameras_with_key_frame;
  bool has_later_video = false;
  for (const QueuedRequest& later : requests_) {
    if (later.phase != kWaitingForVideo) continue;
    needs_key_frame |= !later.skippable;
    if (!later.skippable) break;
    has_later_video = true;
    for (const v1::Frame* frame : conversion::FindVideoFrames(*later.encoded)) {
      if (std::ranges::any_of(frame->video().packets(), &v1::VideoPacket::key_frame))
        cameras_with_key_frame.insert(frame->camera());
    }
  }
  std::set<std::string> cameras;
  for (const v1::Frame* frame : conversion::FindVideoFrames(*late.encoded)) {
    if (needs_key_frame ? cameras_with_key_frame.contains(frame->camera()) : has_later_video)
      cameras.insert(frame->camera());
  }
  return cameras;
}

bool RequestQueue::HasFramesBehindFront() const {
  return std::any_of(requests_.begin() + 1, requests_.end(),
                     [](const QueuedRequest& request) { return request.encoded != nullptr; });
}

bool RequestQueue::HasCapacity(int max_in_flight, bool is_memory_exhausted) const {
  // The next request supersedes a skippable one, so those are not counted.
  const auto in_flight_count = std::ranges::count_if(requests_, [&](const QueuedRequest& request) {
    if (HasPendingVideo(request)) return !request.skippable || is_memory_exhausted;
    return request.phase != kCompleted && !IsSkippable(request);
  });
  return in_flight_count < max_in_flight && requests_.size() < kMaxQueuedResponses;
}

}  // namespace epipole::server
