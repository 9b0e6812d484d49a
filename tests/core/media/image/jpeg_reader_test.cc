#include <opencv2/imgcodecs.hpp>

#include "core/media/image/codec.h"
#include "tests/support/expect.h"

namespace epipole {
namespace {

std::string EncodeNoiseJpeg(const std::vector<int>& parameters = {}) {
  cv::Mat image(96, 128, CV_8UC3);
  cv::RNG(2).fill(image, cv::RNG::UNIFORM, 0, 256);
  std::vector<uint8_t> bytes;
  cv::imencode(".jpg", image, bytes, parameters);
  return {bytes.begin(), bytes.end()};
}

std::string InsertBefore(std::string jpeg, std::string_view marker, const std::string& bytes) {
  return jpeg.insert(jpeg.rfind(marker), bytes);
}

void ExpectSamePixels(const std::string& jpeg, const std::string& clean) {
  EXPECT_EQ(cv::norm(ValueOrThrow(DecodeImage(ImageFormat::kJpeg, jpeg)),
                     ValueOrThrow(DecodeImage(ImageFormat::kJpeg, clean))),
            0);
  if (!SupportsRoiDecode(jpeg)) return;
  for (const cv::Rect& region : {cv::Rect(40, 8, 20, 20), cv::Rect(70, 60, 58, 36)}) {
    EXPECT_EQ(cv::norm(ValueOrThrow(DecodeJpegRoi(jpeg, region, 2)).pixels,
                       ValueOrThrow(DecodeJpegRoi(clean, region, 2)).pixels),
              0);
  }
}

TEST(JpegFaults, PaddingBeforeAnyMarkerIsAccepted) {
  for (const int progressive : {0, 1}) {
    const std::string clean = EncodeNoiseJpeg({cv::IMWRITE_JPEG_PROGRESSIVE, progressive,
                                               cv::IMWRITE_JPEG_RST_INTERVAL, 2 - 2 * progressive});
    for (const char* marker : {"\xff\xdb", "\xff\xda", "\xff\xd3", "\xff\xd9"}) {
      if (!clean.contains(marker)) continue;
      for (const std::string& padding : {std::string(1, '\0'), std::string(16, '\0'),
                                         std::string(5000, '\0'), std::string("arbitrary bytes")}) {
        SCOPED_TRACE(absl::StrCat(progressive, " ", marker[1] & 0xff, " ", padding.size()));
        const std::string padded = InsertBefore(clean, marker, padding);
        EXPECT_EQ(SupportsRoiDecode(padded), progressive == 0);
        ExpectSamePixels(padded, clean);
      }
    }
  }
}

TEST(JpegFaults, UnusedHeaderFieldsAndEndMarkerMayBeWrong) {
  const std::string clean = EncodeNoiseJpeg();
  ExpectSamePixels(std::string(clean).replace(clean.find("\xff\xda") + 11, 3, 3, '\0'), clean);
  ExpectSamePixels(std::string(clean).replace(clean.find("JFIF") + 5, 1, "\x07"), clean);
  ExpectSamePixels(clean + "trailer", clean);
  ExpectSamePixels(clean.substr(0, clean.size() - 2), clean);
}

TEST(JpegFaults, TruncationIsRejectedEvenAfterHarmlessWarning) {
  for (const int progressive : {0, 1}) {
    const std::string padded =
        InsertBefore(EncodeNoiseJpeg({cv::IMWRITE_JPEG_PROGRESSIVE, progressive}), "\xff\xdb",
                     std::string(16, '\0'));
    for (size_t size = 1; size < padded.size() - 100; size += 97) {
      const std::string truncated = padded.substr(0, size);
      EXPECT_FALSE(DecodeImage(ImageFormat::kJpeg, truncated).ok()) << size;
      if (progressive == 1) continue;
      for (const std::string& fill : {std::string(), std::string(100'000, '\0')}) {
        const std::string closed = truncated + fill + "\xff\xd9";
        EXPECT_FALSE(DecodeImage(ImageFormat::kJpeg, closed).ok()) << size << " " << fill.size();
        EXPECT_FALSE(DecodeJpegRoi(closed, {100, 80, 28, 16}, 1).ok())
            << size << " " << fill.size();
      }
    }
  }
}

TEST(JpegFaults, ScanThatEndsEarlyIsRejected) {
  const std::string clean = EncodeNoiseJpeg();
  const size_t middle = clean.size() / 2;
  const std::string duplicated =
      std::string(clean).insert(middle, clean.substr(middle - 1000, 1000));
  EXPECT_TRUE(IsInvalidArgumentWith(DecodeImage(ImageFormat::kJpeg, duplicated), {"extraneous"}));
}

}  // namespace
}  // namespace epipole
