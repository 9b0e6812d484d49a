// H.264 and H.265 pictures that a source passes on without decoding them.
#pragma once

#include <cstdint>
#include <opencv2/core/types.hpp>
#include <string>
#include <vector>

#include "core/media/video/nal_headers.h"

namespace epipole {

// Selects what a source returns for a video.
enum class VideoOutput {
  kPixels,
  kPackets,  // For progressive H.264 and H.265. Other videos still give pixels.
};

// One access unit.
struct EncodedPacket {
  std::string data;
  int64_t pts = 0;  // Increases in display order. It is not a time.
  bool is_key = false;
  bool is_intra = false;      // False for the key frames of a gradual intra refresh.
  std::string configuration;  // FFmpeg's `extradata`, on the key frames that need it.
  bool follows_loss = false;  // This packet is corrupt, or packets before it are omitted.
  bool is_last = false;       // The video ends with it.
};

// Maps stored pixels to the camera's image. The fields apply in order.
struct DisplayGeometry {
  cv::Size scaled_size;  // Empty unless the picture is resampled.
  bool is_transposed = false;
  bool is_flipped_x = false;
  bool is_flipped_y = false;
};

// A picture, as the packets that a decoder needs to release it, after those of earlier pictures.
struct EncodedPicture {
  VideoCodec codec = VideoCodec::kH264;
  std::vector<EncodedPacket> packets;  // In decoding order.
  int64_t pts = 0;
  DisplayGeometry geometry;
  cv::Size size;  // After `geometry`.
};

}  // namespace epipole
