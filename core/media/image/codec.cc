#include "core/media/image/codec.h"

#include <png.h>

#include <memory>
#include <opencv2/imgcodecs.hpp>

#include "core/base/limits.h"
#include "core/media/image/jpeg_reader.h"

namespace epipole {
namespace {

// ReadJpeg and ReadPng decode only the header if `pixels` is null.
absl::StatusOr<cv::Size> ReadJpeg(std::string_view bytes, cv::Mat* pixels) {
  JpegReader reader(bytes);
  ASSIGN_OR_RETURN(const cv::Size size, reader.ReadHeader());
  if (pixels == nullptr) return size;
  cv::Rect region({}, size);
  ASSIGN_OR_RETURN(*pixels, reader.ReadPixels(region, /*reduction=*/1));
  return size;
}

absl::StatusOr<cv::Size> ReadPng(std::string_view bytes, cv::Mat* pixels) {
  png_image image{.version = PNG_IMAGE_VERSION};
  const std::unique_ptr<png_image, decltype(&png_image_free)> cleanup(&image, png_image_free);
  const auto make_error = [&] { return InvalidArgument("not a valid PNG: ", image.message); };
  if (png_image_begin_read_from_memory(&image, bytes.data(), bytes.size()) == 0)
    return make_error();
  RETURN_IF_ERROR(ValidateImageSize(image.width, image.height));
  const cv::Size size(static_cast<int>(image.width), static_cast<int>(image.height));
  if (pixels == nullptr) return size;
  image.format = PNG_FORMAT_BGR;
  image.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;  // Scale 16 bits down, with no change of gamma.
  *pixels = cv::Mat::zeros(size, CV_8UC3);
  if (png_image_finish_read(&image, nullptr, pixels->data, 0, nullptr) == 0) return make_error();
  return size;
}

absl::StatusOr<cv::Size> ReadEncodedImage(ImageFormat format, std::string_view bytes,
                                          cv::Mat* pixels) {
  if (bytes.empty()) return InvalidArgument("the image has no bytes");
  return format == ImageFormat::kJpeg ? ReadJpeg(bytes, pixels) : ReadPng(bytes, pixels);
}

}  // namespace

absl::StatusOr<cv::Size> ReadImageSize(ImageFormat format, std::string_view bytes) {
  return ReadEncodedImage(format, bytes, nullptr);
}

absl::StatusOr<cv::Mat> DecodeImage(ImageFormat format, std::string_view bytes) {
  cv::Mat pixels;
  RETURN_IF_ERROR(ReadEncodedImage(format, bytes, &pixels).status());
  return pixels;
}

bool SupportsRoiDecode(std::string_view jpeg) {
  JpegReader reader(jpeg);
  return jpeg.ends_with("\xFF\xD9") && reader.ReadHeader().ok() && reader.SupportsRegions();
}

absl::StatusOr<DecodedRoi> DecodeJpegRoi(std::string_view jpeg, cv::Rect requested, int reduction) {
  JpegReader reader(jpeg);
  ASSIGN_OR_RETURN(const cv::Size size, reader.ReadHeader());
  // Chroma is interpolated from neighbours, so a region's border differs from a full decode.
  constexpr int kBorderPx = 4;
  const auto to_roi_start = [&](int pixel) { return std::max(0, pixel / reduction - kBorderPx); };
  const auto to_roi_end = [&](int pixel, int length) {
    return (std::min(pixel + kBorderPx * reduction, length) + reduction - 1) / reduction;
  };
  if ((requested & cv::Rect({}, size)).empty())
    return InvalidArgument("the requested region is outside the JPEG");
  cv::Rect region(cv::Point(to_roi_start(requested.x), to_roi_start(requested.y)),
                  cv::Point(to_roi_end(requested.br().x, size.width),
                            to_roi_end(requested.br().y, size.height)));
  ASSIGN_OR_RETURN(const cv::Mat pixels, reader.ReadPixels(region, reduction));
  return DecodedRoi{pixels, region.tl(), reduction};
}

std::string EncodeJpeg(const cv::Mat& grey_or_bgr, int quality) {
  std::vector<uint8_t> bytes;
  cv::imencode(".jpg", grey_or_bgr, bytes, {cv::IMWRITE_JPEG_QUALITY, quality});
  return {bytes.begin(), bytes.end()};
}

}  // namespace epipole
