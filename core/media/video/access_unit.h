#pragma once

#include <optional>
#include <string>

#include "core/media/video/bitstream_parser.h"
#include "core/media/video/ffmpeg.h"

namespace epipole {

// What the headers of an H.264 or H.265 packet state.
struct AccessUnit {
  bool has_picture = false;  // If false, it holds only metadata.
  bool has_parameter_sets = false;
  bool follows_gap = false;  // A reference picture before it was lost.
  int order_count = 0;       // The picture order count: the display order since an IDR picture.
  AVPictureType type = AV_PICTURE_TYPE_NONE;
  bool is_key = false;
  bool is_idr = false;
  bool is_field = false;
};

// Parses one stream's packets, in decoding order, without decoding them. It accepts the packets
// that StreamDecoder does.
class AccessUnitParser {
 public:
  // `parameters` must be those of an H.264 or H.265 stream.
  explicit AccessUnitParser(const AVCodecParameters& parameters);

  // Returns nullopt if the packet is malformed, or refers to unknown parameter sets.
  std::optional<AccessUnit> ParsePacket(const AVPacket& packet);

  VideoCodec codec() const { return codec_; }
  // The latest parameter sets, as FFmpeg's `extradata`.
  const std::string& configuration() const { return configuration_; }
  // That of the latest key frame.
  const std::string& sequence_parameter_set() const { return sequence_parameter_set_; }

 private:
  void SetConfiguration(const uint8_t* extradata, size_t size);
  bool StoreInBandParameterSets(std::string_view data);

  VideoCodec codec_;
  BitstreamParser bitstream_{codec_};
  AvCodecPtr context_;
  // Computes the picture order count.
  std::unique_ptr<AVCodecParserContext, decltype(&av_parser_close)> parser_;
  std::string configuration_;
  std::string sequence_parameter_set_;
};

}  // namespace epipole
