// Tests that no subcommand overwrites an input, shares an output or hides a write error.
#include <csignal>

#include "core/media/sources/frame_source.h"
#include "tests/support/expect.h"
#include "tests/support/program.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;

class OutputFiles : public testing::Test {
 protected:
  OutputFiles() {
    WriteScene(scene_, 3);
    scene_.Write("labels3d.csv", "frame,target,x,y,z\n0,ball,0,0,0\n1,ball,0,0,0\n");
  }

  // Appends `output` to `arguments`, and expects that the run leaves `input` unchanged.
  static void ExpectProtected(std::vector<std::string> arguments, const std::string& output,
                              const std::string& input) {
    const std::string before = ReadFile(input);
    ASSERT_FALSE(before.empty()) << input;
    arguments.push_back(output);
    const ProcessResult result = RunEpipole(arguments);
    EXPECT_EQ(result.status, 2) << arguments[0] << " " << input;
    EXPECT_THAT(result.err, testing::HasSubstr("never overwritten")) << input;
    EXPECT_TRUE(ReadFile(input) == before) << input;
  }

  static int64_t CountRows(const std::string& file) {
    return std::ranges::count(ReadFile(file), '\n');
  }

  TempDirectory scene_;
  TempDirectory output_;
};

TEST_F(OutputFiles, AreNeverInputsEvenThroughLinks) {
  const std::string results = output_ / "r.csv";
  ASSERT_EQ(RunEpipole({"track", scene_.path(), "--output", results}).status, 0);
  const std::string weights = output_.Write("weights.safetensors", "weights");
  const std::string init = output_.Write("other.json", ReadFile(scene_ / "init.json"));
  struct Case {
    std::vector<std::string> arguments;
    std::string extension, input;
  };
  for (int index = 0;
       const auto& [arguments, extension, input] : std::vector<Case>{
           {{"track", scene_.path(), "--output"}, ".csv", scene_ / "cameras.json"},
           {{"track", scene_.path(), "--output"}, ".jsonl", scene_ / "init.json"},
           {{"track", scene_.path(), "--render"}, ".mp4", scene_ / "cam2/1.jpg"},
           {{"track", scene_.path(), "--init", init, "--output"}, ".csv", init},
           {{"track", scene_.path(), "--model", weights, "--output"}, ".csv", weights},
           {{"eval", scene_.path(), results, "--report"}, ".html", results},
           {{"eval", scene_.path(), results, "--report"}, ".html", scene_ / "labels3d.csv"}}) {
    const std::string link = output_ / absl::StrCat("link", index, extension);
    index++ % 2 == 0 ? fs::create_symlink(input, link) : fs::create_hard_link(input, link);
    ExpectProtected(arguments, link, input);
  }
  ExpectProtected({"track", scene_.path(), "--output"}, scene_ / "cam1/../labels3d.csv",
                  scene_ / "labels3d.csv");
}

TEST_F(OutputFiles, MayReplaceEarlierOutputsInTheScene) {
  for (int run = 0; run < 2; ++run) {
    const ProcessResult result = RunEpipole(
        {"track", scene_.path(), "--output", scene_ / "r.csv", "--render", scene_ / "r.mp4"});
    ASSERT_EQ(result.status, 0) << result.err;
    EXPECT_EQ(CountRows(scene_ / "r.csv"), 1 + 3 * 2);
  }
}

TEST_F(OutputFiles, OfOneRunAreDistinct) {
  fs::create_symlink(output_ / "r.csv", output_ / "r.mp4");
  const ProcessResult result = RunEpipole(
      {"track", scene_.path(), "--output", output_ / "r.csv", "--render", output_ / "r.mp4"});
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.err, testing::HasSubstr("is the same file as --output"));
  EXPECT_FALSE(fs::exists(output_ / "r.csv"));
}

TEST_F(OutputFiles, AreLockedAndAreFinishedOnHangup) {
  const std::string csv = output_ / "demo.csv";
  const fs::path video = output_ / "demo.mp4";
  Process demo({EPIPOLE_PROGRAM, "demo", "--frames", "100000", "--folder", output_.path()});
  ASSERT_TRUE(WaitUntil([&] { return CountRows(csv) > 4; }));
  for (const auto& [flag, path] : {std::pair("--output", csv), {"--render", video}}) {
    const ProcessResult result = RunEpipole({"track", scene_.path(), flag, path});
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.err, testing::HasSubstr("another process is writing"));
  }
  demo.SendSignal(SIGHUP);
  demo.SendSignal(SIGHUP);
  EXPECT_EQ(demo.Wait(), 1);
  const auto sources = ValueOrThrow(OpenSources({&video, 1}, 30));
  int frame_count = 0;
  while (ValueOrThrow(sources[0]->ReadNext())) ++frame_count;
  EXPECT_EQ(CountRows(csv), 1 + 4 * frame_count);
}

TEST_F(OutputFiles, NohupRunIgnoresHangup) {
  Process demo({"nohup", EPIPOLE_PROGRAM, "demo", "--frames", "20", "--folder", output_.path()});
  ASSERT_TRUE(WaitUntil([&] { return CountRows(output_ / "demo.csv") > 0; }));
  demo.SendSignal(SIGHUP);
  EXPECT_EQ(demo.Wait(), 0) << demo.err();
  EXPECT_EQ(CountRows(output_ / "demo.csv"), 1 + 4 * 20);
}

TEST_F(OutputFiles, MayBeDevicesAndWriteErrorsExitWithOne) {
  EXPECT_EQ(RunEpipole({"track", scene_.path(), "--output", "/dev/null"}).status, 0);
  EXPECT_EQ(RunEpipole({"track", scene_.path(), "--output", "/dev/full"}).status, 1);
  EXPECT_EQ(Process({"sh", "-c", "\"$0\" models > /dev/full", EPIPOLE_PROGRAM}).Wait(), 1);
}

}  // namespace
}  // namespace epipole
