#pragma once

#include <optional>

#include "core/media/video/encoded_picture.h"

namespace epipole {

// Carries the packets of one camera's dropped pictures to the next picture that is used. A long
// backlog is cut at a key frame.
class PacketBacklog {
 public:
  // Above either limit, the packets are discarded, and the video resumes at a key frame.
  static constexpr size_t kMaxPackets = 2048;
  static constexpr size_t kMaxBytes = 64 << 20;

  // Call for every picture, in display order.
  void AddPicture(EncodedPicture picture);
  // Returns the last picture added, with the packets that it needs and no earlier call returned.
  // Returns nullopt if those were discarded.
  std::optional<EncodedPicture> TakePicture();
  bool needs_key_frame() const { return needs_key_frame_; }

 private:
  void SkipToKeyFrame();

  EncodedPicture picture_;
  bool has_output_ = false;
  bool needs_key_frame_ = false;
};

}  // namespace epipole
