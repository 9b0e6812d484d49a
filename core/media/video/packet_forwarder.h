#pragma once

#include <map>
#include <optional>
#include <vector>

#include "core/base/status.h"
#include "core/media/video/access_unit.h"
#include "core/media/video/display_order.h"
#include "core/media/video/packet_backlog.h"
#include "core/media/video/picture.h"

namespace epipole {

struct ForwardedPicture {
  // Its `frame` is the first of its sequence, so only the size and the aspect ratio apply.
  Picture picture;
  std::optional<EncodedPicture> encoded;  // Set unless it is corrupt.
};

// Returns the pictures that a VideoDecoder would, each with the packets that a StreamDecoder needs
// to release it. Decodes only a key frame with new parameter sets, for its geometry, and so detects
// only the faults that show in a packet's headers.
class PacketForwarder {
 public:
  // Unless `is_live`, the pictures are one packet late, so that Flush can mark the last packet.
  explicit PacketForwarder(bool is_live) : is_live_(is_live) {}

  // Call before the first packet, and after each reconnection. An error says why the video must be
  // decoded instead.
  absl::Status StartStream(const AVCodecParameters& codec);
  // Appends the pictures that `packet` releases to `output`, in display order. An error says why
  // the video must be decoded instead, starting with `packet`.
  absl::Status AddPacket(const AVPacket& packet, std::vector<ForwardedPicture>& output);
  // Appends the remaining pictures at the end of a recording.
  void Flush(std::vector<ForwardedPicture>& output);

  // Whether there was a corrupt packet after the last key frame.
  bool has_corrupt_packets() const { return has_fault_; }

 private:
  struct DelayedPicture {
    Picture picture;
    bool is_hidden;
  };

  void RecordFault() { follows_loss_ = has_fault_ = true; }
  absl::StatusOr<bool> ProbeKeyFrame(const AVPacket& source);
  void QueuePicture(const AVPacket& source, const AccessUnit& unit);
  void ReleasePictures(size_t delay, std::vector<ForwardedPicture>& output);

  bool is_live_;
  std::unique_ptr<AVCodecParameters, AvDeleter<avcodec_parameters_free>> parameters_;
  std::optional<AccessUnitParser> parser_;
  DisplayOrder order_;
  int64_t packet_count_ = 0;

  std::optional<Picture> probe_;  // The key frame that was decoded last, if the stream has one.
  std::string probed_parameter_set_;
  std::optional<int64_t> start_pts_;  // Pictures before it depend on packets before the stream.

  std::map<int64_t, DelayedPicture> delayed_;  // By pts.
  int64_t released_pts_ = 0;
  std::vector<EncodedPacket> unreleased_packets_;
  PacketBacklog backlog_;

  bool follows_loss_ = false;  // For the next packet.
  bool has_fault_ = false;
  bool is_dropping_ = false;
};

// Sets the geometry of `encoded`, which is `picture`. `size` is FrameConverter's output size.
void SetDisplayGeometry(const Picture& picture, cv::Size size, bool ignores_rotation,
                        EncodedPicture& encoded);

}  // namespace epipole
