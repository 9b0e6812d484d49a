#include <csignal>

#include "absl/strings/str_split.h"
#include "tests/support/expect.h"
#include "tests/support/program.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using Arguments = std::vector<std::string>;

Arguments operator+(Arguments arguments, const Arguments& extra_arguments) {
  arguments.insert(arguments.end(), extra_arguments.begin(), extra_arguments.end());
  return arguments;
}
Arguments SplitArguments(std::string_view text) { return absl::StrSplit(text, ' '); }

class Train : public testing::Test {
 protected:
  static void ExpectSuccess(const Arguments& arguments) {
    const ProcessResult result = RunEpipole(arguments);
    ASSERT_EQ(result.status, 0) << result.err;
  }
  static void ExpectRejected(const Arguments& arguments, const std::string& expected_message) {
    const ProcessResult result = RunEpipole(arguments);
    EXPECT_EQ(result.status, 2) << result.err;
    EXPECT_THAT(result.err, HasSubstr(expected_message));
  }

  void GenerateScene(const std::string& name, std::string_view flags) const {
    ExpectSuccess(Arguments{"synth", directory_ / name} + SplitArguments(flags));
  }

  Arguments MakeObjectCommand(const std::string& output) const {
    const std::string config = directory_.Write(
        "tiny.toml",
        "template-grid = 2\nsearch-grid = 5\nencoder-blocks = 2\ntower-width = "
        "32\nground-side = 16\nground-width = 16\n"
        "stage1-steps = 6\nstage1-batch = 2\nstage1-drop-rate = 0.3\nstage2-steps = "
        "6\nstage2-batch = 1\n");
    return {"train",    "object", directory_ / "scene", "--device",         "cpu",
            "--config", config,   "--output",           directory_ / output};
  }
  Arguments MakeCrowdCommand(const std::string& output) const {
    return Arguments{"train", "crowd", directory_ / "scene", "--output", directory_ / output} +
           SplitArguments(
               "--device cpu --picture-width 96 --picture-height 64 --cell-m 0.4 --usual-cells 400 "
               "--max-steps 10 --drop-rate 0.1");
  }

  // Stops the run three times, each after it has written a new checkpoint.
  void ExpectResumeMatchesBaseline(const Arguments& baseline, const Arguments& interrupted,
                                   const std::string& other_setting) {
    ExpectSuccess(baseline + SplitArguments("--threads 1"));
    const fs::path checkpoint = directory_ / "b.safetensors.run/checkpoint.safetensors";
    std::error_code ignored_error;
    for (const int signal : {SIGKILL, SIGINT, SIGKILL}) {
      const auto before = fs::last_write_time(checkpoint, ignored_error);
      Process process(Arguments{EPIPOLE_PROGRAM} + interrupted +
                      SplitArguments("--checkpoint-seconds 0"));
      ASSERT_TRUE(WaitUntil([&] {
        return fs::last_write_time(checkpoint, ignored_error) != before;
      })) << process.err();
      process.SendSignal(signal);
      ASSERT_EQ(process.Wait(), signal == SIGKILL ? 128 + SIGKILL : 1) << process.err();
    }
    ExpectRejected(interrupted + SplitArguments(other_setting),
                   "holds a run whose " + SplitArguments(other_setting)[0]);
    const ProcessResult resumed =
        RunEpipole(interrupted + Arguments{"--report", directory_ / "report.html"});
    ASSERT_EQ(resumed.status, 0) << resumed.err;
    EXPECT_THAT(resumed.err, HasSubstr("resumes from step"));
    EXPECT_TRUE(ReadFile(directory_ / "a.safetensors") == ReadFile(directory_ / "b.safetensors"));
    EXPECT_FALSE(fs::exists(checkpoint.parent_path()));
    EXPECT_THAT(ReadFile(directory_ / "report.html"),
                testing::AllOf(HasSubstr("<svg"), HasSubstr("validation"), HasSubstr(": loss")));
  }

  TempDirectory directory_;
};

TEST_F(Train, ObjectTrainingResumesAndWeightsServeAndFineTune) {
  GenerateScene("scene", "--width 320 --height 180 --frames 12 --fps 10");
  ExpectResumeMatchesBaseline(MakeObjectCommand("a.safetensors"),
                              MakeObjectCommand("b.safetensors"), "--seed 2");
  ExpectSuccess({"track", directory_ / "scene", "--model", directory_ / "b.safetensors",
                 "--ground-scores", "--output", directory_ / "tracks.jsonl"});
  EXPECT_THAT(ReadFile(directory_ / "tracks.jsonl"), HasSubstr("object1"));
  ExpectRejected(MakeObjectCommand("a.safetensors"), "never overwritten");
  ExpectRejected(
      MakeCrowdCommand("c.safetensors") + Arguments{"--init", directory_ / "a.safetensors"},
      "--init");
  // The sizes come from the file, since the preset's would not fit it.
  ExpectSuccess(Arguments{"train", "object", directory_ / "scene", "--init",
                          directory_ / "a.safetensors", "--output", directory_ / "c.safetensors"} +
                SplitArguments("--device cpu --stage1-steps 0 --stage2-steps 1 --stage2-batch 1"));
}

TEST_F(Train, SeparateStagesMatchCombinedRun) {
  GenerateScene("scene", "--width 320 --height 180 --frames 8 --fps 4 --images");
  ExpectSuccess(MakeObjectCommand("both.safetensors"));
  ExpectSuccess(MakeObjectCommand("first.safetensors") + SplitArguments("--stage2-steps 0"));
  ExpectSuccess({"track", directory_ / "scene", "--model", directory_ / "first.safetensors",
                 "--output", directory_ / "tracks.csv"});
  ExpectSuccess(MakeObjectCommand("second.safetensors") +
                Arguments{"--stage1-steps", "0", "--init", directory_ / "first.safetensors"});
  EXPECT_TRUE(ReadFile(directory_ / "both.safetensors") ==
              ReadFile(directory_ / "second.safetensors"));
}

TEST_F(Train, SkipsCorruptImageAndRequiresAllowChangesForNewRates) {
  GenerateScene("scene", "--width 320 --height 180 --frames 8 --fps 4 --images");
  directory_.Write("scene/cam2/000007.jpg", "\xff\xd8 damaged");
  const Arguments run = MakeObjectCommand("a.safetensors") + SplitArguments("--stage2-steps 0");
  Process process(Arguments{EPIPOLE_PROGRAM} + run + SplitArguments("--stage1-steps 100000"));
  ASSERT_TRUE(
      WaitUntil([&] { return process.err().find("cam2/000007.jpg") != std::string::npos; }));
  ExpectRejected(run, "another process");
  process.SendSignal(SIGTERM);
  ASSERT_EQ(process.Wait(), 1);
  ExpectRejected(run, "--allow-changes");
  ExpectRejected(run + SplitArguments("--allow-changes --search-factor 3"), "--search-factor");
  ExpectSuccess(run + SplitArguments("--allow-changes --stage1-rate 1e-5"));
}

TEST_F(Train, CrowdTrainingResumesAndWeightsServe) {
  GenerateScene("scene",
                "--people --count 4 --cameras 2 --width 192 --height 128 --frames 12 --fps 4");
  ExpectResumeMatchesBaseline(MakeCrowdCommand("a.safetensors"), MakeCrowdCommand("b.safetensors"),
                              "--rate 0.01");
  ExpectSuccess({"track", directory_ / "scene", "--people", "--model", directory_ / "b.safetensors",
                 "--output", directory_ / "people.csv"});
}

TEST_F(Train, SelfLabellingNeedsNoLabels) {
  GenerateScene(
      "scene",
      "--people --count 3 --look-alikes 0 --occluders 0 --cameras 2 --frames 9 --fps 3 --images");
  for (const char* labels : {"labels.csv", "labels3d.csv", "people.json"})
    fs::remove(directory_ / "scene/" + labels);
  ExpectRejected(MakeCrowdCommand("a.safetensors"), "labels");
  const ProcessResult result =
      RunEpipole(MakeCrowdCommand("a.safetensors") + Arguments{"--self-label"});
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.err,
              testing::ContainsRegex("[12][0-9] model-labelled points on [2-4] tracks"));
  EXPECT_FALSE(fs::exists(directory_ / "a.safetensors.run"));
}

TEST_F(Train, RejectsInvalidInputAndLeavesNoFiles) {
  GenerateScene("scene", "--cameras 1 --width 128 --height 96 --frames 6 --images");
  const Arguments objects = MakeObjectCommand("a.safetensors");
  ExpectRejected(objects, "--stage2-steps 0");
  ExpectRejected(objects + SplitArguments("--search-grid 40"), "search-grid is 40");
  ExpectRejected(objects + SplitArguments("--stage1-rate nan"), "--stage1-rate");
  ExpectRejected(objects + SplitArguments("--centre-jitter 3"), "--centre-jitter");
  ExpectRejected(MakeCrowdCommand("a.safetensors"), "--self-label");
  ExpectRejected(MakeCrowdCommand("a.safetensors") +
                     Arguments{"--config", directory_.Write("bad.toml", "rat = 1")},
                 "--rat");
  ExpectRejected(MakeObjectCommand("a.bin"), ".safetensors");
  for (int frame = 0; frame < 6; ++frame)
    directory_.Write(absl::StrCat("scene/cam1/00000", frame, ".jpg"), "\xff\xd8 damaged");
  ExpectRejected(objects + SplitArguments("--stage2-steps 0"), "cam1/00000");
  EXPECT_FALSE(fs::exists(directory_ / "a.safetensors") ||
               fs::exists(directory_ / "a.safetensors.run"));
}

TEST_F(Train, EveryPresetSetsEveryNumber) {
  for (const std::string kind : {"object", "crowd"}) {
    const std::string help = RunEpipole({"train", kind, "--help"}).out;
    for (const char* preset : {"paper", "small"}) {
      const std::string config =
          RunEpipole({"train", kind, "--preset", preset, "--print-config"}).out;
      int key_count = 0;
      for (const std::string_view word :
           absl::StrSplit(help.substr(help.find("The network")), absl::ByAnyChar(" \n"))) {
        if (!word.starts_with("--")) continue;
        if (word != "--area") {
          EXPECT_THAT(config, HasSubstr(absl::StrCat("\n", word.substr(2), " = ")));
        }
        ++key_count;
      }
      EXPECT_GT(key_count, 25);
      ExpectRejected({"train", kind, "--config", directory_.Write("printed.toml", config)},
                     "name the data");
    }
  }
}

TEST_F(Train, SynthIsDeterministicAndNeverOverwrites) {
  GenerateScene("many", "--scenes 2 --seed 7 --frames 3 --images");
  fs::create_directory(directory_ / "elsewhere");
  fs::create_directory_symlink(directory_ / "elsewhere", directory_ / "one");
  GenerateScene("one", "--seed 8 --frames 3 --images");
  for (const std::string file :
       {"labels.csv", "labels3d.csv", "cameras.json", "init.json", "cam2/000002.jpg"}) {
    EXPECT_TRUE(ReadFile(directory_ / "one/" + file) ==
                ReadFile(directory_ / "many/seed-000008/" + file))
        << file;
    EXPECT_FALSE(ReadFile(directory_ / "one/" + file) ==
                 ReadFile(directory_ / "many/seed-000007/" + file))
        << file;
  }
  ExpectRejected({"synth", directory_ / "one"}, "never overwritten");
  ExpectRejected({"synth", directory_ / "odd", "--width", "101"}, "even");
}

}  // namespace
}  // namespace epipole
