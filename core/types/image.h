#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <opencv2/core/mat.hpp>
#include <string_view>
#include <variant>
#include <vector>

#include "cuda/pixel_format.h"

namespace epipole {

using kernels::ColourSpace;
using kernels::PixelFormat;

// Headers of an image's planes, with 8 bits per channel: the packed pixels or the luma, and then
// the chroma. NV12 has one chroma plane of two channels, and I420 two planes of one.
using ImagePlanes = std::array<cv::Mat, 3>;

struct HostBuffer {
  ImagePlanes planes;
};

// Complete pixels in GPU memory, which a kernel on any stream may read.
struct DeviceBuffer {
  ImagePlanes planes;  // The host must not dereference them.
  // FrameSignature::cells, computed by the decoder so that a step does not wait for the device.
  std::vector<uint32_t> cell_means;
};

// A JPEG of which a step decodes only the regions that it needs.
struct EncodedJpeg {
  std::string_view bytes;
  cv::Size size;
  std::string_view camera;  // For error messages.
};

// Pixels, with their format and location. A copy shares them.
struct Image {
  Image() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): grey if `pixels` has one channel.
  Image(const cv::Mat& pixels, PixelFormat colour_format = PixelFormat::kBgr)
      : data(HostBuffer{{pixels}}),
        format(pixels.channels() == 1 ? PixelFormat::kGrey : colour_format) {}
  Image(const EncodedJpeg& jpeg) : data(jpeg) {}  // NOLINT(google-explicit-constructor)

  const EncodedJpeg* jpeg() const { return std::get_if<EncodedJpeg>(&data); }
  bool on_gpu() const { return std::holds_alternative<DeviceBuffer>(data); }
  // Throws for an encoded image.
  const ImagePlanes& planes() const {
    return on_gpu() ? std::get<DeviceBuffer>(data).planes : std::get<HostBuffer>(data).planes;
  }
  // The first plane. Throws unless it is in host memory.
  cv::Mat pixels() const { return std::get<HostBuffer>(data).planes[0]; }
  cv::Size size() const { return jpeg() != nullptr ? jpeg()->size : planes()[0].size(); }

  std::variant<HostBuffer, DeviceBuffer, EncodedJpeg> data;
  PixelFormat format = PixelFormat::kBgr;
  ColourSpace colour_space;           // For YUV formats.
  std::shared_ptr<const void> owner;  // Keeps externally owned planes or bytes alive.
};

}  // namespace epipole
