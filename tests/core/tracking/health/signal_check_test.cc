#include <opencv2/imgproc.hpp>

#include "core/media/image/codec.h"
#include "core/tracking/health/frame_signature.h"
#include "tests/support/expect.h"
#include "tests/support/mot_scenario.h"
#include "tests/support/scenario.h"

namespace epipole {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

cv::Mat AddSensorNoise(const cv::Mat& image, double sigma, uint64_t seed) {
  cv::Mat noise(image.size(), CV_16SC(image.channels()));
  cv::RNG(seed + 1).fill(noise, cv::RNG::NORMAL, cv::Scalar::all(0), cv::Scalar::all(sigma));
  cv::Mat noisy;
  cv::add(image, noise, noisy, cv::noArray(), CV_8U);
  return noisy;
}

// Owns the JPEG that it points into.
Frame MakeJpegFrame(const cv::Mat& image) {
  const auto bytes = std::make_shared<std::string>(EncodeJpeg(image, 90));
  Frame frame{EncodedJpeg{*bytes, image.size(), "cam"}};
  frame.image.owner = bytes;
  return frame;
}

TEST(FrameSignature, RecognisesUniformImagesButNotSmallMarkers) {
  for (const cv::Scalar& colour :
       {cv::Scalar(0, 0, 0), cv::Scalar(255, 0, 0), cv::Scalar::all(128)}) {
    for (const cv::Size size : {cv::Size(1920, 1080), cv::Size(100, 50), cv::Size(16, 16)}) {
      cv::Mat image(size, CV_8UC3, colour);
      EXPECT_TRUE(ComputeSignature({image}).is_blank);
      EXPECT_TRUE(ComputeSignature(MakeJpegFrame(image)).is_blank);
      image(cv::Rect(size.width / 2 + 1, size.height / 2 + 1, 3, 3)) = cv::Scalar(40, 220, 40);
      EXPECT_FALSE(ComputeSignature({image}).is_blank) << size;
      EXPECT_FALSE(ComputeSignature(MakeJpegFrame(image)).is_blank) << size;
    }
  }
  const cv::Mat lens_cap(720, 1280, CV_8UC1, cv::Scalar(12));
  EXPECT_TRUE(ComputeSignature({AddSensorNoise(lens_cap, 4, 1)}).is_blank);
}

TEST(SignalCheck, BlankCameraIsNamedAndIsNoEvidence) {
  Scenario scenario{.rig = synth::MakeRingRig(3, 480, 270), .frame_count = 90, .stride = 3};
  scenario.edit = [](FrameSet& frames, const auto&) {
    if (frames.number < 30) frames.frames[1].frame.image.pixels().setTo(0);
  };
  const Scenario::Output output = scenario.Run();
  EXPECT_THAT(output.CollectWarnings(), ElementsAre(HasSubstr("box in camera 'cam2' is ignored"),
                                                    HasSubstr("'cam2' shows a blank image"),
                                                    HasSubstr("'cam2' has recovered")));
  for (int step = 0; step < 10; ++step) {
    EXPECT_TRUE(output.results[step].cameras[1].health.excluded);
    EXPECT_EQ(output.results[step].targets[0].views[1].visibility, Visibility::kNoFrame);
  }
  EXPECT_FALSE(output.results[10].cameras[1].health.excluded);
  EXPECT_GT(output.ComputeAccuracy(0, 15).ComputeAuc(), 0.75);
}

enum class Repetition { kExact, kReencoded, kJpeg };
class FrozenCamera : public testing::TestWithParam<std::pair<int, Repetition>> {};

TEST_P(FrozenCamera, IsNamedAndExcludedUntilItRecovers) {
  const auto [camera_count, repetition] = GetParam();
  Scenario scenario{
      .rig = synth::MakeRingRig(camera_count, 480, 270), .frame_count = 150, .stride = 3};
  cv::Mat frozen;
  scenario.edit = [&](FrameSet& frames, const auto&) {
    Frame& frame = frames.frames[0].frame;
    if (frames.number <= 30) frozen = frame.image.pixels();
    if (frames.number < 90) frame.image = frozen;
    // Each key frame encodes the image anew.
    if (repetition == Repetition::kReencoded)
      frame.image = AddSensorNoise(frame.image.pixels(), 1, frames.number / 6);
    if (repetition == Repetition::kJpeg) frame = MakeJpegFrame(frame.image.pixels());
  };
  const Scenario::Output output = scenario.Run();
  EXPECT_THAT(output.CollectWarnings(),
              ElementsAre(HasSubstr("'cam1' is frozen"), HasSubstr("'cam1' has recovered")));
  for (int step = 22; step < 30; ++step)
    EXPECT_EQ(output.results[step].targets[0].views[0].visibility, Visibility::kNoFrame) << step;
  EXPECT_EQ(output.results[29].targets[0].views[1].visibility, Visibility::kVisible);
  EXPECT_GT(output.ComputeAccuracy(0, 38).ComputeAuc(), 0.75);
}

INSTANTIATE_TEST_SUITE_P(SignalCheck, FrozenCamera,
                         testing::Values(std::pair(2, Repetition::kExact),
                                         std::pair(2, Repetition::kJpeg),
                                         std::pair(3, Repetition::kReencoded)));

TEST(SignalCheck, SingleCameraIsFrozenOnlyIfItsNoiseStops) {
  for (const double noise_sigma : {0, 2}) {
    for (const bool as_jpeg : {false, true}) {
      Scenario scenario{.rig = synth::MakeRingRig(1, 480, 270),
                        .frame_count = 90,
                        .stride = 3,
                        .model = GetFakeModel().object_model().get()};
      cv::Mat last;
      scenario.edit = [&](FrameSet& frames, const auto&) {
        Frame& frame = frames.frames[0].frame;
        if (frames.number <= 45)
          last = AddSensorNoise(frame.image.pixels(), noise_sigma, frames.number);
        frame = as_jpeg ? MakeJpegFrame(last) : Frame{last};
      };
      EXPECT_EQ(scenario.Run().results.back().cameras[0].health.excluded, noise_sigma > 0)
          << as_jpeg;
    }
  }
}

TEST(SignalCheck, StillSceneThatChangesOnlyAtKeyFramesIsNotFrozen) {
  Scenario scenario{.rig = synth::MakeRingRig(1, 160, 90),
                    .frame_count = 600,
                    .stride = 5,
                    .model = GetFakeModel().object_model().get()};
  cv::Mat still;
  scenario.edit = [&](FrameSet& frames, const auto&) {
    Image& image = frames.frames[0].frame.image;
    if (still.empty()) still = image.pixels();
    image = AddSensorNoise(still, 1, frames.number / 30);
  };
  EXPECT_THAT(scenario.Run().CollectWarnings(), testing::IsEmpty());
}

TEST(SignalCheck, RepeatedDetectionsOfStillPersonAreEvidence) {
  MotSession session({synth::MakePerimeterRig(4, 12, 4).cameras, 10});
  for (int step = 0; step < 80; ++step) {
    // The first camera sees only the first person, who stops abruptly.
    FrameSet frames =
        session.MakeDetections({{std::min(step, 20) / 7.0, 0}, {-2, step / 10.0 - 4}});
    frames.frames[0].detections->resize(1);
    const StepResult result = ValueOrThrow(session.ProcessFrameSet(frames));
    ASSERT_THAT(result.warnings, testing::IsEmpty()) << step;
    EXPECT_EQ(result.targets.at(0).views[0].visibility, Visibility::kVisible);
  }
}

}  // namespace
}  // namespace epipole
