#pragma once

#include <set>
#include <vector>

#include "core/base/status.h"
#include "core/media/video/deinterlacer.h"
#include "core/media/video/picture.h"

namespace epipole {

// Streams with gradual intra refresh have no key frames, so the wait for one ends after this many
// pictures.
inline constexpr int kMaxKeyFrameInterval = 300;

// Decodes the packets of a recording or a live camera to progressive pictures, in display order.
// After a corrupt packet, the pictures up to the next key frame are marked as corrupt. Those before
// the first key frame, and those that an edit list hides, are omitted.
class VideoDecoder {
 public:
  // Each thread after the first delays the output by one packet.
  static absl::StatusOr<VideoDecoder> Open(const AVCodecParameters& codec, int thread_count);

  // `packet` must not be empty. Overwrites its flags and `opaque`.
  std::vector<Picture> Decode(AVPacket& packet);
  // Returns the remaining pictures at the end of the stream.
  std::vector<Picture> Flush();

  // Whether there was a corrupt packet after the last key frame.
  bool has_corrupt_packets() const { return !corrupt_packets_.empty(); }

 private:
  std::vector<Picture> SendPacket(const AVPacket* packet);
  void RecordCorruptPacket(int64_t packet_index);
  void AddFrame(AvFramePtr frame, std::vector<Picture>& output);

  AvCodecPtr context_;
  Deinterlacer deinterlacer_;
  Orientation orientation_;
  int64_t packet_count_ = 0;
  int64_t max_decoded_packet_ = -1;
  // Errors before this packet only show that the stream starts between key frames.
  std::optional<int64_t> first_decodable_packet_;
  bool has_reference_ = false;  // Whether a picture could be decoded without earlier packets.
  std::set<int64_t> corrupt_packets_;
  bool is_dropping_ = false;
  int dropped_count_ = 0;  // Pictures since the wait for a key frame began.
};

}  // namespace epipole
