#pragma once

#include <memory>

#include "core/media/video/frame_converter.h"
#include "core/media/video/live_frame.h"

namespace epipole::live {

// Turns one connection's pictures into frames and warnings.
class FrameEmitter {
 public:
  struct Listener {
    std::function<void(LiveFrame)> on_frame;
    std::function<void(const std::string&)> on_warning;
  };

  FrameEmitter(FrameGeometry geometry, Listener listener);

  // `packet_time_us` applies if the picture has no pts. With `encoded`, the frame has no pixels.
  void EmitPicture(const Picture& picture, int64_t packet_time_us,
                   std::optional<EncodedPicture> encoded = std::nullopt);
  void set_decoding_reason(std::string_view reason) { decoding_reason_ = reason; }

 private:
  bool ignores_rotation_;
  std::shared_ptr<FrameConverter> converter_;  // The frames may outlive the connection.
  Listener listener_;
  std::string decoding_reason_;
  bool has_emitted_ = false;
  bool has_reported_corruption_ = false;
};

}  // namespace epipole::live
