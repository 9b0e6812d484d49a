#include "core/media/video/frame_converter.h"

#include <algorithm>
#include <cmath>
#include <opencv2/core.hpp>

namespace epipole {
namespace {

// Scaling to even sizes leaves sample aspect ratios such as 1280:1281.
constexpr double kSquarePixelTolerance = 0.02;
// ITU-R BT.601's ratios give display sizes 2.3% wider than the usual 4:3 and 16:9 ones.
constexpr double kDisplayAspectTolerance = 0.03;
// swscale's SIMD code writes whole groups of this many pixels.
constexpr int kScalerAlignmentPx = 16;
constexpr int kPixelsPerScalerThread = 500'000;

cv::Size TransposeSize(cv::Size size, const Orientation& orientation) {
  return orientation.is_transposed ? cv::Size(size.height, size.width) : size;
}

cv::Mat ApplyOrientation(cv::Mat pixels, const Orientation& orientation) {
  const auto [is_transposed, is_flipped_x, is_flipped_y] = orientation;
  if (is_transposed) pixels = pixels.t();
  if (is_flipped_x || is_flipped_y)
    cv::flip(pixels, pixels, !is_flipped_x ? 0 : is_flipped_y ? -1 : 1);
  return pixels.isContinuous() ? pixels : pixels.clone();
}

}  // namespace

FrameConverter::FrameConverter(FrameGeometry geometry, int thread_count)
    : geometry_(geometry), thread_count_(thread_count), scaler_(sws_alloc_context()) {
  scaler_->flags = SWS_BICUBIC;
}

Orientation FrameConverter::GetOrientation(const Picture& picture) const {
  return geometry_.ignores_rotation ? Orientation() : picture.orientation;
}

cv::Size FrameConverter::GetScaledSize(const Picture& picture) const {
  const cv::Size stored(picture.frame->width, picture.frame->height);
  const AVRational ratio = picture.frame->sample_aspect_ratio;
  if (!geometry_.camera_size || ratio.num <= 0 || ratio.den <= 0 || ratio.num == ratio.den)
    return stored;
  const double display_width = stored.width * av_q2d(ratio);
  const cv::Size size = TransposeSize(*geometry_.camera_size, GetOrientation(picture));
  if (size.empty()) {
    if (std::abs(av_q2d(ratio) - 1) < kSquarePixelTolerance) return stored;
    return {static_cast<int>(std::clamp(std::round(display_width), 1.0, 1e6)), stored.height};
  }
  // Some players scale the width, and others the height.
  const bool is_display_size =
      (size.width == stored.width || size.height == stored.height) &&
      std::abs(size.aspectRatio() * stored.height / display_width - 1) < kDisplayAspectTolerance;
  return is_display_size ? size : stored;
}

cv::Size FrameConverter::GetOutputSize(const Picture& picture) const {
  return TransposeSize(GetScaledSize(picture), GetOrientation(picture));
}

std::optional<std::string> FrameConverter::GetAspectWarning(const Picture& picture) const {
  const cv::Size size = GetOutputSize(picture);
  const cv::Size stored =
      TransposeSize({picture.frame->width, picture.frame->height}, GetOrientation(picture));
  if (size == stored || size == geometry_.camera_size) return std::nullopt;
  return absl::StrCat("its pixels are not square; boxes refer to the displayed size, ", size.width,
                      "x", size.height, ", unless cameras.json gives the stored size, ",
                      stored.width, "x", stored.height);
}

absl::StatusOr<cv::Mat> FrameConverter::Convert(const Picture& picture) {
  return Convert(picture, GetScaledSize(picture), GetOrientation(picture));
}

absl::StatusOr<cv::Mat> FrameConverter::Convert(const Picture& picture, cv::Size size,
                                                const Orientation& orientation) {
  RETURN_IF_ERROR(ValidateImageSize(picture.frame->width, picture.frame->height));
  RETURN_IF_ERROR(ValidateImageSize(size.width, size.height));

  const AvFramePtr source(av_frame_clone(picture.frame.get()));
  // swscale refuses to convert between interlaced and progressive frames, and between some
  // primaries and transfer functions; it is to change none of them.
  source->flags &= ~AV_FRAME_FLAG_INTERLACED;
  source->color_primaries = AVCOL_PRI_UNSPECIFIED;
  source->color_trc = AVCOL_TRC_UNSPECIFIED;
  av_frame_side_data_free(&source->side_data, &source->nb_side_data);
  if (sws_test_colorspace(source->colorspace, /*output=*/0) == 0)
    source->colorspace = AVCOL_SPC_UNSPECIFIED;

  // The extra row absorbs writes past the end of the last one.
  const cv::Mat padded(size.height + 1, FFALIGN(size.width, kScalerAlignmentPx), CV_8UC3);
  const AvFramePtr destination(av_frame_alloc());
  destination->format = AV_PIX_FMT_BGR24;
  destination->width = size.width;
  destination->height = size.height;
  destination->data[0] = padded.data;
  destination->linesize[0] = static_cast<int>(padded.step);
  scaler_->threads = std::clamp(size.area() / kPixelsPerScalerThread, 1, thread_count_);
  const int result = sws_scale_frame(scaler_.get(), destination.get(), source.get());
  if (result < 0)
    return InvalidArgument("its frames cannot be converted to BGR: ", FormatAvError(result));
  return ApplyOrientation(padded(cv::Rect({}, size)), orientation);
}

}  // namespace epipole
