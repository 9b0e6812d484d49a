#include "core/media/video/bitstream_parser.h"

#include <vector>

#include "core/base/limits.h"
#include "core/media/video/bit_reader.h"

namespace epipole {
namespace {

constexpr std::string_view kNalStartCode("\0\0\1", 3);
// An 8K picture with a slice for each row of macroblocks has 270.
constexpr size_t kMaxNalUnitsPerPacket = 4096;
// In a packet or a configuration. They are parsed bit by bit.
constexpr size_t kMaxParameterSetBytes = 64 << 10;
// In a packet; further SEI messages are dropped. libavcodec keeps them with each reference picture.
constexpr size_t kMaxMetadataBytes = 2 << 10;

// Removes a big-endian number from the start of `data`. Returns nullopt if `data` is too short.
std::optional<size_t> TakeBigEndian(std::string_view& data, size_t byte_count) {
  if (data.size() < byte_count) return std::nullopt;
  size_t value = 0;
  for (const char byte : data.substr(0, byte_count))
    value = value << 8 | static_cast<uint8_t>(byte);
  data.remove_prefix(byte_count);
  return value;
}

absl::StatusOr<std::string_view> TakePrefixedNalUnit(std::string_view& data, int prefix_bytes) {
  const std::optional<size_t> size = TakeBigEndian(data, prefix_bytes);
  if (!size || *size > data.size()) return InvalidArgument("a NAL unit is truncated");
  return std::exchange(data, data.substr(*size)).substr(0, *size);
}

absl::StatusOr<std::string_view> TakeAnnexBNalUnit(std::string_view& data) {
  const size_t start = data.find_first_not_of('\0');
  if (start == std::string_view::npos) return data = {};
  if (start < 2 || data[start] != 1)
    return InvalidArgument("it has no start code, and no avcC or hvcC configuration precedes it");
  data.remove_prefix(start + 1);
  const std::string_view nal_unit = data.substr(0, data.find(kNalStartCode));
  data.remove_prefix(nal_unit.size());
  return nal_unit.substr(0, nal_unit.find_last_not_of('\0') + 1);
}

void AppendNalUnit(std::string_view nal_unit, CodedPicture& picture) {
  absl::StrAppend(&picture.annex_b, kNalStartCode, nal_unit);
  picture.nal_unit_bytes.push_back(nal_unit.size());
}

absl::Status MakeMissingParametersError() {
  return InvalidArgument("its parameter sets are missing or corrupt; key frames without them need ",
                         "a configuration");
}

}  // namespace

NalKind ClassifyNalUnit(VideoCodec codec, std::string_view nal_unit) {
  using enum NalKind;
  if (nal_unit.size() < 2) return kOther;
  const int type = GetNalUnitType(codec, nal_unit);
  if (codec == VideoCodec::kH264) {
    if (type == 1 || type == 5) return kSlice;
    return type == 6 ? kKeptMetadata : type == 7 ? kSequenceSet : type == 8 ? kPictureSet : kOther;
  }
  const bool is_base_layer = (nal_unit[0] & 1) == 0 && (nal_unit[1] & 0xf8) == 0;
  if (!is_base_layer || nal_unit.size() < 3) return kOther;
  if (type <= 9 || (type >= 16 && type <= 21)) return kSlice;
  // The strict H.265 decoder would reject the malformed SEI messages that many cameras send. It
  // needs only recovery points.
  constexpr char kRecoveryPoint = 6;
  if (type == 39 && nal_unit[2] == kRecoveryPoint) return kKeptMetadata;
  return type == 32 ? kVideoSet : type == 33 ? kSequenceSet : type == 34 ? kPictureSet : kOther;
}

absl::StatusOr<std::vector<std::string_view>> SplitNalUnits(std::string_view data,
                                                            int prefix_bytes) {
  std::vector<std::string_view> nal_units;
  while (!data.empty()) {
    if (nal_units.size() == kMaxNalUnitsPerPacket)
      return InvalidArgument("it has over ", kMaxNalUnitsPerPacket, " NAL units");
    ASSIGN_OR_RETURN(nal_units.emplace_back(), prefix_bytes == 0
                                                   ? TakeAnnexBNalUnit(data)
                                                   : TakePrefixedNalUnit(data, prefix_bytes));
  }
  return nal_units;
}

struct BitstreamParser::PacketState {
  CodedPicture picture;
  std::optional<int> sequence_id;  // Of the latest slice.
  int picture_parameters_id = -1;
};

absl::Status BitstreamParser::Configure(std::string_view configuration) {
  if (configuration.size() > kMaxParameterSetBytes)
    return InvalidArgument("its configuration has over ", kMaxParameterSetBytes, " bytes");
  if (!configuration.starts_with(kNalStartCode) &&
      !configuration.starts_with(std::string_view("\0\0\0\1", 4))) {
    return ConfigureFromRecord(configuration);
  }
  ASSIGN_OR_RETURN(const auto nal_units, SplitNalUnits(configuration, /*prefix_bytes=*/0));
  for (const std::string_view nal_unit : nal_units) StoreParameterSet(nal_unit);
  length_prefix_bytes_ = 0;
  return absl::OkStatus();
}

// ISO/IEC 14496-15: a header that ends with the prefix length, then arrays of NAL units.
absl::Status BitstreamParser::ConfigureFromRecord(std::string_view record) {
  const bool is_h264 = codec_ == VideoCodec::kH264;
  const size_t header_bytes = is_h264 ? 5 : 22;
  if (record.size() <= header_bytes)
    return InvalidArgument("its configuration is neither Annex B data nor an avcC or hvcC record");
  length_prefix_bytes_ = (record[header_bytes - 1] & 3) + 1;
  record.remove_prefix(header_bytes);
  const size_t array_count = is_h264 ? 2 : *TakeBigEndian(record, 1);
  for (size_t array = 0; array < array_count; ++array) {
    // The bits above each count are reserved, or give the type of the NAL units.
    const size_t mask = is_h264 && array == 0 ? 31 : 0xffff;
    const size_t count = TakeBigEndian(record, is_h264 ? 1 : 3).value_or(0) & mask;
    for (size_t i = 0; i < count; ++i) {
      ASSIGN_OR_RETURN(const std::string_view nal_unit,
                       AnnotateStatus("its configuration", TakePrefixedNalUnit(record, 2)));
      StoreParameterSet(nal_unit);
    }
  }
  return absl::OkStatus();
}

void BitstreamParser::StoreParameterSet(std::string_view nal_unit) {
  const NalKind kind = ClassifyNalUnit(codec_, nal_unit);
  if (kind == NalKind::kVideoSet && nal_unit.size() <= BitReader::kMaxBytes) {
    video_parameters_[static_cast<uint8_t>(nal_unit[2]) >> 4] = nal_unit;
  } else if (kind == NalKind::kSequenceSet) {
    if (const auto set = ParseSequenceParameters(codec_, nal_unit))
      sequence_parameters_[set->id] = *set;
  } else if (kind == NalKind::kPictureSet) {
    if (const auto set = ParsePictureParameters(codec_, nal_unit))
      picture_parameters_[set->id] = *set;
  }
}

absl::StatusOr<std::optional<CodedPicture>> BitstreamParser::ParsePacket(std::string_view data) {
  auto nal_units = SplitNalUnits(data, length_prefix_bytes_);
  // A client may convert packets to Annex B, and still pass the container's configuration.
  if (!nal_units.ok()) {
    if (auto annex_b = SplitNalUnits(data, /*prefix_bytes=*/0); annex_b.ok())
      nal_units = std::move(annex_b);
  }
  RETURN_IF_ERROR(nal_units.status());
  PacketState packet;
  size_t metadata_bytes = 0;
  size_t parameter_bytes = 0;
  for (const std::string_view nal_unit : *nal_units) {
    const NalKind kind = ClassifyNalUnit(codec_, nal_unit);
    if (kind == NalKind::kSlice) RETURN_IF_ERROR(AddSlice(nal_unit, packet));
    if (kind == NalKind::kKeptMetadata && metadata_bytes + nal_unit.size() <= kMaxMetadataBytes) {
      metadata_bytes += nal_unit.size();
      AppendNalUnit(nal_unit, packet.picture);
    }
    if (kind < NalKind::kVideoSet) continue;
    parameter_bytes += nal_unit.size();
    if (parameter_bytes > kMaxParameterSetBytes)
      return InvalidArgument("its parameter sets have over ", kMaxParameterSetBytes, " bytes");
    StoreParameterSet(nal_unit);
  }
  if (!packet.sequence_id) return std::nullopt;
  return std::move(packet.picture);
}

absl::Status BitstreamParser::AppendSequenceParameters(const SequenceParameters& sequence,
                                                       CodedPicture& picture) const {
  RETURN_IF_ERROR(ValidateImageSize(sequence.format.width, sequence.format.height));
  if (codec_ == VideoCodec::kH265) {
    const auto video = video_parameters_.find(sequence.video_parameters_id);
    if (video == video_parameters_.end()) return MakeMissingParametersError();
    AppendNalUnit(video->second, picture);
  }
  AppendNalUnit(sequence.nal_unit, picture);
  picture.format = sequence.format;
  picture.reorder_depth = sequence.reorder_depth;
  return absl::OkStatus();
}

absl::Status BitstreamParser::AddSlice(std::string_view nal_unit, PacketState& packet) {
  const std::optional<SliceStart> start = ParseSliceStart(codec_, nal_unit);
  if (!start) return InvalidArgument("a slice header is corrupt");
  const auto parameters = picture_parameters_.find(start->picture_parameters_id);
  if (parameters == picture_parameters_.end()) return MakeMissingParametersError();
  const auto sequence = sequence_parameters_.find(parameters->second.sequence_id);
  if (sequence == sequence_parameters_.end()) return MakeMissingParametersError();

  CodedPicture& picture = packet.picture;
  const bool is_h264 = codec_ == VideoCodec::kH264;
  const int type = GetNalUnitType(codec_, nal_unit);
  const bool starts_packet = !packet.sequence_id;
  if (starts_packet) {
    if (!start->is_first) return InvalidArgument("its first slice is missing");
    RETURN_IF_ERROR(AppendSequenceParameters(sequence->second, picture));
    picture.is_idr = is_h264 ? type == 5 : type == 19 || type == 20;
    picture.is_random_access = is_h264 ? picture.is_idr : type >= 16;
    packet.sequence_id = sequence->first;
  }
  bool is_second_field = false;
  if (is_h264 && start->is_first) {
    const auto numbering = ParseFrameNumbering(nal_unit, sequence->second, parameters->second);
    if (!numbering) return InvalidArgument("a slice header is corrupt");
    is_second_field = CheckNumbering(*numbering, sequence->second, picture);
  }
  if (sequence->first != packet.sequence_id ||
      (start->is_first && !starts_packet && !is_second_field)) {
    return InvalidArgument("it has more than one picture");
  }
  if (std::exchange(packet.picture_parameters_id, parameters->first) != parameters->first)
    AppendNalUnit(parameters->second.nal_unit, picture);
  picture.picture_parameter_ids.set(parameters->first);
  AppendNalUnit(nal_unit, picture);
  return absl::OkStatus();
}

bool BitstreamParser::CheckNumbering(const FrameNumbering& numbering,
                                     const SequenceParameters& sequence, CodedPicture& picture) {
  const bool is_field = numbering.is_bottom_field.has_value();
  const bool is_second_field = first_field_ && is_field &&
                               numbering.frame_num == first_field_->frame_num &&
                               numbering.is_bottom_field != first_field_->is_bottom_field;
  if (!is_second_field && !picture.is_idr) {
    const int64_t gap =
        (numbering.frame_num - reference_frame_num_ - 1) & ((1 << sequence.frame_num_bits) - 1);
    // Many cameras allow gaps and leave none. Only a stream without its upper temporal layers has
    // intended gaps, and then refers across them.
    const bool is_intended = sequence.allows_frame_num_gaps && numbering.reference_distance > gap;
    picture.follows_gap = first_field_ || (gap > 0 && !is_intended);
  }
  const int64_t frame_num = numbering.resets_references ? 0 : numbering.frame_num;
  if (numbering.is_reference) reference_frame_num_ = frame_num;
  picture.resets_references |= numbering.resets_references;
  picture.lacks_second_field = is_field && !is_second_field;
  first_field_.reset();
  if (picture.lacks_second_field) first_field_ = {frame_num, numbering.is_bottom_field};
  return is_second_field;
}

}  // namespace epipole
