#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "absl/strings/str_split.h"
#include "core/nn/runtime/gpu_probe.h"
#include "tests/support/data.h"
#include "tests/support/program.h"

namespace epipole {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

TEST(Models, InitialisedWeightsConvertTrackAndGiveScoreMaps) {
  const TempDirectory scene;
  WriteScene(scene, 2);
  const std::string first = scene / "first.safetensors";
  const std::string second = scene / "second.safetensors";
  EXPECT_THAT(RunEpipole({"models", "init", "paper-small", "--output", first}).out,
              HasSubstr("ViT-S"));
  ASSERT_EQ(RunEpipole({"models", "import", first, "--output", second}).status, 0);
  EXPECT_TRUE(ReadFile(first) == ReadFile(second));
  EXPECT_THAT(RunEpipole({"models", "import", first, "--output", second}).err, HasSubstr("exists"));

  std::vector<std::string> track = {"track",    scene.path(),        "--model",  second,
                                    "--output", scene / "out.jsonl", "--render", scene / "out.mp4"};
  ASSERT_EQ(RunEpipole(track).status, 0);
  EXPECT_THAT(ReadFile(scene / "out.jsonl"), Not(HasSubstr("ground_scores")));
  track.emplace_back("--ground-scores");
  ASSERT_EQ(RunEpipole(track).status, 0);
  const std::vector<std::string> lines = absl::StrSplit(ReadFile(scene / "out.jsonl"), '\n');
  EXPECT_EQ(nlohmann::json::parse(lines.at(1))["targets"][0]["ground_scores"]["side"], 200);
}

TEST(Models, MismatchedCheckpointNamesTensorAndWritesNothing) {
  const TempDirectory directory;
  const ProcessResult result = RunEpipole({"models", "import", kGoldens / "tiny_checkpoint.pth.tar",
                                           "--output", directory / "a.safetensors"});
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.err, AllOf(HasSubstr("tiny_checkpoint"), HasSubstr("tensor backbone.")));
  EXPECT_TRUE(std::filesystem::is_empty(directory.path()));
}

TEST(Models, CudaRunsOrReportsUnavailable) {
  const ProcessResult result = RunEpipole(
      {"bench", "--device", "cuda", "--size", "320x180", "--frames", "5", "--jpeg", "90"});
  EXPECT_EQ(result.status, nn::ProbeGpu().is_usable() ? 0 : 2) << result.err;
  EXPECT_THAT(result.out + result.err,
              testing::ContainsRegex(nn::ProbeGpu().is_usable() ? "visible_views +4.00" : "CUDA"));
}

}  // namespace
}  // namespace epipole
