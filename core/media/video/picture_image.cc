#include "core/media/video/picture_image.h"

#include <array>

#include "core/media/image/device_image.h"
#include "core/media/video/deinterlacer.h"
#include "core/media/video/nvdec.h"

namespace epipole {
namespace {

std::optional<PixelFormat> FindYuvFormat(const AVFrame& frame) {
  const int format =
      frame.format == AV_PIX_FMT_CUDA
          ? reinterpret_cast<AVHWFramesContext*>(frame.hw_frames_ctx->data)->sw_format
          : frame.format;
  if (format == AV_PIX_FMT_NV12) return PixelFormat::kNv12;
  if (format == AV_PIX_FMT_YUV420P || format == AV_PIX_FMT_YUVJ420P) return PixelFormat::kI420;
  return std::nullopt;
}

std::optional<ColourSpace::Matrix> FindColourMatrix(const AVFrame& frame) {
  switch (frame.colorspace) {
    case AVCOL_SPC_UNSPECIFIED:  // As swscale assumes.
    case AVCOL_SPC_RESERVED:
    case AVCOL_SPC_BT470BG:
    case AVCOL_SPC_SMPTE170M:
      return ColourSpace::Matrix::kBt601;
    case AVCOL_SPC_BT709:
      return ColourSpace::Matrix::kBt709;
    case AVCOL_SPC_BT2020_NCL:
      return ColourSpace::Matrix::kBt2020;
    default:
      return std::nullopt;
  }
}

Image ShareFramePixels(const std::shared_ptr<AVFrame>& frame) {
  Image image;
  image.format = *FindYuvFormat(*frame);
  image.colour_space = {*FindColourMatrix(*frame), frame->color_range == AVCOL_RANGE_JPEG};
  image.owner = frame;
  const bool is_nv12 = image.format == PixelFormat::kNv12;
  ImagePlanes planes = {
      cv::Mat(frame->height, frame->width, CV_8UC1, frame->data[0], frame->linesize[0])};
  for (int i = 1; i < (is_nv12 ? 2 : 3); ++i) {
    planes[i] = cv::Mat((frame->height + 1) / 2, (frame->width + 1) / 2,
                        is_nv12 ? CV_8UC2 : CV_8UC1, frame->data[i], frame->linesize[i]);
  }
  if (frame->format == AV_PIX_FMT_CUDA) {
    image.data = DeviceBuffer{planes};
  } else {
    image.data = HostBuffer{planes};
  }
  return image;
}

absl::StatusOr<AvFramePtr> DownloadFrame(const AVFrame& frame) {
  AvFramePtr copy(av_frame_alloc());
  int result = av_hwframe_transfer_data(copy.get(), &frame, /*flags=*/0);
  if (result >= 0) result = av_frame_copy_props(copy.get(), &frame);
  if (result >= 0) result = av_frame_apply_cropping(copy.get(), AV_FRAME_CROP_UNALIGNED);
  if (result >= 0) return copy;
  return InvalidArgument("the picture cannot be copied from the GPU: ", FormatAvError(result));
}

// Interpolates within the first field. The next picture may not have arrived, and after a failover
// the previous one may not have been decoded.
Picture DeinterlaceAlone(const Picture& picture) {
  std::vector<Picture> output;
  Deinterlacer deinterlacer;
  deinterlacer.Push(picture, output);
  deinterlacer.Flush(output);
  return std::move(output.front());
}

}  // namespace

cv::Size GetCroppedSize(const AVFrame& frame) {
  return {frame.width - static_cast<int>(frame.crop_left),
          frame.height - static_cast<int>(frame.crop_top)};
}

bool CanSharePixels(const AVFrame& frame, cv::Size size, const Orientation& orientation) {
  return FindYuvFormat(frame) && FindColourMatrix(frame) && size == GetCroppedSize(frame) &&
         (frame.flags & AV_FRAME_FLAG_INTERLACED) == 0 && !orientation.is_transposed &&
         !orientation.is_flipped_x && !orientation.is_flipped_y;
}

absl::StatusOr<Image> ConvertFrameToImage(std::shared_ptr<AVFrame> frame, cv::Size size,
                                          const Orientation& orientation,
                                          FrameConverter& converter) {
  if (frame->format == AV_PIX_FMT_CUDA) {
    if (CanSharePixels(*frame, size, orientation) && frame->crop_left + frame->crop_top == 0) {
      Image image = ShareFramePixels(frame);
      if (FinishDeviceImages(std::array{&image}, GetCudaStream(*frame)).ok()) return image;
    }
    ASSIGN_OR_RETURN(frame, DownloadFrame(*frame));
  }
  if (CanSharePixels(*frame, size, orientation)) return ShareFramePixels(frame);
  ASSIGN_OR_RETURN(const cv::Mat pixels,
                   converter.Convert(DeinterlaceAlone({std::move(frame)}), size, orientation));
  return Image(pixels);
}

}  // namespace epipole
