#include "core/visualisation/result_video.h"

#include <opencv2/core.hpp>

#include "core/media/sources/frame_source.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"

namespace epipole {
namespace {

TEST(ResultVideo, TargetKeepsItsColourAfterAnAbsence) {
  const TempDirectory directory;
  const std::filesystem::path file = directory / "a.mp4";
  const Rig rig{.cameras = {{"cam", 1280, 128}}};
  const std::array images = {cv::Mat(cv::Mat::zeros(128, 1280, CV_8UC3))};
  for (const bool is_mot : {false, true}) {
    ResultVideo video = ValueOrThrow(ResultVideo::Create(file, rig, is_mot));
    for (const char* id : {"1", "2", "1"}) {
      StepResult result;
      result.cameras.emplace_back();
      TargetResult& target = result.targets.emplace_back();
      target.id = id;
      target.status = TrackStatus::kTracked;
      ViewResult& view = target.views.emplace_back();
      view.box = Box::FromXywh(600, 50, 60, 60);
      view.visibility = Visibility::kVisible;
      ValueOrThrow(video.Write(images, result));
    }
    ValueOrThrow(video.Close());

    const auto sources = ValueOrThrow(OpenSources({&file, 1}, /*fps=*/30));
    std::vector<cv::Scalar> colours;
    while (const auto image = ValueOrThrow(sources[0]->ReadNext()))
      colours.push_back(cv::mean(image->pixels(cv::Rect(590, 60, 80, 60))));
    ASSERT_EQ(colours.size(), 3);
    EXPECT_LT(cv::norm(colours[0] - colours[2]), cv::norm(colours[0] - colours[1]) / 4) << is_mot;
  }
}

}  // namespace
}  // namespace epipole
