#include "cli/bench/video_encoder.h"

#include <opencv2/imgproc.hpp>

#include "core/media/video/ffmpeg.h"

extern "C" {
#include <libavutil/imgutils.h>
#include <libavutil/opt.h>
}

namespace epipole::cli {
namespace {

constexpr int kNominalFps = 30;
constexpr double kBitsPerPixel = 4e6 / (1920.0 * 1080 * kNominalFps);
constexpr int64_t kMinBitRate = 500'000;

absl::Status CheckEncoderResult(int result) {
  if (result >= 0) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("cannot encode the clip: ", FormatAvError(result)));
}

absl::StatusOr<AvCodecPtr> OpenClipEncoder(cv::Size size, v1::VideoCodec codec, int picture_count,
                                           int thread_count) {
  InitialiseFfmpeg();
  const bool is_h264 = codec == v1::VIDEO_CODEC_H264;
  const AVCodec* encoder = avcodec_find_encoder_by_name(is_h264 ? "libx264" : "libx265");
  RETURN_IF_ERROR(CheckEncoderResult(encoder != nullptr ? 0 : AVERROR_ENCODER_NOT_FOUND));
  AvCodecPtr context(avcodec_alloc_context3(encoder));
  context->width = size.width;
  context->height = size.height;
  context->pix_fmt = AV_PIX_FMT_YUV420P;
  context->colorspace = AVCOL_SPC_SMPTE170M;  // As cv::cvtColor converts.
  context->color_range = AVCOL_RANGE_MPEG;
  context->framerate = {kNominalFps, 1};
  context->time_base = av_inv_q(context->framerate);
  context->bit_rate =
      std::max<int64_t>(kMinBitRate, std::llround(kBitsPerPixel * kNominalFps * size.area()));
  context->gop_size = picture_count;
  context->max_b_frames = 0;
  context->thread_count = thread_count;
  // x264's fastest preset has no CABAC, which cameras use and which costs a decoder more.
  av_opt_set(context->priv_data, "preset", is_h264 ? "superfast" : "ultrafast", 0);
  if (!is_h264) av_opt_set(context->priv_data, "x265-params", "log-level=none", 0);
  RETURN_IF_ERROR(CheckEncoderResult(avcodec_open2(context.get(), encoder, nullptr)));
  return context;
}

// A null `frame` flushes the encoder.
absl::Status EncodeClipFrame(AVCodecContext& context, const AVFrame* frame,
                             std::vector<v1::VideoPacket>& packets) {
  int result = avcodec_send_frame(&context, frame);
  const AvPacketPtr packet(av_packet_alloc());
  while (result >= 0 && (result = avcodec_receive_packet(&context, packet.get())) >= 0) {
    v1::VideoPacket& output = packets.emplace_back();
    output.set_data(packet->data, packet->size);
    output.set_pts(packet->pts);
    output.set_key_frame((packet->flags & AV_PKT_FLAG_KEY) != 0);
  }
  return CheckEncoderResult(result == AVERROR(EAGAIN) || result == AVERROR_EOF ? 0 : result);
}

}  // namespace

absl::StatusOr<std::vector<v1::VideoPacket>> EncodeGroupOfPictures(std::span<const cv::Mat> images,
                                                                   v1::VideoCodec codec,
                                                                   int thread_count) {
  const cv::Size size = images.front().size();
  if (size.width % 2 != 0 || size.height % 2 != 0) {
    return InvalidArgument("the image size is ", size.width, "x", size.height,
                           ", but --video needs an even width and height");
  }
  ASSIGN_OR_RETURN(const AvCodecPtr context,
                   OpenClipEncoder(size, codec, static_cast<int>(images.size()), thread_count));
  std::vector<v1::VideoPacket> packets;
  const AvFramePtr frame(av_frame_alloc());
  frame->format = context->pix_fmt;
  frame->width = size.width;
  frame->height = size.height;
  frame->pts = 0;
  cv::Mat planes;
  for (cv::Mat image : images) {
    if (image.size() != size) return InvalidArgument("--video needs images of one size");
    if (image.channels() == 1) cv::cvtColor(image, image, cv::COLOR_GRAY2BGR);
    cv::cvtColor(image, planes, cv::COLOR_BGR2YUV_I420);
    av_image_fill_arrays(frame->data, frame->linesize, planes.data, context->pix_fmt, size.width,
                         size.height, /*align=*/1);
    RETURN_IF_ERROR(EncodeClipFrame(*context, frame.get(), packets));
    ++frame->pts;
  }
  RETURN_IF_ERROR(EncodeClipFrame(*context, nullptr, packets));
  return packets;
}

}  // namespace epipole::cli
