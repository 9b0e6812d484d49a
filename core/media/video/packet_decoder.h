#pragma once

#include <memory>
#include <set>

#include "core/media/video/bitstream_parser.h"
#include "core/media/video/ffmpeg.h"

namespace epipole {

// libavcodec's H.264 or H.265 decoder, made to output each picture with its own packet, in decoding
// order. Its own reordering would delay a picture by the depth that the stream states, even beyond
// the decoding timestamps, and would drop a picture if the stream states none.
class PacketDecoder {
 public:
  // With `use_gpu`, libavcodec itself falls back to software if NVDEC is unavailable, is out of
  // memory, or does not support the stream.
  static absl::StatusOr<std::unique_ptr<PacketDecoder>> Open(VideoCodec codec, bool use_gpu);

  // Returns null for a first field, and for a picture that libavcodec withholds after a start.
  absl::StatusOr<AvFramePtr> Decode(const CodedPicture& picture);
  // Discards the reference pictures.
  void Reset() { avcodec_flush_buffers(context_.get()); }

  // The picture order count of the latest picture, even if it was corrupt.
  int order_count() const { return parser_->output_picture_number; }
  // Whether libavcodec allocated substitutes for reference pictures of the latest picture.
  bool has_substituted_references() const { return allocation_count_ > 1; }
  bool on_gpu() const { return context_->pix_fmt == AV_PIX_FMT_CUDA; }
  // Why NVDEC is not in use although it was requested; otherwise empty.
  const std::string& fallback_cause() const { return fallback_cause_; }
  // The number of NVDEC's surfaces, or 0.
  int GetGpuSurfaceCount() const;
  // The size of libavcodec's pool of host pictures, which never shrinks.
  size_t allocated_bytes() const { return allocated_bytes_; }

 private:
  struct ParserDeleter {
    void operator()(AVCodecParserContext* parser) const { av_parser_close(parser); }
  };

  static int AllocateFrame(AVCodecContext* context, AVFrame* frame, int flags);
  absl::Status SendPacket(const AVPacket& packet, AvFramePtr& output);

  AvCodecPtr context_;
  AvCodecPtr parser_context_;
  std::unique_ptr<AVCodecParserContext, ParserDeleter> parser_;
  std::string fallback_cause_;
  std::set<const uint8_t*> allocated_buffers_;
  size_t allocated_bytes_ = 0;
  int allocation_count_ = 0;  // For the latest picture.
};

}  // namespace epipole
