#include "core/synth/renderer.h"

#include <gtest/gtest.h>

#include <opencv2/imgproc.hpp>

#include "core/synth/random_environment.h"

namespace epipole::synth {
namespace {

cv::Mat ComputeDifferenceMask(const cv::Mat& a, const cv::Mat& b) {
  cv::Mat difference;
  cv::absdiff(a, b, difference);
  cv::cvtColor(difference, difference, cv::COLOR_BGR2GRAY);
  return difference > 0;
}

// The difference between a black and a white rendering of a body is its visible mask.
TEST(Renderer, LabelsMatchRenderedPixels) {
  int visible_count = 0, occluded_count = 0;
  for (uint32_t seed = 0; seed < 24; ++seed) {
    Random random(seed);
    const EnvironmentOptions environment{2, 320, 240, 4, 2, 1};
    const Rig rig = GenerateRig(environment, random);
    ASSERT_TRUE(Validate(rig).ok());
    World world = GenerateEnvironment(environment, rig, random);
    const Pose pose = (seed % 3 == 0 ? GeneratePeople(1, 0, 3, random)
                                     : GenerateMovingObjects(1, 0, 2, random))[0]
                          .get_pose(1);
    const auto render_with_shade = [&](double shade, bool unoccluded) {
      World variant = world;
      if (unoccluded) variant.pillars.clear(), variant.static_objects.clear();
      Pose copy = pose;
      for (Primitive& primitive : copy.primitives)
        primitive.texture = [=](const Eigen::Vector3d&) { return Colour::Constant(shade); };
      variant.bodies = {{"it", [=](double) { return copy; }}};
      return Renderer(rig, variant).Render(0);
    };
    const Rendering black = render_with_shade(0, false), white = render_with_shade(1, false),
                    black_unoccluded = render_with_shade(0, true),
                    white_unoccluded = render_with_shade(1, true);
    for (int view = 0; view < 2; ++view) {
      const Box& box = white.labels[0].views[view].box;
      const cv::Mat full_mask =
          ComputeDifferenceMask(black_unoccluded.images[view], white_unoccluded.images[view]);
      if (white_unoccluded.visible_fractions[0][view] < 0.999) continue;
      std::vector<cv::Point> pixels;
      cv::findNonZero(full_mask, pixels);
      cv::Rect drawn;
      for (const cv::Point& pixel : pixels) drawn |= cv::Rect(pixel, cv::Size(1, 1));
      EXPECT_LT((box.top_left - Eigen::Vector2d(drawn.x, drawn.y)).cwiseAbs().maxCoeff(), 2.5)
          << seed;
      EXPECT_LT(
          (box.BottomRight() - Eigen::Vector2d(drawn.br().x, drawn.br().y)).cwiseAbs().maxCoeff(),
          2.5)
          << seed;
      const double visible_fraction =
          1.0 * cv::countNonZero(ComputeDifferenceMask(black.images[view], white.images[view])) /
          cv::countNonZero(full_mask);
      EXPECT_NEAR(white.visible_fractions[0][view], visible_fraction, 0.12) << seed;
      ++(visible_fraction < 0.5 ? occluded_count : visible_count);
    }
  }
  EXPECT_GT(visible_count, 15);
  EXPECT_GT(occluded_count, 1);
}

TEST(Renderer, DistractorsShareTextureButNotTrajectory) {
  Random random(4);
  const std::vector<Body> bodies = GenerateMovingObjects(2, 1, 2, random);
  const auto colour = [&](int i) {
    return bodies[i].get_pose(0).primitives[0].texture({0.3, 0.5, 0.8});
  };
  EXPECT_TRUE(colour(0).isApprox(colour(2)));
  EXPECT_FALSE(colour(0).isApprox(colour(1)));
  EXPECT_GT((bodies[0].get_pose(0).position - bodies[2].get_pose(0).position).norm(), 0.01);
}

}  // namespace
}  // namespace epipole::synth
