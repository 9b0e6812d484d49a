// Section numbers refer to ITU-T H.264, unless H.265 is named.
#include "core/media/video/nal_headers.h"

#include <algorithm>
#include <array>
#include <vector>

#include "core/media/video/bit_reader.h"

namespace epipole {
namespace {

constexpr int kMaxReferencePictures = 16;
// Enough for the fields up to a slice's parameter set id.
constexpr size_t kSliceStartBytes = 24;

// 7.3.2.1.1.1.
void SkipScalingList(BitReader& bits, int size) {
  int64_t scale = 8;
  for (int i = 0; i < size && scale != 0; ++i) scale = (scale + bits.ReadSignedGolomb()) & 255;
}

// E.1.2. Returns whether the parameters are present.
bool SkipHrdParameters(BitReader& bits) {
  if (!bits.ReadFlag()) return false;
  const int buffer_count = bits.ReadGolomb(31) + 1;
  bits.SkipBits(8);
  for (int i = 0; i < buffer_count; ++i) {
    bits.SkipGolombs(2);
    bits.SkipBits(1);
  }
  bits.SkipBits(20);
  return true;
}

// E.1.1, up to bitstream_restriction_flag.
void SkipDisplayInformation(BitReader& bits) {
  constexpr int kExtendedAspectRatio = 255;
  if (bits.ReadFlag() && bits.ReadBits(8) == kExtendedAspectRatio) bits.SkipBits(32);
  if (bits.ReadFlag()) bits.SkipBits(1);  // Overscan.
  if (bits.ReadFlag()) {                  // The signal type, and its colour description.
    bits.SkipBits(4);
    if (bits.ReadFlag()) bits.SkipBits(24);
  }
  if (bits.ReadFlag()) bits.SkipGolombs(2);  // The chroma location.
  if (bits.ReadFlag()) bits.SkipBits(65);    // Timing.
  const bool has_nal_hrd = SkipHrdParameters(bits);
  if (SkipHrdParameters(bits) || has_nal_hrd) bits.SkipBits(1);
  bits.SkipBits(1);
}

// E.1.1. Some cameras truncate these fields, which libavcodec's parser rejects, so an incomplete
// group is removed.
void ReadUsabilityInformation(BitReader& bits, SequenceParameters& sequence) {
  size_t group_position = bits.position();
  if (bits.ReadFlag()) {
    SkipDisplayInformation(bits);
    if (bits.ok()) group_position = bits.position();
    if (bits.ReadFlag()) {
      bits.SkipBits(1);
      bits.SkipGolombs(4);
      sequence.reorder_depth = bits.ReadGolomb(kMaxReferencePictures);
      bits.SkipGolombs(1);
    }
  }
  if (bits.ReadFlag()) return;  // The stop bit.
  sequence.reorder_depth = 0;
  sequence.nal_unit = bits.TruncateAtFlag(group_position);
}

// 7.3.2.1.1.
std::optional<SequenceParameters> ParseH264Sequence(std::string_view nal_unit) {
  constexpr std::array kProfilesWithFormat = {44,  83,  86,  100, 110, 118, 122,
                                              128, 134, 135, 138, 139, 144, 244};
  BitReader bits(nal_unit);
  SequenceParameters sequence{std::string(nal_unit)};
  SequenceFormat& format = sequence.format;
  bits.SkipBits(8);
  const int64_t profile = bits.ReadBits(8);
  bits.SkipBits(16);
  sequence.id = bits.ReadGolomb(31);
  if (std::ranges::contains(kProfilesWithFormat, profile)) {
    format.chroma_format = bits.ReadGolomb(3);
    // libavcodec does not support separate colour planes.
    if (format.chroma_format == 3 && bits.ReadFlag()) return std::nullopt;
    format.bit_depth += bits.ReadGolomb(6);
    bits.SkipGolombs(1);
    bits.SkipBits(1);
    const int list_count = !bits.ReadFlag() ? 0 : format.chroma_format == 3 ? 12 : 8;
    for (int i = 0; i < list_count; ++i) {
      if (bits.ReadFlag()) SkipScalingList(bits, i < 6 ? 16 : 64);
    }
  }
  sequence.frame_num_bits = bits.ReadGolomb(12) + 4;
  sequence.order_count_type = bits.ReadGolomb(2);
  if (sequence.order_count_type == 0) sequence.order_count_bits = bits.ReadGolomb(12) + 4;
  if (sequence.order_count_type == 1) {
    sequence.has_order_count_deltas = !bits.ReadFlag();
    bits.SkipGolombs(2);
    bits.SkipGolombs(bits.ReadGolomb(255));
  }
  format.reference_count = bits.ReadGolomb(kMaxReferencePictures);
  sequence.allows_frame_num_gaps = bits.ReadFlag();
  format.width = 16 * (int64_t{1} + bits.ReadGolomb(INT16_MAX));
  format.height = 16 * (int64_t{1} + bits.ReadGolomb(INT16_MAX));
  sequence.may_have_fields = !bits.ReadFlag();
  if (sequence.may_have_fields) format.height *= 2;
  bits.SkipBits(sequence.may_have_fields ? 2 : 1);
  if (bits.ReadFlag()) bits.SkipGolombs(4);  // Cropping.
  if (!bits.ok()) return std::nullopt;
  ReadUsabilityInformation(bits, sequence);
  return sequence;
}

// H.265, 7.3.3.
void SkipProfileTierLevel(BitReader& bits, int sub_layer_count) {
  bits.SkipBits(96);
  int sub_layer_bits = 0;
  for (int i = 0; i < sub_layer_count; ++i) {
    sub_layer_bits += bits.ReadFlag() ? 88 : 0;
    sub_layer_bits += bits.ReadFlag() ? 8 : 0;
  }
  if (sub_layer_count > 0) bits.SkipBits(2 * (8 - sub_layer_count) + sub_layer_bits);
}

// H.265, 7.3.2.2.1.
std::optional<SequenceParameters> ParseH265Sequence(std::string_view nal_unit) {
  BitReader bits(nal_unit);
  SequenceParameters sequence;
  SequenceFormat& format = sequence.format;
  bits.SkipBits(16);
  sequence.video_parameters_id = static_cast<int>(bits.ReadBits(4));
  const int sub_layer_count = static_cast<int>(bits.ReadBits(3));
  bits.SkipBits(1);
  SkipProfileTierLevel(bits, sub_layer_count);
  sequence.id = bits.ReadGolomb(15);
  format.chroma_format = bits.ReadGolomb(3);
  if (format.chroma_format == 3) bits.SkipBits(1);
  format.width = bits.ReadGolomb();
  format.height = bits.ReadGolomb();
  if (bits.ReadFlag()) bits.SkipGolombs(4);  // Cropping.
  format.bit_depth += bits.ReadGolomb(8);
  bits.SkipGolombs(2);
  std::vector<size_t> reorder_positions;
  for (int layer = bits.ReadFlag() ? 0 : sub_layer_count; layer <= sub_layer_count; ++layer) {
    format.reference_count = bits.ReadGolomb(kMaxReferencePictures);
    reorder_positions.push_back(bits.position());
    sequence.reorder_depth = bits.ReadGolomb(kMaxReferencePictures);
    bits.SkipGolombs(1);
  }
  if (!bits.ok()) return std::nullopt;
  sequence.nal_unit = bits.ZeroGolombs(reorder_positions);
  return sequence;
}

// 7.3.3.1. Returns by how many picture numbers the list's first entry precedes the slice.
int ReadReferenceListChanges(BitReader& bits) {
  constexpr int kEndOfList = 3;
  std::optional<int> distance;
  const bool has_changes = bits.ReadFlag();
  while (has_changes && bits.ok()) {
    const int operation = bits.ReadGolomb(kEndOfList);
    if (operation == kEndOfList) break;
    const int difference = bits.ReadGolomb(1 << 17) + 1;
    distance = distance.value_or(operation == 0 ? difference : INT32_MAX);
  }
  return distance.value_or(1);
}

// 7.3.3.2.
void SkipPredictionWeights(BitReader& bits, int reference_count, bool has_chroma) {
  bits.SkipGolombs(has_chroma ? 2 : 1);
  for (int i = 0; i < reference_count; ++i) {
    if (bits.ReadFlag()) bits.SkipGolombs(2);
    if (has_chroma && bits.ReadFlag()) bits.SkipGolombs(4);
  }
}

// 7.3.3.3, for a picture that is not an IDR picture. Returns whether it has operation 5.
bool ReadReferenceReset(BitReader& bits) {
  if (!bits.ReadFlag()) return false;
  while (const int operation = bits.ReadGolomb(6)) {
    if (operation == 5) return true;
    bits.SkipGolombs(operation == 3 ? 2 : 1);
  }
  return false;
}

}  // namespace

int GetNalUnitType(VideoCodec codec, std::string_view nal_unit) {
  const auto header = static_cast<uint8_t>(nal_unit[0]);
  return codec == VideoCodec::kH264 ? header & 31 : header >> 1 & 63;
}

std::optional<SequenceParameters> ParseSequenceParameters(VideoCodec codec,
                                                          std::string_view nal_unit) {
  if (nal_unit.size() > BitReader::kMaxBytes) return std::nullopt;
  return codec == VideoCodec::kH264 ? ParseH264Sequence(nal_unit) : ParseH265Sequence(nal_unit);
}

// 7.3.2.2.
std::optional<PictureParameters> ParsePictureParameters(VideoCodec codec,
                                                        std::string_view nal_unit) {
  if (nal_unit.size() > BitReader::kMaxBytes) return std::nullopt;
  BitReader bits(nal_unit);
  PictureParameters picture{std::string(nal_unit)};
  bits.SkipBits(codec == VideoCodec::kH264 ? 8 : 16);
  picture.id = bits.ReadGolomb(255);
  picture.sequence_id = bits.ReadGolomb(31);
  if (codec == VideoCodec::kH264) {
    bits.SkipBits(1);
    picture.has_bottom_field_order = bits.ReadFlag();
    bits.ReadGolomb(/*max_value=*/0);  // libavcodec does not support slice groups.
    for (int& count : picture.reference_counts) count = bits.ReadGolomb(31) + 1;
    picture.weights_p_slices = bits.ReadFlag();
    picture.weights_b_slices = bits.ReadBits(2) == 1;
    bits.SkipGolombs(3);
    bits.SkipBits(2);
    picture.has_redundant_count = bits.ReadFlag();
  }
  return bits.ok() ? std::optional(std::move(picture)) : std::nullopt;
}

// 7.3.3, and H.265, 7.3.6.1.
std::optional<SliceStart> ParseSliceStart(VideoCodec codec, std::string_view nal_unit) {
  constexpr int kFirstH265RandomAccessType = 16;
  BitReader bits(nal_unit.substr(0, kSliceStartBytes));
  SliceStart start;
  if (codec == VideoCodec::kH264) {
    bits.SkipBits(8);
    start.is_first = bits.ReadGolomb() == 0;
    bits.SkipGolombs(1);
  } else {
    bits.SkipBits(16);
    start.is_first = bits.ReadFlag();
    if (GetNalUnitType(codec, nal_unit) >= kFirstH265RandomAccessType) bits.SkipBits(1);
  }
  start.picture_parameters_id = bits.ReadGolomb(255);
  return bits.ok() ? std::optional(start) : std::nullopt;
}

// 7.3.3.
std::optional<FrameNumbering> ParseFrameNumbering(std::string_view nal_unit,
                                                  const SequenceParameters& sequence,
                                                  const PictureParameters& picture) {
  constexpr int kIdrType = 5;
  constexpr std::array kListCountBySliceType = {1, 2, 0, 1, 0};  // P, B, I, SP and SI.
  BitReader bits(nal_unit);
  bits.SkipBits(1);
  FrameNumbering numbering{.is_reference = bits.ReadBits(2) != 0};
  const bool is_idr = bits.ReadBits(5) == kIdrType;
  bits.SkipGolombs(1);
  const int list_count = kListCountBySliceType[bits.ReadGolomb(9) % 5];
  bits.SkipGolombs(1);
  numbering.frame_num = bits.ReadBits(sequence.frame_num_bits);
  if (sequence.may_have_fields && bits.ReadFlag()) numbering.is_bottom_field = bits.ReadFlag();
  if (is_idr) return bits.ok() ? std::optional(numbering) : std::nullopt;

  const int bottom_order_count =
      picture.has_bottom_field_order && !numbering.is_bottom_field.has_value() ? 1 : 0;
  bits.SkipBits(sequence.order_count_bits);
  if (sequence.order_count_type == 0) bits.SkipGolombs(bottom_order_count);
  if (sequence.has_order_count_deltas) bits.SkipGolombs(1 + bottom_order_count);
  if (picture.has_redundant_count) bits.SkipGolombs(1);
  if (list_count == 2) bits.SkipBits(1);
  const bool overrides_counts = list_count > 0 && bits.ReadFlag();
  int reference_count = 0;
  for (int list = 0; list < list_count; ++list)
    reference_count += overrides_counts ? bits.ReadGolomb(31) + 1 : picture.reference_counts[list];
  if (list_count > 0) numbering.reference_distance = ReadReferenceListChanges(bits);
  if (list_count > 1) ReadReferenceListChanges(bits);
  if (list_count == 2 ? picture.weights_b_slices : list_count == 1 && picture.weights_p_slices)
    SkipPredictionWeights(bits, reference_count, sequence.format.chroma_format != 0);
  numbering.resets_references = numbering.is_reference && ReadReferenceReset(bits);
  return bits.ok() ? std::optional(numbering) : std::nullopt;
}

}  // namespace epipole
