#include "core/media/video/access_unit.h"

#include <climits>
#include <vector>

namespace epipole {

AccessUnitParser::AccessUnitParser(const AVCodecParameters& parameters)
    : codec_(parameters.codec_id == AV_CODEC_ID_H264 ? VideoCodec::kH264 : VideoCodec::kH265),
      context_(avcodec_alloc_context3(nullptr)),
      parser_(av_parser_init(parameters.codec_id), av_parser_close) {
  context_->codec_id = parameters.codec_id;
  parser_->flags |= PARSER_FLAG_COMPLETE_FRAMES;
  SetConfiguration(parameters.extradata, parameters.extradata_size);
}

// Ignores an invalid configuration, because the packets may have their own parameter sets.
void AccessUnitParser::SetConfiguration(const uint8_t* extradata, size_t size) {
  const std::string_view configuration(reinterpret_cast<const char*>(extradata), size);
  if (size > 0 && bitstream_.Configure(configuration).ok()) configuration_ = configuration;
}

// Returns whether `data` has start codes and a complete set, and so needs no configuration.
bool AccessUnitParser::StoreInBandParameterSets(std::string_view data) {
  // A record, which has no start code, also states the size of the length prefixes.
  if (!configuration_.empty() && configuration_.front() != 0) return false;
  const auto nal_units = SplitNalUnits(data, /*prefix_bytes=*/0);
  if (!nal_units.ok()) return false;
  std::string parameter_sets;
  bool has_sequence_set = false;
  bool has_picture_set = false;
  for (const std::string_view nal_unit : *nal_units) {
    using enum NalKind;
    const NalKind kind = ClassifyNalUnit(codec_, nal_unit);
    has_sequence_set |= kind == kSequenceSet;
    has_picture_set |= kind == kPictureSet;
    if (kind == kVideoSet || kind == kSequenceSet || kind == kPictureSet)
      absl::StrAppend(&parameter_sets, std::string_view("\0\0\1", 3), nal_unit);
  }
  if (!has_sequence_set || !has_picture_set) return false;
  configuration_ = std::move(parameter_sets);
  return true;
}

std::optional<AccessUnit> AccessUnitParser::ParsePacket(const AVPacket& packet) {
  size_t size = 0;
  const uint8_t* extradata = av_packet_get_side_data(&packet, AV_PKT_DATA_NEW_EXTRADATA, &size);
  SetConfiguration(extradata, size);
  const std::string_view data(reinterpret_cast<const char*>(packet.data), packet.size);
  auto parsed = bitstream_.ParsePacket(data);
  if (!parsed.ok()) return std::nullopt;
  AccessUnit unit{.has_picture = parsed->has_value(),
                  .has_parameter_sets = StoreInBandParameterSets(data)};
  if (!unit.has_picture) return unit;

  std::string& annex_b = (*parsed)->annex_b;
  const size_t annex_b_size = annex_b.size();
  annex_b.append(AV_INPUT_BUFFER_PADDING_SIZE, '\0');
  // The parser reports no error, but sets this only for a valid slice header.
  parser_->output_picture_number = INT_MIN;
  uint8_t* output = nullptr;
  int output_size = 0;
  av_parser_parse2(parser_.get(), context_.get(), &output, &output_size,
                   reinterpret_cast<const uint8_t*>(annex_b.data()), static_cast<int>(annex_b_size),
                   AV_NOPTS_VALUE, AV_NOPTS_VALUE, /*pos=*/-1);
  if (parser_->output_picture_number == INT_MIN) return std::nullopt;
  unit.follows_gap = (*parsed)->follows_gap;
  unit.order_count = parser_->output_picture_number;
  unit.type = static_cast<AVPictureType>(parser_->pict_type);
  unit.is_key = parser_->key_frame == 1;
  unit.is_idr = (*parsed)->is_idr;
  unit.is_field = parser_->picture_structure == AV_PICTURE_STRUCTURE_TOP_FIELD ||
                  parser_->picture_structure == AV_PICTURE_STRUCTURE_BOTTOM_FIELD;
  if (!unit.is_key) return unit;
  for (const std::string_view nal_unit :
       SplitNalUnits(annex_b, /*prefix_bytes=*/0).value_or(std::vector<std::string_view>())) {
    if (ClassifyNalUnit(codec_, nal_unit) == NalKind::kSequenceSet)
      sequence_parameter_set_ = nal_unit;
  }
  return unit;
}

}  // namespace epipole
