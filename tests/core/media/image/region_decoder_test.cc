#include "core/media/image/region_decoder.h"

#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>
#include <random>

#include "tests/support/expect.h"

namespace epipole {
namespace {

using kernels::Resampling;

constexpr int kCropSide = 48;
const Box kImageBounds = Box::FromXywh(0, 0, 803, 601);

cv::Mat MakeSmoothNoiseImage() {
  cv::Mat coarse(12, 16, CV_8UC3), image;
  cv::RNG(3).fill(coarse, cv::RNG::UNIFORM, 0, 256);
  cv::resize(coarse, image, {803, 601}, 0, 0, cv::INTER_CUBIC);
  return image;
}

std::string EncodeTestJpeg(const cv::Mat& image, const std::vector<int>& parameters = {}) {
  std::vector<uint8_t> bytes;
  cv::imencode(".jpg", image, bytes, parameters);
  return {bytes.begin(), bytes.end()};
}

cv::Mat DecodeAndCrop(RegionDecoder& decoder, const Frame& frame, const Box& region,
                      Resampling resampling) {
  const CropRequest request{&frame, kImageBounds, region};
  const kernels::Crop crop = decoder.DecodeCrops({&request, 1}).front();
  cv::Mat resized(kCropSide, kCropSide, CV_8UC3);
  for (int row = 0; row < kCropSide; ++row) {
    for (int column = 0; column < kCropSide; ++column) {
      SamplePixel(crop, resampling, ComputeTaps(crop, resampling, kCropSide, column, true),
                  ComputeTaps(crop, resampling, kCropSide, row, false), resized.ptr(row, column));
    }
  }
  return resized;
}

TEST(RegionDecoder, CropsMatchFullDecoding) {
  std::mt19937 random(5);
  const auto sample_below = [&](int end) { return static_cast<int>(random() % end); };
  const int samplings[] = {
      cv::IMWRITE_JPEG_SAMPLING_FACTOR_420, cv::IMWRITE_JPEG_SAMPLING_FACTOR_422,
      cv::IMWRITE_JPEG_SAMPLING_FACTOR_444, cv::IMWRITE_JPEG_SAMPLING_FACTOR_411};
  for (int trial = 0; trial < 20; ++trial) {
    const cv::Point origin =
        trial % 2 == 0 ? cv::Point() : cv::Point(sample_below(99), sample_below(99));
    cv::Mat image = MakeSmoothNoiseImage()(cv::Rect(origin, cv::Point(803, 601)));
    if (trial % 5 == 4) cv::cvtColor(image, image, cv::COLOR_BGR2GRAY);
    const std::string bytes =
        EncodeTestJpeg(image, {cv::IMWRITE_JPEG_SAMPLING_FACTOR, samplings[trial % 5 % 4]});
    ASSERT_TRUE(SupportsRoiDecode(bytes));
    const Frame full{.image = ValueOrThrow(DecodeImage(ImageFormat::kJpeg, bytes)),
                     .region_origin = origin};
    const Frame lazy{EncodedJpeg{bytes, image.size()}, origin};
    RegionDecoder exact(0, 1), reducing(kCropSide, 1);
    for (int crop_index = 0; crop_index < 6; ++crop_index) {
      const Box region = Box::FromXywh(sample_below(1000) - 200, sample_below(800) - 200,
                                       9 + sample_below(600), 9 + sample_below(600));
      EXPECT_EQ(cv::norm(DecodeAndCrop(exact, lazy, region, Resampling::kBilinear),
                         DecodeAndCrop(exact, full, region, Resampling::kBilinear)),
                0)
          << trial;
      EXPECT_LT(
          cv::norm(DecodeAndCrop(reducing, lazy, region, Resampling::kAveraged),
                   DecodeAndCrop(reducing, full, region, Resampling::kAveraged), cv::NORM_L1) /
              (kCropSide * kCropSide * 3),
          trial % 5 == 3 ? 10 : 4)  // 4:1:1 has little colour to reduce.
          << trial;
    }
  }
}

TEST(RegionDecoder, DecodesOnlyRequiredRegionAndResolution) {
  const std::string bytes = EncodeTestJpeg(MakeSmoothNoiseImage());
  const Frame frame{EncodedJpeg{bytes, {803, 601}}};
  for (const double side : {40, 100, 200, 400}) {
    const CropRequest request{&frame, kImageBounds, Box::FromXywh(200, 100, side, side)};
    const kernels::Crop crop = RegionDecoder(kCropSide, 1).DecodeCrops({&request, 1}).front();
    EXPECT_GE(crop.x.length, std::min<double>(side, kCropSide));
    EXPECT_LT(crop.x.valid_length * crop.y.valid_length, 5 * kCropSide * kCropSide) << side;
  }
}

TEST(RegionDecoder, ReportsCameraWhenRequestedRegionIsCorrupt) {
  const std::string full = EncodeTestJpeg(MakeSmoothNoiseImage());
  const std::string half = full.substr(0, full.size() / 2) + "\xFF\xD9";
  const Frame frame{EncodedJpeg{half, {803, 601}, "left"}};
  RegionDecoder decoder(kCropSide, 1);
  EXPECT_NO_THROW(
      DecodeAndCrop(decoder, frame, Box::FromXywh(0, 0, 50, 50), Resampling::kAveraged));
  EXPECT_THAT(
      [&] { DecodeAndCrop(decoder, frame, Box::FromXywh(0, 500, 50, 50), Resampling::kAveraged); },
      testing::ThrowsMessage<DecodeError>(testing::HasSubstr("'left': not a valid JPEG")));
  EXPECT_FALSE(SupportsRoiDecode(full.substr(0, full.size() / 2)));
  EXPECT_FALSE(
      SupportsRoiDecode(EncodeTestJpeg(MakeSmoothNoiseImage(), {cv::IMWRITE_JPEG_PROGRESSIVE, 1})));
}

}  // namespace
}  // namespace epipole
