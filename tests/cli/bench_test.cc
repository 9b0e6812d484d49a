#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "tests/support/program.h"

namespace epipole {
namespace {

nlohmann::json RunSmallBench(std::vector<std::string> flags) {
  flags.insert(flags.begin(), {"bench", "--json", "--size", "320x180", "--cameras", "2"});
  const ProcessResult result = RunEpipole(flags);
  EXPECT_EQ(result.status, 0) << result.err;
  return nlohmann::json::parse(result.out);
}

class BenchVideo : public testing::TestWithParam<std::string> {};

// 17 frame sets with a stride of 3 pass the end of the loop, which has 46 pictures.
TEST_P(BenchVideo, TracksAcrossTheEndOfTheLoop) {
  const nlohmann::json metrics = RunSmallBench(
      {"--video", GetParam(), "--stride", "3", "--warm-up", "2", "--frames", "17", "--no-latency"});
  EXPECT_EQ(metrics["visible_views"], 2);
  EXPECT_DOUBLE_EQ(metrics["views_a_second"], 2 * metrics["steps_a_second"].get<double>());
  EXPECT_LT(metrics["sent_kb"], 30);
  EXPECT_FALSE(metrics.contains("latency_p99_ms"));
}

INSTANTIATE_TEST_SUITE_P(Codecs, BenchVideo, testing::Values("h264", "h265"));

TEST(Bench, LiveRateCountsOnlyMeasuredFrameSets) {
  const nlohmann::json metrics =
      RunSmallBench({"--video", "h264", "--fps", "100", "--sessions", "2", "--frames", "10"});
  EXPECT_DOUBLE_EQ(metrics["tracked_hz"], 100 * (20 - metrics["skipped"].get<double>()) / 20);
  EXPECT_LE(metrics["tracked_hz_min"], metrics["tracked_hz"]);
  EXPECT_GT(metrics["tracked_hz_min"], 0);
}

TEST(Bench, CopiesTheScenesPacketsOnce) {
  const TempDirectory directory;
  const std::string scene = directory / "scene";
  ASSERT_EQ(RunEpipole({"synth", scene, "--cameras", "2", "--width", "320", "--height", "180",
                        "--frames", "9", "--count", "1", "--occluders", "0"})
                .status,
            0);
  const ProcessResult result =
      RunEpipole({"bench", scene, "--video", "copy", "--stride", "2", "--warm-up", "1", "--json"});
  ASSERT_EQ(result.status, 0) << result.err;
  EXPECT_EQ(nlohmann::json::parse(result.out)["visible_views"], 2);
  EXPECT_THAT(RunEpipole({"bench", scene, "--video", "copy", "--warm-up", "9"}).err,
              testing::HasSubstr("the scene has 9 frames"));
  EXPECT_THAT(RunEpipole({"bench", "--video", "copy"}).err, testing::HasSubstr("needs a scene"));
}

TEST(Bench, VideoRejectsOddSize) {
  const ProcessResult result = RunEpipole({"bench", "--video", "h264", "--size", "65x48"});
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.err, testing::HasSubstr("65x48"));
}

}  // namespace
}  // namespace epipole
