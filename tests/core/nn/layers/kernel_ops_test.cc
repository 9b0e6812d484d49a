#include "core/nn/layers/kernel_ops.h"

#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>
#include <random>

#include "absl/strings/str_format.h"
#include "bench/goldens.h"
#include "core/tracking/sot/search_query.h"
#include "cuda/peaks.h"
#include "tests/support/data.h"

namespace epipole {
namespace {

using kernels::Resampling;

// Returns an RGB crop.
cv::Mat CropFrame(const Frame& frame, cv::Size image_size, const Box& crop_box, int side,
                  Resampling resampling = Resampling::kAveraged) {
  static nn::Device cpu(false, 2);
  const std::array crop = {
      MakeCrop(frame, Box::FromXywh(0, 0, image_size.width, image_size.height), crop_box)};
  const at::Tensor cropped = nn::CropOnHost(crop, resampling, side, side, cpu);
  return cv::Mat(side, side, CV_8UC3, cropped.data_ptr()).clone();
}

cv::Mat MakeNoiseImage(int width, int height, int type = CV_8UC3) {
  cv::Mat image(height, width, type);
  cv::RNG(3).fill(image, cv::RNG::UNIFORM, 0, 256);
  return image;
}

TEST(Crop, CopiesAlignedPixelsAndPadsTheRest) {
  const cv::Mat image = MakeNoiseImage(40, 30);
  const Box crop_box = Box::FromXywh(-4, 6, 16, 16);
  const cv::Mat crop = CropFrame({Image(image, PixelFormat::kRgb)}, image.size(), crop_box, 16);
  EXPECT_EQ(cv::norm(crop.colRange(4, 16), image(cv::Rect(0, 6, 12, 16))), 0);
  EXPECT_EQ(crop.at<cv::Vec3b>(3, 1), cv::Vec3b::all(115));
  EXPECT_EQ(CropFrame({image}, image.size(), crop_box, 16).at<cv::Vec3b>(0, 4)[0],
            image.at<cv::Vec3b>(6, 0)[2]);
  const cv::Mat grey = MakeNoiseImage(40, 30, CV_8UC1);
  EXPECT_EQ(CropFrame({grey}, grey.size(), crop_box, 16).at<cv::Vec3b>(0, 4),
            cv::Vec3b::all(grey.at<uint8_t>(6, 0)));
}

TEST(Crop, AveragesWhenDownsampling) {
  const cv::Mat image = MakeNoiseImage(64, 64);
  for (const int factor : {2, 3, 4}) {
    const cv::Mat crop = CropFrame({Image(image, PixelFormat::kRgb)}, image.size(),
                                   Box::FromXywh(0, 0, 8 * factor, 8 * factor), 8);
    EXPECT_NEAR(crop.at<cv::Vec3b>(1, 2)[1],
                cv::mean(image(cv::Rect(2 * factor, factor, factor, factor)))[1], 1.5);
  }
}

TEST(Crop, OfYuvMatchesCropOfConvertedImage) {
  cv::Mat smooth;
  cv::resize(MakeNoiseImage(8, 6), smooth, {96, 64}, 0, 0, cv::INTER_LINEAR);
  cv::Mat i420, converted;
  cv::cvtColor(smooth, i420, cv::COLOR_BGR2YUV_I420);
  cv::cvtColor(i420, converted, cv::COLOR_YUV2BGR_I420);
  const std::array chroma = {cv::Mat(32, 48, CV_8U, i420.ptr(64)),
                             cv::Mat(32, 48, CV_8U, i420.ptr(80))};
  cv::Mat interleaved;
  cv::merge(chroma.data(), chroma.size(), interleaved);
  for (const PixelFormat format : {PixelFormat::kI420, PixelFormat::kNv12}) {
    Frame frame;
    frame.image.format = format;
    frame.image.data = format == PixelFormat::kNv12
                           ? HostBuffer{{i420.rowRange(0, 64), interleaved}}
                           : HostBuffer{{i420.rowRange(0, 64), chroma[0], chroma[1]}};
    for (const Resampling resampling : {Resampling::kAveraged, Resampling::kBilinear}) {
      for (const Box& box : {Box::FromXywh(-9, 11, 25, 25), Box::FromXywh(3, -5, 110, 110)}) {
        EXPECT_LE(
            cv::norm(CropFrame(frame, smooth.size(), box, 32, resampling),
                     CropFrame({converted}, smooth.size(), box, 32, resampling), cv::NORM_INF),
            3);
      }
    }
  }
}

TEST(Crop, IsTheSameFromARegion) {
  const cv::Mat image = MakeNoiseImage(200, 100);
  const Box crop_box = Box::FromXywh(70.25, 30.5, 48, 32);
  const Frame region{.image = image(cv::Rect(60, 20, 80, 60)), .region_origin = cv::Point(60, 20)};
  for (const Resampling resampling : {Resampling::kAveraged, Resampling::kBilinear}) {
    EXPECT_EQ(cv::norm(CropFrame(region, image.size(), crop_box, 32, resampling),
                       CropFrame({image}, image.size(), crop_box, 32, resampling)),
              0);
  }
}

TEST(Crop, IsBitIdenticalToMitracker) {
  const bench::Goldens goldens(kGoldens);
  for (const auto& golden : goldens.cases()["crop_cases"]) {
    const cv::Mat image = cv::imread(kGoldens / golden["image"].get<std::string>());
    const auto& box = golden["box"];
    const Box crop_box = ComputeSearchRegion({.square_crops = {{0, golden["factor"]}}},
                                             Box::FromXywh(box[0], box[1], box[2], box[3]));
    const cv::Mat crop =
        CropFrame({image}, image.size(), crop_box, golden["size"], Resampling::kBilinear);
    uint64_t hash = 0xcbf29ce484222325;
    for (const uint8_t byte : std::span(crop.data, crop.total() * 3)) {
      hash = (hash ^ byte) * 0x100000001b3;
    }
    EXPECT_EQ(absl::StrFormat("%016x", hash), golden["crop_fnv1a"].get<std::string>()) << box;
  }
}

TEST(Peaks, ListsWindowedPeakThenHighestLocalMaxima) {
  const at::Tensor maps = at::zeros({1, 26, 26, 5});
  const auto set = [&](int row, int column, float score) {
    static_cast<kernels::MapCell*>(maps.data_ptr())[row * 26 + column] = {score, 0.5, 0.25, 1, 0};
  };
  set(0, 0, 0.9);
  set(1, 1, 0.8);  // Beside a higher one.
  set(13, 12, 0.3);
  set(20, 5, 0.6);
  set(20, 6, 0.6);  // A tie with the one before.
  const at::Tensor actual = nn::FindPeaks(maps);
  const auto* peaks = static_cast<const kernels::Peak*>(actual.data_ptr());
  const float scores[] = {0.3, 0.9, 0.6, 0.3, 0};
  for (int i = 0; i < kernels::kPeaks; ++i) EXPECT_EQ(peaks[i].score, scores[i]) << i;
  EXPECT_FLOAT_EQ(peaks[0].left, 0.25);
  EXPECT_FLOAT_EQ(peaks[0].bottom, 0.625);
  EXPECT_FLOAT_EQ(peaks[2].right, 6.0 / 26 + 0.25);
}

}  // namespace
}  // namespace epipole
