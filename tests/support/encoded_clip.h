// Real H.264 and H.265 packets, from the ffmpeg program.
#pragma once

#include <opencv2/core/mat.hpp>
#include <span>
#include <string>
#include <vector>

namespace epipole {

struct EncodedClip {
  struct Packet {
    std::string data;
    int64_t pts = 0;  // The index of its image.
    int64_t dts = 0;
    bool is_key = false;
  };

  struct Options {
    bool is_h265 = false;
    int b_frame_count = 0;
    bool is_open_gop = false;
    bool is_annex_b = false;  // With the parameter sets in each key frame, and no configuration.
    int key_frame_interval = 12;
    std::vector<std::string> ffmpeg_arguments;
  };

  // Encodes BGR images.
  static EncodedClip Encode(std::span<const cv::Mat> images, const Options& options);

  // The index in `packets` of the picture with `pts`.
  size_t FindPacket(int64_t pts) const;
  // The packets that a client sends with the picture `pts`: those with a `dts` up to it.
  std::vector<Packet> GetPacketsFor(int64_t pts) const;

  bool is_h265 = false;
  std::string configuration;
  std::vector<Packet> packets;
  // By `pts`, as the decoder of recordings gives them.
  std::vector<cv::Mat> luma;
  std::vector<cv::Mat> bgr;
};

}  // namespace epipole
