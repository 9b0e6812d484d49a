#include "core/media/image/device_image.h"

#include <opencv2/imgproc.hpp>
#include <stdexcept>

#include "core/media/image/cell_means.h"
#include "core/media/image/codec.h"

#ifdef EPIPOLE_WITH_CUDA
#include "cuda/jpeg.h"
#include "cuda/planes.h"
#endif

namespace epipole {
namespace {

absl::Status MakeDeviceImageError(std::string_view cause) {
  return absl::InternalError(absl::StrCat("cannot read an image in GPU memory: ", cause));
}

#ifdef EPIPOLE_WITH_CUDA
absl::Status SetCellMeans(std::span<const uint32_t> means, Image& image) {
  std::get<DeviceBuffer>(image.data).cell_means.assign(means.begin(), means.end());
  if (!AreCellsUniform(means)) return absl::OkStatus();
  ASSIGN_OR_RETURN(image, DownloadImage(image));
  return absl::OkStatus();
}
#endif

cv::Mat ConvertYuvImageToBgr(const Image& image) {
  const auto& [luma, second, third] = image.planes();
  const bool is_interleaved = image.format == PixelFormat::kNv12;
  cv::Mat bgr(luma.size(), CV_8UC3);
  for (int y = 0; y < bgr.rows; ++y) {
    const uint8_t* luma_row = luma.ptr(y);
    const uint8_t* cb = second.ptr(y / 2);
    const uint8_t* cr = is_interleaved ? cb + 1 : third.ptr(y / 2);
    uint8_t* pixel = bgr.ptr(y);
    for (int x = 0; x < bgr.cols; ++x, pixel += 3) {
      const int chroma = x / 2 * second.channels();
      const float yuv[3] = {static_cast<float>(luma_row[x]), static_cast<float>(cb[chroma]),
                            static_cast<float>(cr[chroma])};
      kernels::ConvertYuvToRgb(yuv, image.colour_space, pixel);
      std::swap(pixel[0], pixel[2]);
    }
  }
  return bgr;
}

}  // namespace

absl::Status FinishDeviceImages(std::span<Image* const> images,
                                [[maybe_unused]] void* cuda_stream) try {
  std::vector<kernels::PlaneView> planes;
  for (const Image* image : images) {
    if (image->on_gpu()) planes.push_back(MakePlaneView(image->planes()[0]));
  }
  if (planes.empty()) return absl::OkStatus();
#ifdef EPIPOLE_WITH_CUDA
  const std::vector<uint32_t> means =
      kernels::ComputeCellMeansOnGpu(planes, static_cast<cudaStream_t>(cuda_stream));
  size_t offset = 0;
  for (Image* image : images) {
    if (!image->on_gpu()) continue;
    RETURN_IF_ERROR(SetCellMeans(std::span(means).subspan(offset, kernels::kCellCount), *image));
    offset += kernels::kCellCount;
  }
  return absl::OkStatus();
#else
  return MakeDeviceImageError("this build has no CUDA");
#endif
} catch (const std::runtime_error& error) {
  return MakeDeviceImageError(error.what());
}

absl::StatusOr<Image> DownloadImage(const Image& image) try {
  if (!image.on_gpu()) return image;
#ifdef EPIPOLE_WITH_CUDA
  ImagePlanes planes;
  for (size_t i = 0; i < planes.size(); ++i) {
    const cv::Mat& source = image.planes()[i];
    if (source.empty()) continue;
    planes[i].create(source.size(), source.type());
    kernels::DownloadPlane(MakePlaneView(source), planes[i].data);
  }
  Image copy = image;
  copy.data = HostBuffer{planes};
  copy.owner = nullptr;
  return copy;
#else
  return MakeDeviceImageError("this build has no CUDA");
#endif
} catch (const std::runtime_error& error) {
  return MakeDeviceImageError(error.what());
}

absl::StatusOr<cv::Mat> ConvertToBgr(const Image& image) {
  if (image.jpeg() != nullptr) return DecodeImage(ImageFormat::kJpeg, image.jpeg()->bytes);
  ASSIGN_OR_RETURN(const Image host_image, DownloadImage(image));
  const cv::Mat pixels = host_image.pixels();
  if (kernels::IsYuv(image.format)) return ConvertYuvImageToBgr(host_image);
  if (image.format == PixelFormat::kBgr || pixels.empty())
    return image.on_gpu() ? pixels : pixels.clone();
  cv::Mat bgr;
  cv::cvtColor(pixels, bgr,
               image.format == PixelFormat::kRgb ? cv::COLOR_RGB2BGR : cv::COLOR_GRAY2BGR);
  return bgr;
}

std::vector<std::optional<Image>> DecodeJpegsOnGpu(std::span<const EncodedJpeg> jpegs) try {
  std::vector<std::optional<Image>> images(jpegs.size());
#ifdef EPIPOLE_WITH_CUDA
  if (jpegs.empty()) return images;
  std::vector<kernels::JpegInput> inputs;
  for (const EncodedJpeg& jpeg : jpegs)
    inputs.push_back({jpeg.bytes, jpeg.size.width, jpeg.size.height});
  const std::vector<kernels::JpegOutput> outputs = kernels::DecodeJpegBatch(inputs);
  for (size_t i = 0; i < jpegs.size(); ++i) {
    if (outputs[i].pixels == nullptr) continue;
    Image image;
    image.data = DeviceBuffer{{cv::Mat(jpegs[i].size, CV_8UC3, outputs[i].pixels.get())}};
    image.owner = outputs[i].pixels;
    if (SetCellMeans(outputs[i].cell_means, image).ok()) images[i] = std::move(image);
  }
#endif
  return images;
} catch (const std::runtime_error&) {
  return std::vector<std::optional<Image>>(jpegs.size());
}

}  // namespace epipole
