#include "core/media/video/packet_decoder.h"

#include <algorithm>

#include "core/media/video/nvdec.h"

namespace epipole {
namespace {

// In a packet by itself, this NAL unit makes the H.264 decoder output one delayed picture, and
// changes nothing else.
constexpr std::string_view kH264EndOfSequence("\0\0\1\x0a", 4);
constexpr int kMaxH264Delay = 15;

absl::Status MakeDecodingError(int error) {
  return InvalidArgument(error == AVERROR_INVALIDDATA
                             ? "it is corrupt, or a picture that it refers to was lost"
                             : FormatAvError(error));
}

absl::StatusOr<AvPacketPtr> CopyToAvPacket(std::string_view data) {
  AvPacketPtr packet(av_packet_alloc());
  const int result = av_new_packet(packet.get(), std::min<size_t>(data.size(), INT_MAX));
  if (result < 0) return MakeDecodingError(result);
  std::ranges::copy(data, packet->data);
  return packet;
}

}  // namespace

absl::StatusOr<std::unique_ptr<PacketDecoder>> PacketDecoder::Open(VideoCodec codec, bool use_gpu) {
  InitialiseFfmpeg();
  const AVCodecID id = codec == VideoCodec::kH264 ? AV_CODEC_ID_H264 : AV_CODEC_ID_HEVC;
  const AVCodec* av_codec = avcodec_find_decoder(id);
  auto decoder = std::make_unique<PacketDecoder>();
  decoder->parser_.reset(av_parser_init(id));
  decoder->parser_->flags |= PARSER_FLAG_COMPLETE_FRAMES;
  decoder->parser_context_.reset(avcodec_alloc_context3(av_codec));
  decoder->context_.reset(avcodec_alloc_context3(av_codec));
  AVCodecContext& context = *decoder->context_;
  context.opaque = decoder.get();
  context.get_buffer2 = AllocateFrame;
  context.max_pixels = kMaxPaddedPixels;
  context.thread_count = 1;
  context.flags |= AV_CODEC_FLAG_UNALIGNED;
  context.export_side_data |= AV_CODEC_EXPORT_DATA_FILM_GRAIN;  // Instead of applying it.
  // The H.265 decoder otherwise skips a corrupt slice silently. The H.264 decoder flags the frame.
  if (codec == VideoCodec::kH265) context.err_recognition |= AV_EF_EXPLODE;
  if (use_gpu) context.hw_device_ctx = CreateCudaDevice();
  if (use_gpu && context.hw_device_ctx == nullptr)
    decoder->fallback_cause_ = "FFmpeg cannot open a CUDA device";
  const int result = avcodec_open2(&context, av_codec, nullptr);
  if (result < 0) return MakeDecodingError(result);
  return decoder;
}

int PacketDecoder::AllocateFrame(AVCodecContext* context, AVFrame* frame, int flags) {
  auto& decoder = *static_cast<PacketDecoder*>(context->opaque);
  ++decoder.allocation_count_;
  const int result = avcodec_default_get_buffer2(context, frame, flags);
  if (result < 0 || frame->hw_frames_ctx != nullptr) return result;
  for (const AVBufferRef* buffer : frame->buf) {
    if (buffer != nullptr && decoder.allocated_buffers_.insert(buffer->data).second)
      decoder.allocated_bytes_ += buffer->size;
  }
  return result;
}

int PacketDecoder::GetGpuSurfaceCount() const {
  const AVBufferRef* frames = context_->hw_frames_ctx;
  if (frames == nullptr) return 0;
  return reinterpret_cast<AVHWFramesContext*>(frames->data)->initial_pool_size + 1;  // And output.
}

absl::Status PacketDecoder::SendPacket(const AVPacket& packet, AvFramePtr& output) {
  int error = avcodec_send_packet(context_.get(), &packet);
  // A corrupt picture may follow its error, and must not become the next packet's output.
  for (int error_count = 0; error_count < 2;) {
    AvFramePtr frame(av_frame_alloc());
    const int result = avcodec_receive_frame(context_.get(), frame.get());
    if (result == AVERROR(EAGAIN)) break;
    if (result < 0) {
      error = result;
      ++error_count;
    } else if (frame->decode_error_flags != 0 || (frame->flags & AV_FRAME_FLAG_CORRUPT) != 0) {
      error = AVERROR_INVALIDDATA;
    } else {
      av_frame_side_data_free(&frame->side_data, &frame->nb_side_data);
      output = std::move(frame);
    }
  }
  return error < 0 ? MakeDecodingError(error) : absl::OkStatus();
}

absl::StatusOr<AvFramePtr> PacketDecoder::Decode(const CodedPicture& picture) {
  ASSIGN_OR_RETURN(const AvPacketPtr packet, CopyToAvPacket(picture.annex_b));
  uint8_t* parsed_data = nullptr;
  int parsed_size = 0;
  av_parser_parse2(parser_.get(), parser_context_.get(), &parsed_data, &parsed_size, packet->data,
                   packet->size, AV_NOPTS_VALUE, AV_NOPTS_VALUE, /*pos=*/0);

  // With this delay, the H.264 decoder outputs a picture only on request.
  const bool is_h264 = context_->codec_id == AV_CODEC_ID_H264;
  if (is_h264) context_->has_b_frames = kMaxH264Delay;
  allocation_count_ = 0;
  TakeDecoderErrors();
  AvFramePtr frame;
  absl::Status status = SendPacket(*packet, frame);
  if (context_->hw_device_ctx != nullptr && !on_gpu() && fallback_cause_.empty())
    fallback_cause_ = "NVDEC is unavailable for this stream: " + TakeDecoderErrors();
  if (is_h264 && !picture.lacks_second_field) {
    ASSIGN_OR_RETURN(const AvPacketPtr request, CopyToAvPacket(kH264EndOfSequence));
    status.Update(SendPacket(*request, frame));
  }
  if (!status.ok()) return status;
  return frame;
}

}  // namespace epipole
