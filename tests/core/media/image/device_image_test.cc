#include "core/media/image/device_image.h"

#include <gtest/gtest.h>

#include <opencv2/imgproc.hpp>

#include "core/media/image/codec.h"

namespace epipole {
namespace {

Image MakeYuvImage(PixelFormat format, const cv::Mat& luma, const cv::Mat& chroma) {
  ImagePlanes planes = {luma, chroma};
  if (format == PixelFormat::kI420) {
    cv::Mat channels[2];
    cv::split(chroma, channels);
    planes = {luma, channels[0], channels[1]};
  }
  Image image;
  image.data = HostBuffer{planes};
  image.format = format;
  return image;
}

TEST(ConvertToBgr, MatchesOpenCvForBothYuvLayouts) {
  cv::Mat luma(24, 32, CV_8UC1), chroma(12, 16, CV_8UC2), expected;
  cv::RNG random(1);
  random.fill(luma, cv::RNG::UNIFORM, 16, 236);
  random.fill(chroma, cv::RNG::UNIFORM, 16, 241);
  cv::cvtColorTwoPlane(luma, chroma, expected, cv::COLOR_YUV2BGR_NV12);
  for (const PixelFormat format : {PixelFormat::kNv12, PixelFormat::kI420}) {
    const cv::Mat actual = ConvertToBgr(MakeYuvImage(format, luma, chroma)).value();
    EXPECT_LE(cv::norm(actual, expected, cv::NORM_INF), 1);
  }
}

TEST(ConvertToBgr, UsesTheColourSpaceAtAnOddSize) {
  // Red in full-range BT.709.
  Image image = MakeYuvImage(PixelFormat::kNv12, cv::Mat(3, 5, CV_8UC1, cv::Scalar(54)),
                             cv::Mat(2, 3, CV_8UC2, cv::Scalar(99, 255)));
  image.colour_space = {ColourSpace::Matrix::kBt709, /*is_full_range=*/true};
  const cv::Mat expected(3, 5, CV_8UC3, cv::Scalar(0, 0, 255));
  EXPECT_LE(cv::norm(ConvertToBgr(image).value(), expected, cv::NORM_INF), 1);
}

TEST(ConvertToBgr, CopiesPackedPixelsAndDecodesJpegs) {
  const cv::Mat pixels(16, 16, CV_8UC3, cv::Scalar(10, 20, 200));
  const auto get_colour = [](const Image& image) {
    return ConvertToBgr(image).value().at<cv::Vec3b>(5, 5);
  };
  EXPECT_EQ(get_colour(pixels), cv::Vec3b(10, 20, 200));
  EXPECT_NE(ConvertToBgr(pixels)->data, pixels.data);
  EXPECT_EQ(get_colour({pixels, PixelFormat::kRgb}), cv::Vec3b(200, 20, 10));
  EXPECT_EQ(get_colour(cv::Mat(16, 16, CV_8UC1, cv::Scalar(7))), cv::Vec3b(7, 7, 7));
  const std::string jpeg = EncodeJpeg(pixels, 95);
  EXPECT_NEAR(get_colour(EncodedJpeg{jpeg, pixels.size()})[2], 200, 2);
  EXPECT_FALSE(ConvertToBgr(EncodedJpeg{"not a JPEG", pixels.size()}).ok());
}

TEST(DeviceImage, HostImagesAreUnchanged) {
  const cv::Mat pixels(16, 16, CV_8UC3, cv::Scalar::all(0));
  Image image(pixels);
  EXPECT_TRUE(FinishDeviceImages({{&image}}, nullptr).ok());
  EXPECT_EQ(DownloadImage(image)->pixels().data, pixels.data);
}

TEST(DeviceImage, TruncatedJpegIsLeftToTheCpu) {
  const std::string jpeg = EncodeJpeg(cv::Mat(16, 16, CV_8UC3, cv::Scalar::all(0)), 90);
  const EncodedJpeg truncated{std::string_view(jpeg).substr(0, jpeg.size() - 4), {16, 16}};
  const auto images = DecodeJpegsOnGpu({&truncated, 1});
  ASSERT_EQ(images.size(), 1);
  EXPECT_FALSE(images[0].has_value());
}

}  // namespace
}  // namespace epipole
