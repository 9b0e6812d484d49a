#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "epipole/v1/service.pb.h"

namespace epipole::client {

// The video packets of the requests that a ReplayLog no longer holds: those that a checkpoint
// covers, and those that were skipped or rejected. Later pictures depend on them, so a camera's
// next Video carries the ones that the current stream has not sent. Requests are identified by an
// increasing `index`, and each stream sends them in that order.
class PacketLog {
 public:
  // Shared equally by the cameras, so that a request fits a server's default limit of 256 MiB.
  static constexpr size_t kDefaultMaxBytes = 192 << 20;

  // Unless `keeps_sent_packets`, there is only one stream.
  explicit PacketLog(bool keeps_sent_packets, size_t max_bytes = kDefaultMaxBytes)
      : keeps_sent_packets_(keeps_sent_packets), max_bytes_(max_bytes) {}

  void AddRequest(int64_t index, const v1::FrameSet& frames);
  // Copies the packets of a request that will not be sent, or not again.
  void RetainPackets(int64_t index, const v1::FrameSet& frames);
  // Returns what to send for `request`, which is `request` itself if the server lacks no packet.
  std::shared_ptr<const v1::TrackRequest> PrependUnsentPackets(
      int64_t index, std::shared_ptr<const v1::TrackRequest> request);

  // Forgets the packets, up to request `index`, of the cameras that are not in `rig`.
  void RemoveOtherCameras(int64_t index, const v1::Rig& rig);
  // Discards the packets before the key frame from which a new stream would start decoding.
  void TrimToKeyFrames();
  // A new stream starts, whose decoders have no packets.
  void Rewind();

  size_t CountBytes() const;

 private:
  // One camera's part of request `index`, or of consecutive retained requests that end with it.
  struct Segment {
    int64_t index;
    std::optional<v1::Video> retained;  // Empty while the ReplayLog holds the request.
    bool sent = false;
  };
  using Segments = std::deque<Segment>;

  size_t GetMaxCameraBytes() const;
  void Compact(Segments& segments) const;

  bool keeps_sent_packets_;
  size_t max_bytes_;
  std::map<std::string, Segments> cameras_;
};

}  // namespace epipole::client
