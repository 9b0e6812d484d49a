#include "core/media/video/video_decoder.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>

namespace epipole {
namespace {

// More errors than a decoder has threads; bounds the loop that receives frames.
constexpr int kMaxErrorsPerPacket = 64;

// Passes through the decoder in `opaque`, from a packet to its frame.
struct PacketTag {
  uint64_t index : 63;
  uint64_t is_hidden : 1;
};

// A display matrix maps (x, y) to (m[0] x + m[3] y, m[1] x + m[4] y). Rounds to a right angle.
Orientation ParseDisplayMatrix(const uint8_t* data) {
  int32_t m[5];
  std::memcpy(m, data, sizeof(m));
  if (std::abs(int64_t{m[1]}) > std::abs(int64_t{m[0]})) return {true, m[3] < 0, m[1] < 0};
  return {false, m[0] < 0, m[4] < 0};
}

}  // namespace

absl::StatusOr<VideoDecoder> VideoDecoder::Open(const AVCodecParameters& codec, int thread_count) {
  VideoDecoder decoder;
  const AVCodec* av_codec = avcodec_find_decoder(codec.codec_id);
  decoder.context_.reset(avcodec_alloc_context3(av_codec));
  AVCodecContext* context = decoder.context_.get();
  context->max_pixels = kMaxPaddedPixels;
  context->thread_count = thread_count;
  context->flags |= AV_CODEC_FLAG_COPY_OPAQUE;
  // This decoder otherwise ignores a corrupt scan. In others, the flag also rejects the malformed
  // metadata that many cameras send.
  if (codec.codec_id == AV_CODEC_ID_MJPEG) context->err_recognition |= AV_EF_EXPLODE;
  if (av_codec == nullptr || avcodec_parameters_to_context(context, &codec) < 0 ||
      avcodec_open2(context, av_codec, nullptr) < 0) {
    return InvalidArgument("its video, in ", avcodec_get_name(codec.codec_id),
                           ", cannot be decoded");
  }
  // This decoder itself withholds frames until a key frame or a completed intra refresh.
  decoder.has_reference_ = codec.codec_id == AV_CODEC_ID_H264;
  const AVPacketSideData* matrix = av_packet_side_data_get(
      codec.coded_side_data, codec.nb_coded_side_data, AV_PKT_DATA_DISPLAYMATRIX);
  if (matrix != nullptr) decoder.orientation_ = ParseDisplayMatrix(matrix->data);
  return decoder;
}

std::vector<Picture> VideoDecoder::Decode(AVPacket& packet) {
  const int64_t index = packet_count_++;
  if ((packet.flags & AV_PKT_FLAG_KEY) != 0 && !first_decodable_packet_)
    first_decodable_packet_ = index;
  if ((packet.flags & AV_PKT_FLAG_CORRUPT) != 0) RecordCorruptPacket(index);
  // libavcodec would drop a hidden key frame before AddFrame could see it.
  packet.opaque = std::bit_cast<void*>(
      PacketTag{static_cast<uint64_t>(index), (packet.flags & AV_PKT_FLAG_DISCARD) != 0});
  packet.flags &= ~AV_PKT_FLAG_DISCARD;
  return SendPacket(&packet);
}

std::vector<Picture> VideoDecoder::Flush() {
  std::vector<Picture> pictures = SendPacket(nullptr);
  deinterlacer_.Flush(pictures);
  return pictures;
}

std::vector<Picture> VideoDecoder::SendPacket(const AVPacket* packet) {
  // With frame threads, an error belongs to the oldest packet in flight.
  const int delay = context_->active_thread_type == FF_THREAD_FRAME ? context_->thread_count : 1;
  const int64_t oldest_packet = packet_count_ - delay + (packet == nullptr ? 1 : 0);
  const auto record_error = [&] {
    RecordCorruptPacket(
        std::min(std::max(oldest_packet, max_decoded_packet_ + 1), packet_count_ - 1));
  };
  const int send_result = avcodec_send_packet(context_.get(), packet);
  if (send_result < 0) record_error();
  std::vector<Picture> pictures;
  for (int error_count = 0; error_count < kMaxErrorsPerPacket;) {
    AvFramePtr frame(av_frame_alloc());
    const int result = avcodec_receive_frame(context_.get(), frame.get());
    if (result == AVERROR(EAGAIN) || result == AVERROR_EOF) break;
    if (result >= 0) {
      AddFrame(std::move(frame), pictures);
    } else {
      record_error();
      ++error_count;
    }
  }
  return pictures;
}

void VideoDecoder::RecordCorruptPacket(int64_t packet_index) {
  if (!first_decodable_packet_ || packet_index < *first_decodable_packet_) return;
  corrupt_packets_.insert(packet_index);
  // A live camera may send corrupt packets indefinitely; only the first and the latest matter.
  if (std::ssize(corrupt_packets_) > kMaxKeyFrameInterval)
    corrupt_packets_.erase(std::next(corrupt_packets_.begin()));
}

void VideoDecoder::AddFrame(AvFramePtr frame, std::vector<Picture>& output) {
  const auto tag = std::bit_cast<PacketTag>(frame->opaque);
  Picture picture{.packet_index = static_cast<int64_t>(tag.index),
                  .reorder_depth = context_->has_b_frames,
                  .is_key = (frame->flags & AV_FRAME_FLAG_KEY) != 0};
  max_decoded_packet_ = std::max(max_decoded_packet_, picture.packet_index);
  const bool can_resume = picture.is_key || dropped_count_ >= kMaxKeyFrameInterval;
  if (!has_reference_ && !can_resume && frame->pict_type != AV_PICTURE_TYPE_I) {
    ++dropped_count_;
    return;
  }
  has_reference_ = true;
  first_decodable_packet_ = first_decodable_packet_.value_or(picture.packet_index);

  if (frame->decode_error_flags != 0 || (frame->flags & AV_FRAME_FLAG_CORRUPT) != 0)
    RecordCorruptPacket(picture.packet_index);
  if (can_resume) {
    picture.is_recovered = std::erase_if(corrupt_packets_, [&](int64_t index) {
                             return index < picture.packet_index;
                           }) > 0;
  }
  // After a lost key frame, earlier pictures may be displayed among the corrupt ones.
  is_dropping_ = (is_dropping_ && !can_resume) ||
                 (has_corrupt_packets() && *corrupt_packets_.begin() <= picture.packet_index);
  picture.is_corrupt = is_dropping_;
  dropped_count_ = is_dropping_ && !can_resume ? dropped_count_ + 1 : 0;
  if (tag.is_hidden != 0) return;

  // H.264 and HEVC state it in some frames only. A JPEG's is from EXIF, which is ignored.
  const AVFrameSideData* matrix = av_frame_get_side_data(frame.get(), AV_FRAME_DATA_DISPLAYMATRIX);
  if (matrix != nullptr && context_->codec_id != AV_CODEC_ID_MJPEG)
    orientation_ = ParseDisplayMatrix(matrix->data);
  picture.is_interlaced = (frame->flags & AV_FRAME_FLAG_INTERLACED) != 0;
  picture.orientation = orientation_;
  if (frame->pts != AV_NOPTS_VALUE) picture.pts = frame->pts;
  picture.frame = std::move(frame);
  deinterlacer_.Push(std::move(picture), output);
}

}  // namespace epipole
