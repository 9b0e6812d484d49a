#include <opencv2/imgcodecs.hpp>

#include "core/media/sources/scene_reader.h"
#include "tests/support/expect.h"
#include "tests/support/process.h"

namespace epipole {
namespace {

class Scenes : public testing::Test {
 protected:
  void WriteImage(const std::string& name, const cv::Mat& image) const {
    cv::imwrite(directory_.Write(name, ""), image);
  }
  void WriteGrey(const std::string& name, int level) const {
    WriteImage(name, cv::Mat(8, 12, CV_8U, cv::Scalar(level)));
  }
  absl::StatusOr<SceneReader> OpenReader() const {
    ASSIGN_OR_RETURN(const Scene scene, FindScene(std::array{directory_.path()}, std::nullopt));
    return SceneReader::Open(scene);
  }
  // Each step's first pixel in each camera, or -1 where it has no frame.
  std::vector<std::vector<int>> ReadGreyLevels() const {
    SceneReader reader = ValueOrThrow(OpenReader());
    std::vector<std::vector<int>> steps;
    while (const auto images = ValueOrThrow(reader.ReadNext())) {
      steps.emplace_back();
      for (const auto& image : *images) steps.back().push_back(image ? *image->pixels.data : -1);
    }
    return steps;
  }

  TempDirectory directory_;
};

TEST_F(Scenes, MissingImageDoesNotShiftLaterFrames) {
  for (const int number : {8, 9, 10, 11}) {
    WriteGrey(absl::StrCat("cam2/", number, ".png"), number);
    if (number != 9) WriteGrey(absl::StrCat("cam10/f", number, ".PNG"), 100 + number);
  }
  directory_.Write("cam2/.DS_Store", "x");
  directory_.Write("notes.txt", "x");
  EXPECT_EQ(ReadGreyLevels(),
            (std::vector<std::vector<int>>{{8, 108}, {9, -1}, {10, 110}, {11, 111}}));
}

TEST_F(Scenes, ScalesTwelveBitImagesToFullRange) {
  WriteImage("cam/0.png", cv::Mat(8, 12, CV_16U, cv::Scalar(4095)));
  WriteImage("cam/1.png", cv::Mat(8, 12, CV_16U, cv::Scalar(2048)));
  EXPECT_EQ(ReadGreyLevels(), (std::vector<std::vector<int>>{{255}, {128}}));
}

TEST_F(Scenes, AppliesVideoRotationMetadata) {
  const TempDirectory scratch;
  ASSERT_EQ(Process({"ffmpeg", "-f", "lavfi", "-i",
                     "color=black:64x32:d=0.2,drawbox=w=32:c=white:t=fill", scratch / "flat.mp4"})
                .Wait(),
            0);
  ASSERT_EQ(Process({"ffmpeg", "-display_rotation", "90", "-i", scratch / "flat.mp4", "-c", "copy",
                     directory_ / "phone.mp4"})
                .Wait(),
            0);
  const cv::Mat rotated =
      ValueOrThrow(ValueOrThrow(OpenReader()).ReadNext()).value()[0].value().pixels;
  ASSERT_EQ(rotated.size(), cv::Size(32, 64));
  EXPECT_GT(rotated.at<cv::Vec3b>(56, 16)[0],
            200);  // Anticlockwise, the left half is at the bottom.

  directory_.Write("cameras.json", R"({"cameras": [{"id": "phone", "width": 64, "height": 32,
      "K": [50,0,32, 0,50,16, 0,0,1], "R": [1,0,0, 0,1,0, 0,0,1], "t": [0,0,0]}]})");
  EXPECT_TRUE(IsInvalidArgumentWith(OpenReader(), {"phone.mp4", "32x64", "64x32", "rotated"}));
}

TEST_F(Scenes, ErrorsNameTheFile) {
  EXPECT_TRUE(IsInvalidArgumentWith(OpenReader(), {"holds no videos"}));
  directory_.Write("cam.mp4", "not a video");
  EXPECT_TRUE(IsInvalidArgumentWith(OpenReader(), {"cam.mp4", "not a video"}));
  WriteGrey("cam/0.png", 0);
  EXPECT_TRUE(IsInvalidArgumentWith(OpenReader(), {"two recordings"}));
}

}  // namespace
}  // namespace epipole
