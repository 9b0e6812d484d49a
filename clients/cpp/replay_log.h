#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "clients/cpp/packet_log.h"
#include "clients/cpp/regions.h"
#include "epipole/v1/service.pb.h"

namespace epipole::client {

// A session's requests since its last checkpoint. Across any number of streams, it delivers each
// response to the caller once and in order, and replays the requests that a new server needs.
class ReplayLog {
 public:
  struct Options {
    bool live = false;
    bool keeps_requests = true;
    // Above this size, a live session drops its oldest frame sets, except those with target or rig
    // changes. A lossless session is bounded by its window and the server's checkpoints.
    size_t max_live_bytes = 256 << 20;
    // For the video packets of requests that are no longer held, of all cameras together.
    size_t max_packet_bytes = PacketLog::kDefaultMaxBytes;
  };
  explicit ReplayLog(Options options)
      : options_(options),
        packets_(options.keeps_requests, options.max_packet_bytes),
        regions_(options.live) {}

  // Called by the session's user. In a live session, a frame set supersedes earlier unsent ones.
  bool HasCapacity(size_t window) const;
  void AddRequest(v1::TrackRequest request);
  std::deque<v1::TrackResponse>& responses() { return responses_; }
  const std::deque<v1::TrackResponse>& responses() const { return responses_; }
  size_t pending_count() const { return pending_.size(); }
  RegionPlanner& regions() { return regions_; }

  // Called by the stream worker.
  bool HasNext(size_t window) const;
  std::shared_ptr<const v1::TrackRequest> TakeNextRequest();
  // Fails if `response` does not match the oldest request in flight.
  absl::Status RecordResponse(v1::TrackResponse response);
  // Records that the server has sent a snapshot that covers all responses so far.
  void Checkpoint();
  // A new stream starts from the last checkpoint.
  void Rewind();
  // Attaches `warning` to the next result that the caller receives.
  void SetWarning(std::string warning) { warning_ = std::move(warning); }

  bool AllSent() const;
  size_t replay_count() const { return to_replay_.size(); }
  size_t CountBytes() const;
  const PacketLog& packets() const { return packets_; }

 private:
  struct Entry {
    std::shared_ptr<const v1::TrackRequest> request;  // Null once dropped.
    std::optional<int64_t> frame;                     // Empty for a snapshot request.
    int64_t index = 0;
    size_t bytes = 0;
    bool uses_video = false;  // It has a Video, and no frame without an image.
    bool droppable = false;
    bool sent = false;

    bool IsWaiting() const { return request && !sent; }
    bool IsSkipped() const { return !request && !sent; }
  };

  // Frees the request, except for the video packets that later requests depend on.
  void DropRequest(Entry& entry);
  void SkipSuperseded();
  void EnforceByteLimit();

  const Options options_;
  // In request order:
  std::deque<Entry> tracked_;    // Delivered to the caller, and applied by the current server.
  std::deque<Entry> to_replay_;  // Delivered to the caller, but not applied by the current server.
  std::deque<Entry> pending_;    // Not delivered yet.
  int64_t request_count_ = 0;
  PacketLog packets_;
  std::deque<v1::TrackResponse> responses_;
  std::optional<std::string> warning_;
  RegionPlanner regions_;
};

}  // namespace epipole::client
