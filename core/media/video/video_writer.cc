#include "core/media/video/video_writer.h"

#include <algorithm>
#include <opencv2/core.hpp>

#include "core/media/video/ffmpeg.h"

namespace epipole {

// Its methods return FFmpeg's error codes.
class VideoWriter::Encoder {
 public:
  ~Encoder() { Finish(); }

  int Open(const std::filesystem::path& path, cv::Size size, double fps) {
    InitialiseFfmpeg();
    const std::string url = "file:" + path.string();
    int result =
        avformat_alloc_output_context2(std::out_ptr(format_), nullptr, nullptr, url.c_str());
    if (result < 0) return result;
    const AVCodec* codec = avcodec_find_encoder(AV_CODEC_ID_H264);
    if (codec == nullptr) return AVERROR_ENCODER_NOT_FOUND;
    context_.reset(avcodec_alloc_context3(codec));
    context_->width = size.width & ~1;
    context_->height = size.height & ~1;
    context_->pix_fmt = AV_PIX_FMT_YUV420P;
    context_->colorspace = AVCOL_SPC_SMPTE170M;
    context_->color_range = AVCOL_RANGE_MPEG;
    context_->framerate = av_d2q(fps, kMaxRateTerm);
    context_->time_base = av_inv_q(context_->framerate);
    context_->thread_count = 0;
    if ((format_->oformat->flags & AVFMT_GLOBALHEADER) != 0)
      context_->flags |= AV_CODEC_FLAG_GLOBAL_HEADER;
    if (result = avcodec_open2(context_.get(), codec, nullptr); result < 0) return result;

    AVStream* stream = avformat_new_stream(format_.get(), nullptr);
    stream->time_base = context_->time_base;
    stream->avg_frame_rate = context_->framerate;
    if (result = avcodec_parameters_from_context(stream->codecpar, context_.get()); result < 0)
      return result;
    if (result = avio_open(&format_->pb, url.c_str(), AVIO_FLAG_WRITE); result < 0) return result;
    result = avformat_write_header(format_.get(), nullptr);
    has_header_ = result >= 0;
    return result;
  }

  int Write(const cv::Mat& bgr) {
    if (bgr.type() != CV_8UC3 || (bgr.cols & ~1) != context_->width ||
        (bgr.rows & ~1) != context_->height) {
      return AVERROR(EINVAL);
    }
    // A copy, because swscale's SIMD code reads past the end of an unpadded image.
    const AvFramePtr source = MakeFrame(AV_PIX_FMT_BGR24);
    if (const int result = av_frame_get_buffer(source.get(), 0); result < 0) return result;
    const cv::Size size(context_->width, context_->height);
    bgr(cv::Rect({}, size)).copyTo(cv::Mat(size, CV_8UC3, source->data[0], source->linesize[0]));

    const AvFramePtr frame = MakeFrame(context_->pix_fmt);
    frame->colorspace = context_->colorspace;
    frame->color_range = context_->color_range;
    frame->pts = frame_count_++;
    scaler_->flags = SWS_BICUBIC;
    const int result = sws_scale_frame(scaler_.get(), frame.get(), source.get());
    return result < 0 ? result : Encode(frame.get());
  }

  // Attempts every step, and returns the first failure.
  int Finish() {
    if (!format_) return 0;
    int result = 0;
    const auto update_result = [&](int step_result) { result = result < 0 ? result : step_result; };
    if (std::exchange(has_header_, false)) {
      update_result(Encode(nullptr));
      update_result(av_write_trailer(format_.get()));
    }
    update_result(avio_closep(&format_->pb));
    return result;
  }

 private:
  static constexpr int kMaxRateTerm = 100'000;

  AvFramePtr MakeFrame(AVPixelFormat format) const {
    AvFramePtr frame(av_frame_alloc());
    frame->format = format;
    frame->width = context_->width;
    frame->height = context_->height;
    return frame;
  }

  // A null `frame` flushes the encoder.
  int Encode(const AVFrame* frame) {
    int result = avcodec_send_frame(context_.get(), frame);
    const AvPacketPtr packet(av_packet_alloc());
    while (result >= 0) {
      result = avcodec_receive_packet(context_.get(), packet.get());
      if (result == AVERROR(EAGAIN) || result == AVERROR_EOF) return 0;
      if (result < 0) break;
      packet->duration = 1;
      av_packet_rescale_ts(packet.get(), context_->time_base, format_->streams[0]->time_base);
      result = av_write_frame(format_.get(), packet.get());
    }
    return result;
  }

  struct FormatDeleter {
    void operator()(AVFormatContext* format) const { avformat_free_context(format); }
  };

  std::unique_ptr<AVFormatContext, FormatDeleter> format_;
  AvCodecPtr context_;
  AvScalerPtr scaler_{sws_alloc_context()};
  int64_t frame_count_ = 0;
  bool has_header_ = false;
};

VideoWriter::VideoWriter(std::filesystem::path path, double fps)
    : path_(std::move(path)), fps_(fps) {}
VideoWriter::VideoWriter(VideoWriter&&) noexcept = default;
VideoWriter& VideoWriter::operator=(VideoWriter&&) noexcept = default;
VideoWriter::~VideoWriter() = default;

absl::Status VideoWriter::RecordResult(int av_result) {
  if (av_result < 0) {
    status_.Update(absl::InternalError(
        absl::StrCat("cannot write the video ", path_.string(), ": ", FormatAvError(av_result))));
  }
  return status_;
}

absl::Status VideoWriter::Write(const cv::Mat& bgr) {
  RETURN_IF_ERROR(status_);
  if (!encoder_) {
    encoder_ = std::make_unique<Encoder>();
    RETURN_IF_ERROR(RecordResult(encoder_->Open(path_, bgr.size(), fps_)));
  }
  return RecordResult(encoder_->Write(bgr));
}

absl::Status VideoWriter::Close() { return RecordResult(encoder_ ? encoder_->Finish() : 0); }

}  // namespace epipole
