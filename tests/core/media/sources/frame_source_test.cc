#include "core/media/sources/frame_source.h"

#include <opencv2/imgcodecs.hpp>

#include "tests/support/expect.h"
#include "tests/support/files.h"

namespace epipole {
namespace {

class SixteenBitImages : public testing::Test {
 protected:
  // `hot_region` has the largest 16-bit value.
  void AddImage(int level, cv::Rect hot_region = {}) {
    cv::Mat image(24, 32, CV_16U, cv::Scalar(level));
    image(hot_region).setTo(65535);
    cv::imwrite(directory_ / absl::StrCat(image_count_++, ".png"), image);
  }

  std::vector<int> ReadLevels() {
    const std::filesystem::path path = directory_.path();
    const auto sources = ValueOrThrow(OpenSources({&path, 1}, /*fps=*/30));
    std::vector<int> levels;
    while (const auto image = ValueOrThrow(sources[0]->ReadNext()))
      levels.push_back(image->pixels.at<uint8_t>(20, 20));
    warnings_ = sources[0]->TakeWarnings();
    return levels;
  }

  TempDirectory directory_;
  int image_count_ = 0;
  std::vector<std::string> warnings_;
};

TEST_F(SixteenBitImages, HotPixelsDoNotChangeTheScale) {
  for (const cv::Rect& hot_region :
       {cv::Rect(5, 5, 1, 1), {}, {0, 0, 2, 2}, {9, 9, 3, 3}, {0, 0, 1, 24}})
    AddImage(802, hot_region);
  EXPECT_EQ(ReadLevels(), std::vector(5, 200));
  EXPECT_THAT(warnings_, testing::IsEmpty());
}

TEST_F(SixteenBitImages, DarkStartHasTheScaleOfTheWholeSequence) {
  for (const int level : {161, 803, 4095}) AddImage(level);
  EXPECT_EQ(ReadLevels(), (std::vector{10, 50, 255}));
}

TEST_F(SixteenBitImages, UnsampledBrightImagesSaturateWithOneWarning) {
  for (int i = 0; i < 30; ++i) AddImage(i == 1 || i == 2 ? 3000 : 802);
  const std::vector<int> levels = ReadLevels();
  EXPECT_EQ(std::ranges::count(levels, 200), 28);
  EXPECT_EQ(levels[1], 255);
  EXPECT_THAT(warnings_, testing::ElementsAre(testing::HasSubstr("1.png exceeds the 10 bits")));
}

}  // namespace
}  // namespace epipole
