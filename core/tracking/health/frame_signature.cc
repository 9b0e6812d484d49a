#include "core/tracking/health/frame_signature.h"

#include <algorithm>
#include <opencv2/imgproc.hpp>

#include "core/media/image/cell_means.h"
#include "core/media/image/codec.h"

namespace epipole {
namespace {

constexpr double kSameContentLevels = 1.5;

// A small marker on a uniform background changes no cell much, but exceeds this contrast.
constexpr double kMaxBlankContrastLevels = 8;
constexpr double kMaxBlankContrastSigmas = 12;
// A uniform JPEG takes 0.016 to 0.03 bytes per pixel, beside its tables.
constexpr double kMaxBlankJpegBytesPerPixel = 0.04;
constexpr double kJpegHeaderBytes = 1024;
// Sensor noise changes these first bytes of a scan; a moving object rarely does.
constexpr size_t kScanPrefixBytes = 128;
constexpr size_t kMaxHashedDetections = 64;

bool IsBlank(const cv::Mat& pixels, std::span<const uint32_t> cells) {
  if (!AreCellsUniform(cells)) return false;
  cv::Mat smoothed;
  cv::blur(pixels, smoothed, {3, 3}, {-1, -1}, cv::BORDER_REFLECT | cv::BORDER_ISOLATED);
  std::vector<cv::Mat> channels;
  cv::split(smoothed, channels);
  return std::ranges::all_of(channels, [](const cv::Mat& channel) {
    double min = 0;
    double max = 0;
    cv::minMaxLoc(channel, &min, &max);
    cv::Scalar mean;
    cv::Scalar sigma;
    cv::meanStdDev(channel, mean, sigma);
    return max - min <= kMaxBlankContrastLevels + kMaxBlankContrastSigmas * sigma[0];
  });
}

uint32_t HashBytes(std::string_view bytes) {
  return static_cast<uint32_t>(std::hash<std::string_view>()(bytes));
}

FrameSignature ComputeJpegSignature(const EncodedJpeg& jpeg) {
  // Cameras write a timestamp or a frame counter before the scan.
  const size_t scan_start = jpeg.bytes.find("\xFF\xDA");
  const std::string_view scan = jpeg.bytes.substr(scan_start == jpeg.bytes.npos ? 0 : scan_start);
  FrameSignature signature{{HashBytes(scan.substr(0, kScanPrefixBytes)), HashBytes(scan)}};
  if (static_cast<double>(scan.size()) >
      kJpegHeaderBytes + kMaxBlankJpegBytesPerPixel * jpeg.size.area()) {
    return signature;
  }
  // The step reports a corrupt JPEG. The reduced image rules out most others cheaply.
  for (const int reduction : {kMaxJpegReduction, 1}) {
    const auto decoded = DecodeJpegRoi(jpeg.bytes, {{}, jpeg.size}, reduction);
    if (!decoded.ok() || !IsBlank(decoded->pixels, ComputeCellMeans(decoded->pixels)))
      return signature;
  }
  signature.is_blank = true;
  return signature;
}

}  // namespace

FrameSignature ComputeSignature(const Frame& frame) {
  const Image& image = frame.image;
  if (image.jpeg() != nullptr) return ComputeJpegSignature(*image.jpeg());
  if (image.on_gpu()) return {std::get<DeviceBuffer>(image.data).cell_means};
  if (image.size().empty()) return {};
  FrameSignature signature{ComputeCellMeans(image.pixels())};
  signature.is_blank = IsBlank(image.pixels(), signature.cells);
  return signature;
}

FrameSignature ComputeSignature(std::span<const Detection> detections) {
  FrameSignature signature;
  for (const Detection& detection :
       detections.first(std::min(detections.size(), kMaxHashedDetections))) {
    signature.cells.push_back(
        HashBytes({reinterpret_cast<const char*>(&detection.box), sizeof(detection.box)}));
  }
  return signature;
}

double ComputeChangedFraction(std::span<const uint32_t> a, std::span<const uint32_t> b) {
  if (a.size() != b.size() || a.empty()) return 1;
  double changed_count = 0;
  for (size_t i = 0; i < a.size(); ++i) changed_count += a[i] != b[i] ? 1 : 0;
  return changed_count / static_cast<double>(a.size());
}

bool IsSameContent(std::span<const uint32_t> a, std::span<const uint32_t> b) {
  const bool has_means = a.size() == FrameSignature::kMaxCells;
  return !a.empty() && std::ranges::equal(a, b, [&](double x, double y) {
    return std::abs(x - y) <= (has_means ? kSameContentLevels * kernels::kCellUnitsPerLevel : 0);
  });
}

}  // namespace epipole
