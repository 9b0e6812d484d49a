#include "server/conversion/video.h"

#include "core/base/limits.h"

namespace epipole::conversion {

absl::Status ValidateVideoPackets(const v1::Video& video) {
  if (video.codec() != v1::VIDEO_CODEC_H264 && video.codec() != v1::VIDEO_CODEC_H265)
    return InvalidArgument("a video must state its codec, H.264 or H.265");
  if (video.packets_size() <= kMaxVideoPackets) return absl::OkStatus();
  return InvalidArgument("the video has ", video.packets_size(), " packets; the limit is ",
                         kMaxVideoPackets);
}

absl::Status ValidateVideoGeometry(const v1::VideoGeometry& geometry) {
  if (geometry.width() == 0) return absl::OkStatus();
  return AnnotateStatus("the video's geometry",
                        ValidateImageSize(geometry.width(), geometry.height()));
}

}  // namespace epipole::conversion
