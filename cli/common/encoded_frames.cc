#include "cli/common/encoded_frames.h"

#include <cmath>

namespace epipole::cli {

v1::Frame MakeVideoFrame(const std::string& camera, const EncodedPicture& picture,
                         double capture_time_s) {
  v1::Frame frame;
  frame.set_camera(camera);
  frame.set_capture_time_us(std::llround(capture_time_s * 1e6));
  v1::Video& video = *frame.mutable_video();
  video.set_codec(picture.codec == VideoCodec::kH264 ? v1::VIDEO_CODEC_H264 : v1::VIDEO_CODEC_H265);
  video.set_display_pts(picture.pts);
  for (const EncodedPacket& packet : picture.packets) {
    v1::VideoPacket& proto = *video.add_packets();
    proto.set_data(packet.data);
    proto.set_pts(packet.pts);
    proto.set_key_frame(packet.is_key);
    proto.set_configuration(packet.configuration);
    proto.set_follows_loss(packet.follows_loss);
    proto.set_end_of_stream(packet.is_last);
  }
  v1::VideoGeometry geometry;
  geometry.set_width(picture.geometry.scaled_size.width);
  geometry.set_height(picture.geometry.scaled_size.height);
  geometry.set_transpose(picture.geometry.is_transposed);
  geometry.set_flip_x(picture.geometry.is_flipped_x);
  geometry.set_flip_y(picture.geometry.is_flipped_y);
  if (geometry.ByteSizeLong() > 0) *video.mutable_geometry() = std::move(geometry);
  return frame;
}

}  // namespace epipole::cli
