#include "clients/cpp/replay_log.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/changes.h"

namespace epipole::client {
namespace {

constexpr size_t kMaxLivePendingRequests = 4096;

std::optional<int64_t> GetFrameNumber(const v1::TrackResponse& response) {
  if (response.has_result()) return response.result().frame();
  if (response.has_rejected()) return response.rejected().frame();
  if (response.has_skipped()) return response.skipped().frame();
  return std::nullopt;
}

bool UsesVideo(const v1::FrameSet& frames) {
  return std::ranges::any_of(frames.frames(), &v1::Frame::has_video) &&
         !std::ranges::contains(frames.frames(), v1::Frame::IMAGE_NOT_SET, &v1::Frame::image_case);
}

// A server that predates Frame.video ignores the field, and so finds no image.
void ExplainUnsupportedVideo(v1::Rejection& rejection) {
  if (!rejection.message().ends_with("the frame has no image")) return;
  rejection.set_message(
      "the server is too old to accept H.264 or H.265 packets; upgrade it, or send images");
}

}  // namespace

void ReplayLog::AddRequest(v1::TrackRequest request) {
  regions_.RecordRequest(request);
  Entry& entry = pending_.emplace_back();
  if (request.has_frames()) {
    entry.frame = request.frames().number();
    entry.droppable = options_.live && !HasChanges(request.frames());
  }
  entry.index = request_count_++;
  entry.uses_video = UsesVideo(request.frames());
  packets_.AddRequest(entry.index, request.frames());
  entry.bytes = request.ByteSizeLong();
  entry.request = std::make_shared<v1::TrackRequest>(std::move(request));
  SkipSuperseded();
  EnforceByteLimit();
}

void ReplayLog::DropRequest(Entry& entry) {
  if (entry.request) packets_.RetainPackets(entry.index, entry.request->frames());
  entry.request.reset();
}

void ReplayLog::SkipSuperseded() {
  bool has_newer = false;
  for (auto entry = pending_.rbegin(); entry != pending_.rend() && !entry->sent; ++entry) {
    if (has_newer && entry->droppable) DropRequest(*entry);
    has_newer |= entry->frame.has_value();
  }
  for (; !pending_.empty() && pending_.front().IsSkipped(); pending_.pop_front()) {
    responses_.emplace_back().mutable_skipped()->set_frame(*pending_.front().frame);
    regions_.RecordResponse(responses_.back());
  }
}

size_t ReplayLog::CountBytes() const {
  size_t total = 0;
  for (const auto* entries : {&tracked_, &to_replay_, &pending_}) {
    for (const Entry& entry : *entries) total += entry.request ? entry.bytes : 0;
  }
  return total;
}

bool ReplayLog::HasCapacity(size_t window) const {
  if (!options_.live) return pending_.size() < window;
  // A live sender blocks only on undroppable frame sets, or when the server has stopped responding.
  size_t retained_bytes = 0;
  for (const Entry& entry : pending_) retained_bytes += entry.droppable ? 0 : entry.bytes;
  return retained_bytes < options_.max_live_bytes && pending_.size() < kMaxLivePendingRequests;
}

void ReplayLog::EnforceByteLimit() {
  size_t total = options_.live ? CountBytes() : 0;
  for (auto* entries : {&tracked_, &to_replay_, &pending_}) {
    for (Entry& entry : *entries) {
      if (total <= options_.max_live_bytes) break;
      if (!entry.request || !entry.droppable || (entries == &pending_ && !entry.sent)) continue;
      DropRequest(entry);
      total -= entry.bytes;
    }
  }
  std::erase_if(to_replay_, std::mem_fn(&Entry::IsSkipped));
}

bool ReplayLog::HasNext(size_t window) const {
  const auto in_flight = std::ranges::count_if(to_replay_, &Entry::sent) +
                         std::ranges::count_if(pending_, &Entry::sent);
  // A live server would skip a replayed frame set if a later one were queued.
  if (options_.live && !to_replay_.empty()) window = 1;
  return static_cast<size_t>(in_flight) < window && !AllSent();
}

bool ReplayLog::AllSent() const {
  return std::ranges::none_of(to_replay_, &Entry::IsWaiting) &&
         std::ranges::none_of(pending_, &Entry::IsWaiting);
}

std::shared_ptr<const v1::TrackRequest> ReplayLog::TakeNextRequest() {
  auto entry = std::ranges::find_if(to_replay_, &Entry::IsWaiting);
  Entry& next =
      entry != to_replay_.end() ? *entry : *std::ranges::find_if(pending_, &Entry::IsWaiting);
  next.sent = true;
  return packets_.PrependUnsentPackets(
      next.index, options_.keeps_requests ? next.request : std::move(next.request));
}

absl::Status ReplayLog::RecordResponse(v1::TrackResponse response) {
  const bool replayed = !to_replay_.empty();
  std::deque<Entry>& entries = replayed ? to_replay_ : pending_;
  if (entries.empty() || !entries.front().sent ||
      entries.front().frame != GetFrameNumber(response)) {
    return absl::InternalError("the response does not match the oldest request in flight");
  }
  if (response.has_rejected() && entries.front().uses_video) {
    ExplainUnsupportedVideo(*response.mutable_rejected());
  }
  if (replayed && !response.has_result()) {
    return absl::InternalError(
        absl::StrCat("rejected frame ", *GetFrameNumber(response),
                     ", which another server had tracked: ", response.rejected().message()));
  }
  // Only a result changes the session's state, but every response advances its decoders.
  if (response.has_result() && entries.front().request) {
    tracked_.push_back(std::move(entries.front()));
  } else {
    DropRequest(entries.front());
  }
  entries.pop_front();
  if (replayed) return absl::OkStatus();

  if (response.has_result() && warning_) {
    if (!std::ranges::contains(response.result().warnings(), *warning_)) {
      response.mutable_result()->add_warnings(*warning_);
    }
    warning_.reset();
  }
  regions_.RecordResponse(response);
  responses_.push_back(std::move(response));
  SkipSuperseded();
  return absl::OkStatus();
}

void ReplayLog::Checkpoint() {
  for (Entry& entry : tracked_) {
    const std::shared_ptr<const v1::TrackRequest> request = entry.request;
    DropRequest(entry);
    if (request && request->frames().has_rig()) {
      packets_.RemoveOtherCameras(entry.index, request->frames().rig());
    }
  }
  tracked_.clear();
  packets_.TrimToKeyFrames();
}

void ReplayLog::Rewind() {
  packets_.Rewind();
  to_replay_.insert(to_replay_.begin(), tracked_.begin(), tracked_.end());
  tracked_.clear();
  for (auto* entries : {&to_replay_, &pending_}) {
    for (Entry& entry : *entries) entry.sent = false;
  }
  std::erase_if(to_replay_, std::mem_fn(&Entry::IsSkipped));
  SkipSuperseded();
}

}  // namespace epipole::client
