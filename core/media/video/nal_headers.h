// The few fields of H.264 and H.265 headers that are needed before a picture is decoded, and that
// libavcodec does not export. Each function returns nullopt for a corrupt NAL unit.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace epipole {

enum class VideoCodec { kH264, kH265 };

// What determines the memory of a decoder.
struct SequenceFormat {
  int64_t width = 0;  // Before cropping.
  int64_t height = 0;
  int chroma_format = 1;  // 0 for grey, then 4:2:0, 4:2:2 and 4:4:4.
  int bit_depth = 8;
  int reference_count = 0;

  bool operator==(const SequenceFormat&) const = default;
};

struct SequenceParameters {
  // For H.265, changed to state no reordering, so that a decoder outputs each picture at once. For
  // H.264, without truncated fields.
  std::string nal_unit;
  int id = 0;
  SequenceFormat format;
  int reorder_depth = 0;  // 0 if the stream does not state it.
  int video_parameters_id = 0;

  // The layout of H.264's slice headers.
  int frame_num_bits = 0;
  bool allows_frame_num_gaps = false;
  int order_count_type = 0;
  int order_count_bits = 0;
  bool has_order_count_deltas = false;
  bool may_have_fields = false;
};

struct PictureParameters {
  std::string nal_unit;
  int id = 0;
  int sequence_id = 0;

  // The layout of H.264's slice headers.
  bool has_bottom_field_order = false;
  int reference_counts[2] = {};
  bool weights_p_slices = false;
  bool weights_b_slices = false;
  bool has_redundant_count = false;
};

// The start of a slice header, which needs no parameter sets.
struct SliceStart {
  bool is_first = false;  // Of its frame or field.
  int picture_parameters_id = 0;
};

// How an H.264 slice takes part in the numbering of reference frames.
struct FrameNumbering {
  int64_t frame_num = 0;
  std::optional<bool> is_bottom_field;  // Unset for a frame.
  bool is_reference = false;
  bool resets_references = false;  // Memory management operation 5.
  // How many frame numbers back its first reference is; INT32_MAX for a long-term one.
  int reference_distance = 1;
};

// `nal_unit` must not be empty.
int GetNalUnitType(VideoCodec codec, std::string_view nal_unit);

std::optional<SequenceParameters> ParseSequenceParameters(VideoCodec codec,
                                                          std::string_view nal_unit);
std::optional<PictureParameters> ParsePictureParameters(VideoCodec codec,
                                                        std::string_view nal_unit);
std::optional<SliceStart> ParseSliceStart(VideoCodec codec, std::string_view nal_unit);
std::optional<FrameNumbering> ParseFrameNumbering(std::string_view nal_unit,
                                                  const SequenceParameters& sequence,
                                                  const PictureParameters& picture);

}  // namespace epipole
