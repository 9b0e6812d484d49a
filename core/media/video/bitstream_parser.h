#pragma once

#include <bitset>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/media/video/nal_headers.h"

namespace epipole {

enum class NalKind { kOther, kSlice, kKeptMetadata, kVideoSet, kSequenceSet, kPictureSet };

NalKind ClassifyNalUnit(VideoCodec codec, std::string_view nal_unit);
// `prefix_bytes` is the size of each NAL unit's length prefix, or 0 for start codes.
absl::StatusOr<std::vector<std::string_view>> SplitNalUnits(std::string_view data,
                                                            int prefix_bytes);

// One frame or field, with the parameter sets that it uses.
struct CodedPicture {
  std::string annex_b;
  std::vector<size_t> nal_unit_bytes;
  std::bitset<256> picture_parameter_ids;
  SequenceFormat format;
  int reorder_depth = 0;
  bool is_random_access = false;  // An IDR picture or, in H.265, any IRAP picture.
  bool is_idr = false;
  bool resets_references = false;  // Like an IDR picture, it is displayed after all earlier ones.
  bool lacks_second_field = false;
  // H.264's frame numbers show that a reference picture was lost, which libavcodec would conceal
  // without an error. Its H.265 decoder reports a missing reference itself.
  bool follows_gap = false;
};

// Checks the packets of one H.264 or H.265 stream, in decoding order, before a decoder allocates
// anything for them.
class BitstreamParser {
 public:
  explicit BitstreamParser(VideoCodec codec) : codec_(codec) {}

  // Accepts an avcC or hvcC record, after which packets have length prefixes, or Annex B data.
  absl::Status Configure(std::string_view configuration);
  // Returns nullopt if the packet has no slices.
  absl::StatusOr<std::optional<CodedPicture>> ParsePacket(std::string_view data);

 private:
  struct PacketState;

  absl::Status ConfigureFromRecord(std::string_view record);
  // Ignores other NAL units. A corrupt set is ignored too, so only its pictures fail.
  void StoreParameterSet(std::string_view nal_unit);
  absl::Status AddSlice(std::string_view nal_unit, PacketState& packet);
  absl::Status AppendSequenceParameters(const SequenceParameters& sequence,
                                        CodedPicture& picture) const;
  // Returns whether the slice starts the second field of a frame.
  bool CheckNumbering(const FrameNumbering& numbering, const SequenceParameters& sequence,
                      CodedPicture& picture);

  VideoCodec codec_;
  int length_prefix_bytes_ = 0;  // 0 for start codes.
  std::map<int, std::string> video_parameters_;
  std::map<int, SequenceParameters> sequence_parameters_;
  std::map<int, PictureParameters> picture_parameters_;
  int64_t reference_frame_num_ = 0;
  std::optional<FrameNumbering> first_field_;  // Until the second.
};

}  // namespace epipole
