#include "absl/strings/str_format.h"
#include "core/media/video/video_writer.h"
#include "core/synth/renderer.h"
#include "tests/support/datasets.h"
#include "tests/support/expect.h"
#include "tests/support/program.h"

#include "absl/strings/str_split.h"

namespace epipole {
namespace {

using nlohmann::json;

TEST(Recordings, SynchronisesDifferentRatesLengthsAndOffsets) {
  struct RecordingSpec {
    double fps, start_s, end_s;
  };
  const std::array<RecordingSpec, 3> specs = {{{20, 0, 2}, {12, 0, 1.2}, {15, 0.6, 2}}};
  const synth::Renderer renderer(synth::MakeRingRig(3, 320, 180), synth::MakeOpenWorld(1));
  const TempDirectory scene;
  WriteRig(scene, renderer.rig());
  for (size_t view = 0; view < specs.size(); ++view) {
    const auto& [fps, start_s, end_s] = specs[view];
    VideoWriter video(scene / absl::StrCat("cam", view + 1, ".mp4"), fps);
    for (int frame = 0; start_s + frame / fps < end_s; ++frame) {
      ValueOrThrow(video.Write(renderer.Render(start_s + frame / fps).images[view]));
    }
  }
  std::vector<std::string> arguments = {"track",    scene.path(), "--offset",
                                        "cam3=0.6", "--output",   scene / "results.jsonl"};
  for (int view = 0; view < 2; ++view) {
    const auto [top_left, size] = renderer.Render(0).labels[0].views[view].box;
    arguments.push_back(absl::StrFormat("--box=cam%d=%f,%f,%f,%f", view + 1, top_left.x(),
                                        top_left.y(), size.x(), size.y()));
  }
  const ProcessResult result = RunEpipole(arguments);
  ASSERT_EQ(result.status, 0) << result.err;

  std::array<int, 3> visible{};
  const std::string text = ReadFile(scene / "results.jsonl");
  for (const std::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    const json result = json::parse(line);
    const json& target = result["targets"][0];
    const json& position = target["world"]["position"];
    const Eigen::Vector3d ground_truth =
        renderer.world().balls[0].path(result.value("time_us", 0.0) / 1e6);
    EXPECT_LT(
        (Eigen::Vector2d(position["x"], position.value("y", 0.0)) - ground_truth.head<2>()).norm(),
        0.08)
        << line;
    for (size_t view = 0; view < specs.size(); ++view) {
      visible[view] += target["views"][view]["visibility"] == "VISIBILITY_VISIBLE";
    }
  }
  EXPECT_EQ(visible[0], 40);
  EXPECT_EQ(visible[1], 15);
  EXPECT_GE(visible[2], 17);  // Of 21 frames; the view must first acquire the ball.
}

TEST(Recordings, RenderOnFullDiskFails) {
  const TempDirectory scene;
  WriteScene(scene, 3);
  const TempDirectory output;
  std::filesystem::create_symlink("/dev/full", output / "results.mp4");
  const ProcessResult result =
      RunEpipole({"track", scene.path(), "--render", output / "results.mp4"});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, testing::HasSubstr("No space left on device"));
}

}  // namespace
}  // namespace epipole
