#include <opencv2/imgcodecs.hpp>
#include <random>

#include "core/media/image/codec.h"
#include "tests/support/expect.h"

namespace epipole {
namespace {

cv::Mat MakeNoiseImage(int width, int height) {
  cv::Mat image(height, width, CV_8UC3);
  cv::RNG(1).fill(image, cv::RNG::UNIFORM, 0, 256);
  return image;
}

std::string EncodeTestPng(const cv::Mat& image) {
  std::vector<uint8_t> bytes;
  cv::imencode(".png", image, bytes);
  return {bytes.begin(), bytes.end()};
}

TEST(Codec, DecodesBothFormatsToBgr) {
  const cv::Mat noise = MakeNoiseImage(40, 30);
  EXPECT_EQ(cv::norm(ValueOrThrow(DecodeImage(ImageFormat::kPng, EncodeTestPng(noise))), noise), 0);
  const cv::Mat flat(30, 40, CV_8UC3, {200, 100, 20});
  EXPECT_LE(cv::norm(ValueOrThrow(DecodeImage(ImageFormat::kJpeg, EncodeJpeg(flat, 95))), flat,
                     cv::NORM_INF),
            2);
  const cv::Mat sixteen_bit(4, 4, CV_16U, cv::Scalar(100 * 257));
  EXPECT_EQ(
      ValueOrThrow(DecodeImage(ImageFormat::kPng, EncodeTestPng(sixteen_bit))).at<cv::Vec3b>(0, 0),
      cv::Vec3b::all(100));
}

TEST(Codec, RejectsTruncatedImageAndWrongFormat) {
  const std::string jpeg = EncodeJpeg(MakeNoiseImage(64, 64), 90);
  const std::string png = EncodeTestPng(MakeNoiseImage(64, 64));
  EXPECT_TRUE(IsInvalidArgumentWith(
      DecodeImage(ImageFormat::kJpeg, jpeg.substr(0, jpeg.size() / 2) + "\xff\xd9"), {"JPEG"}));
  EXPECT_TRUE(IsInvalidArgumentWith(DecodeImage(ImageFormat::kPng, png.substr(0, png.size() / 2)),
                                    {"PNG"}));
  EXPECT_TRUE(IsInvalidArgumentWith(DecodeImage(ImageFormat::kJpeg, png), {"JPEG"}));
  EXPECT_TRUE(IsInvalidArgumentWith(DecodeImage(ImageFormat::kJpeg, ""), {"no bytes"}));
}

TEST(Codec, RejectsOversizedImageFromHeader) {
  std::string jpeg = EncodeJpeg(MakeNoiseImage(64, 64), 90);
  jpeg.replace(jpeg.find("\xff\xc0") + 5, 4, "\xea\x60\xea\x60");
  EXPECT_TRUE(IsInvalidArgumentWith(DecodeImage(ImageFormat::kJpeg, jpeg), {"60000x60000"}));
}

TEST(Codec, CorruptInputGivesErrorOrHeaderSize) {
  std::mt19937 random(4);
  const std::string clean = EncodeJpeg(MakeNoiseImage(48, 32), 80);
  int rejected_count = 0;
  for (int trial = 0; trial < 500; ++trial) {
    std::string bytes = clean;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    const auto image = DecodeImage(ImageFormat::kJpeg, bytes);
    rejected_count += image.ok() ? 0 : 1;
    if (image.ok()) {
      EXPECT_EQ(image->size(), ValueOrThrow(ReadImageSize(ImageFormat::kJpeg, bytes)));
    }
  }
  EXPECT_GT(rejected_count, 0);
}

}  // namespace
}  // namespace epipole
