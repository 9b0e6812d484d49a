#include "core/media/video/frame_emitter.h"

#include <utility>

#include "core/media/video/packet_forwarder.h"

namespace epipole::live {

FrameEmitter::FrameEmitter(FrameGeometry geometry, Listener listener)
    : ignores_rotation_(geometry.ignores_rotation),
      converter_(std::make_shared<FrameConverter>(geometry, /*thread_count=*/1)),
      listener_(std::move(listener)) {}

void FrameEmitter::EmitPicture(const Picture& picture, int64_t packet_time_us,
                               std::optional<EncodedPicture> encoded) {
  if ((picture.is_corrupt || picture.is_recovered) &&
      !std::exchange(has_reported_corruption_, true)) {
    listener_.on_warning(
        "its stream has corrupt data; frames are dropped from each fault to the next key frame");
  }
  if (picture.is_corrupt) return;
  if (!std::exchange(has_emitted_, true)) {
    if (const auto warning = converter_->GetAspectWarning(picture)) listener_.on_warning(*warning);
  }
  LiveFrame frame{.time_s = static_cast<double>(picture.pts.value_or(packet_time_us)) / 1e6,
                  .size = converter_->GetOutputSize(picture),
                  .encoded = std::move(encoded),
                  .decoding_reason = decoding_reason_};
  if (frame.encoded) {
    SetDisplayGeometry(picture, frame.size, ignores_rotation_, *frame.encoded);
  } else {
    frame.convert_to_bgr = [converter = converter_, picture] {
      return converter->Convert(picture).value_or(cv::Mat());
    };
  }
  listener_.on_frame(std::move(frame));
}

}  // namespace epipole::live
