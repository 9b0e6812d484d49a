#pragma once

#include "epipole/v1/frames.pb.h"
#include "tests/support/encoded_clip.h"

namespace epipole {

// The picture `pts` of `clip`, with the packets that are due for it.
inline v1::Video MakeClipVideo(const EncodedClip& clip, int64_t pts) {
  v1::Video video;
  video.set_codec(clip.is_h265 ? v1::VIDEO_CODEC_H265 : v1::VIDEO_CODEC_H264);
  video.set_display_pts(pts);
  for (const EncodedClip::Packet& packet : clip.GetPacketsFor(pts)) {
    v1::VideoPacket& out = *video.add_packets();
    out.set_data(packet.data);
    out.set_pts(packet.pts);
    out.set_key_frame(packet.is_key);
    if (packet.is_key) out.set_configuration(clip.configuration);
  }
  return video;
}

}  // namespace epipole
