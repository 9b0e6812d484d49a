#include "core/media/video/packet_forwarder.h"

#include <algorithm>
#include <utility>

#include "core/media/video/video_decoder.h"

namespace epipole {
namespace {

absl::Status MakeInterlacedError() { return absl::UnimplementedError("its video is interlaced"); }

}  // namespace

absl::Status PacketForwarder::StartStream(const AVCodecParameters& codec) {
  if (codec.codec_id != AV_CODEC_ID_H264 && codec.codec_id != AV_CODEC_ID_HEVC) {
    return absl::UnimplementedError(
        absl::StrCat("its codec is ", avcodec_get_name(codec.codec_id), ", not H.264 or H.265"));
  }
  parameters_.reset(avcodec_parameters_alloc());
  if (avcodec_parameters_copy(parameters_.get(), &codec) < 0) throw std::bad_alloc();
  follows_loss_ = parser_.has_value();
  parser_.emplace(codec);
  order_.StartSequence();
  packet_count_ = 0;
  probe_.reset();
  start_pts_.reset();
  delayed_.clear();
  unreleased_packets_.clear();
  has_fault_ = is_dropping_ = false;
  return absl::OkStatus();
}

// Returns false if the packet is corrupt.
absl::StatusOr<bool> PacketForwarder::ProbeKeyFrame(const AVPacket& source) {
  ASSIGN_OR_RETURN(VideoDecoder decoder, VideoDecoder::Open(*parameters_, /*thread_count=*/1));
  const AvPacketPtr copy(av_packet_clone(&source));
  copy->flags = (source.flags & AV_PKT_FLAG_CORRUPT) | AV_PKT_FLAG_KEY;
  if (const std::string& configuration = parser_->configuration(); !configuration.empty()) {
    uint8_t* extradata =
        av_packet_new_side_data(copy.get(), AV_PKT_DATA_NEW_EXTRADATA, configuration.size());
    if (extradata == nullptr) throw std::bad_alloc();
    std::ranges::copy(configuration, extradata);
  }
  std::vector<Picture> pictures = decoder.Decode(*copy);
  pictures.append_range(decoder.Flush());
  if (decoder.has_corrupt_packets()) return false;
  if (pictures.empty())
    return absl::UnimplementedError("its video has gradual intra refresh instead of key frames");
  if (pictures.front().is_interlaced) return MakeInterlacedError();
  probe_ = std::move(pictures.front());
  probed_parameter_set_ = parser_->sequence_parameter_set();
  order_.RaiseReorderDepth(probe_->reorder_depth);
  return true;
}

absl::Status PacketForwarder::AddPacket(const AVPacket& source,
                                        std::vector<ForwardedPicture>& output) {
  ++packet_count_;
  const std::optional<AccessUnit> unit = parser_->ParsePacket(source);
  if (unit && !unit->has_picture) return absl::OkStatus();
  if (unit && unit->is_field) return MakeInterlacedError();
  const bool is_key = unit ? unit->is_key : (source.flags & AV_PKT_FLAG_KEY) != 0;
  if (!probe_ && !is_key) {
    // The H.265 decoder can also start without a key frame.
    if (parser_->codec() == VideoCodec::kH264 || packet_count_ <= kMaxKeyFrameInterval)
      return absl::OkStatus();
    return absl::UnimplementedError(
        absl::StrCat("its first ", kMaxKeyFrameInterval, " frames include no key frame"));
  }

  if (!unit) {
    if (!probe_) {
      // libavcodec tolerates more than StreamDecoder does.
      ASSIGN_OR_RETURN(const bool is_decodable, ProbeKeyFrame(source));
      if (is_decodable) return absl::UnimplementedError("its packet headers cannot be parsed");
    }
    RecordFault();
    return absl::OkStatus();
  }
  if (is_key && (!probe_ || probed_parameter_set_ != parser_->sequence_parameter_set())) {
    ASSIGN_OR_RETURN(const bool is_decodable, ProbeKeyFrame(source));
    if (!is_decodable) {
      RecordFault();
      return absl::OkStatus();
    }
  }
  if (!is_live_) ReleasePictures(order_.reorder_depth(), output);
  QueuePicture(source, *unit);
  if (is_live_) ReleasePictures(order_.reorder_depth(), output);
  return absl::OkStatus();
}

void PacketForwarder::QueuePicture(const AVPacket& source, const AccessUnit& unit) {
  const bool is_corrupt = (source.flags & AV_PKT_FLAG_CORRUPT) != 0;
  const bool is_first = !start_pts_;
  if (is_corrupt || (unit.follows_gap && !is_first)) RecordFault();
  const bool is_recovered = has_fault_ && !is_corrupt && unit.is_key;
  if (is_recovered) has_fault_ = false;
  // After a loss, the picture order count may have wrapped around.
  if (is_recovered) order_.StartSequence();

  EncodedPacket packet{
      .data = {reinterpret_cast<const char*>(source.data), static_cast<size_t>(source.size)}};
  packet.pts =
      order_.AssignPts(unit, /*infers_depth=*/parser_->codec() == VideoCodec::kH264 && !has_fault_);
  packet.is_key = unit.is_key && !is_corrupt;
  packet.is_intra = unit.type == AV_PICTURE_TYPE_I;
  packet.follows_loss = std::exchange(follows_loss_, false);
  if (unit.is_key && !unit.has_parameter_sets) packet.configuration = parser_->configuration();
  if (is_first || is_recovered) start_pts_ = unit.is_idr ? 0 : packet.pts;

  // A decoder drops a picture that arrives after a later one was released.
  if (packet.pts > released_pts_) {
    Picture picture = *probe_;
    picture.pts = source.pts == AV_NOPTS_VALUE ? std::nullopt : std::optional(source.pts);
    picture.packet_index = packet_count_ - 1;
    picture.is_key = unit.is_key;
    picture.is_corrupt = has_fault_;
    picture.is_recovered = is_recovered;
    const bool is_hidden = (source.flags & AV_PKT_FLAG_DISCARD) != 0 || packet.pts < *start_pts_;
    delayed_.emplace(packet.pts, DelayedPicture{std::move(picture), is_hidden});
  }
  unreleased_packets_.push_back(std::move(packet));
}

void PacketForwarder::ReleasePictures(size_t delay, std::vector<ForwardedPicture>& output) {
  while (delayed_.size() > delay) {
    const auto node = delayed_.extract(delayed_.begin());
    auto& [picture, is_hidden] = node.mapped();
    released_pts_ = node.key();
    backlog_.AddPicture({.codec = parser_->codec(),
                         .packets = std::exchange(unreleased_packets_, {}),
                         .pts = node.key()});
    // As in VideoDecoder, an intact picture that is displayed after a corrupt one is dropped.
    is_dropping_ = picture.is_corrupt || (is_dropping_ && !picture.is_key);
    if (is_hidden) continue;
    std::optional<EncodedPicture> encoded = is_dropping_ ? std::nullopt : backlog_.TakePicture();
    picture.is_corrupt = !encoded;
    picture.reorder_depth = order_.reorder_depth();
    output.push_back({std::move(picture), std::move(encoded)});
  }
}

void PacketForwarder::Flush(std::vector<ForwardedPicture>& output) {
  if (!unreleased_packets_.empty()) unreleased_packets_.back().is_last = true;
  ReleasePictures(/*delay=*/0, output);
}

void SetDisplayGeometry(const Picture& picture, cv::Size size, bool ignores_rotation,
                        EncodedPicture& encoded) {
  const auto [is_transposed, is_flipped_x, is_flipped_y] =
      ignores_rotation ? Orientation() : picture.orientation;
  const cv::Size scaled_size = is_transposed ? cv::Size(size.height, size.width) : size;
  const bool is_resampled = scaled_size != cv::Size(picture.frame->width, picture.frame->height);
  encoded.geometry = {is_resampled ? scaled_size : cv::Size(), is_transposed, is_flipped_x,
                      is_flipped_y};
  encoded.size = size;
}

}  // namespace epipole
