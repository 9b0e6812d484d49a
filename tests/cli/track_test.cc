#include <csignal>
#include <nlohmann/json.hpp>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/media/image/codec.h"
#include "core/media/sources/frame_source.h"
#include "tests/support/expect.h"
#include "tests/support/program.h"

namespace epipole {
namespace {

using testing::AllOf;
using testing::HasSubstr;

std::vector<std::string> SplitLines(const std::string& text) {
  return absl::StrSplit(text, '\n', absl::SkipEmpty());
}

std::vector<std::string> SplitFields(const std::string& line) { return absl::StrSplit(line, ','); }

Box ParseBoxFromRow(const std::vector<std::string>& row) {
  return Box::FromXywh(std::stod(row[3]), std::stod(row[4]), std::stod(row[5]), std::stod(row[6]));
}

int CountFrames(const std::filesystem::path& video) {
  const auto sources = ValueOrThrow(OpenSources({&video, 1}, 30));
  int count = 0;
  while (ValueOrThrow(sources[0]->ReadNext())) ++count;
  return count;
}

class Track : public testing::Test {
 protected:
  TempDirectory scene_;
  TempDirectory output_;
  std::vector<TargetLabel> ground_truth_ = WriteScene(scene_, 12);
};

TEST_F(Track, WritesCsvAndAVideo) {
  const ProcessResult result = RunEpipole(
      {"track", scene_.path(), "--output", output_ / "r.csv", "--render", output_ / "r.mp4"});
  ASSERT_EQ(result.status, 0) << result.err;
  EXPECT_EQ(result.out, "");
  EXPECT_THAT(result.err, HasSubstr("12/12 frames"));
  const auto lines = SplitLines(ReadFile(output_ / "r.csv"));
  ASSERT_EQ(lines.size(), 1 + 12 * 2);
  EXPECT_EQ(lines[0], "frame,target,camera,x,y,w,h,visible,score,world_x,world_y,world_z");
  EXPECT_THAT(lines.back(), testing::StartsWith("11,ball,cam2,"));
  EXPECT_GT(ComputeIoU(ParseBoxFromRow(SplitFields(lines.back())), ground_truth_[11].views[1].box),
            0.75);
  EXPECT_NEAR(std::stod(SplitFields(lines.back())[10]), ground_truth_[11].position.y(), 0.05);
  EXPECT_EQ(CountFrames(output_ / "r.mp4"), 12);
}

TEST_F(Track, WritesJsonLinesForRequestedFrames) {
  const std::string init = output_.Write(
      "init.json", absl::StrReplaceAll(ReadFile(scene_ / "init.json"),
                                       {{"\"id\"", "\"first_frame\":1,\"last_frame\":4,\"id\""}}));
  ASSERT_EQ(
      RunEpipole({"track", scene_.path(), "--init", init, "--output", output_ / "r.jsonl"}).status,
      0);
  const auto lines = SplitLines(ReadFile(output_ / "r.jsonl"));
  ASSERT_EQ(lines.size(), 5);
  EXPECT_EQ(nlohmann::json::parse(lines[0])["targets"].size(), 0);
  auto last = nlohmann::json::parse(lines[4]);
  EXPECT_EQ(last["format_version"], 1);
  EXPECT_EQ(last["frame"], 4);
  EXPECT_EQ(last["targets"][0]["views"][1]["visibility"], "VISIBILITY_VISIBLE");
  EXPECT_NEAR(last["targets"][0]["world"]["ground"]["x"].get<double>(),
              ground_truth_[4].position.x(), 0.05);
}

TEST_F(Track, JsonLinesScoreAsCsvDoesAndUnknownKeysWarn) {
  scene_.Write("init.json", absl::StrReplaceAll(ReadFile(scene_ / "init.json"),
                                                {{"\"id\"", "\"start\":3,\"id\""}}));
  std::string labels = "frame,target,camera,x,y,w,h,visible\n";
  for (size_t frame = 0; frame < ground_truth_.size(); ++frame) {
    const auto& [corner, size] = ground_truth_[frame].views[0].box;
    absl::StrAppend(&labels, frame, ",ball,cam1,", corner.x(), ",", corner.y(), ",", size.x(), ",",
                    size.y(), ",1\n");
  }
  scene_.Write("labels.csv", labels);
  const auto track_and_score = [&](const std::string& results) {
    EXPECT_THAT(RunEpipole({"track", scene_.path(), "--output", results}).err,
                testing::ContainsRegex("warning: .*init.json: the unknown key \"start\""));
    return nlohmann::json::parse(RunEpipole({"eval", scene_.path(), results, "--json"}).out);
  };
  const nlohmann::json metrics = track_and_score(output_ / "r.jsonl");
  EXPECT_GT(metrics["auc"], 60);
  EXPECT_EQ(metrics, track_and_score(output_ / "r.csv"));
}

TEST_F(Track, TracksSingleVideoWithoutCalibration) {
  ASSERT_EQ(Process({"ffmpeg", "-i", scene_ / "cam1/%d.jpg", output_ / "clip.mp4"}).Wait(), 0);
  const auto& [top_left, size] = ground_truth_[0].views[0].box;
  const ProcessResult result =
      RunEpipole({"track", output_ / "clip.mp4", "--box",
                  absl::StrCat(top_left.x(), ",", top_left.y(), ",", size.x(), ",", size.y())});
  ASSERT_EQ(result.status, 0) << result.err;
  const auto row = SplitFields(SplitLines(result.out).at(12));
  EXPECT_GT(ComputeIoU(ParseBoxFromRow(row), ground_truth_[11].views[0].box), 0.7);
  EXPECT_EQ(row.at(9), "");

  const std::string before = ReadFile(output_ / "clip.mp4");
  EXPECT_EQ(RunEpipole({"track", output_ / "clip.mp4", "--box", "1,1,9,9", "--render",
                        output_ / "./clip.mp4"})
                .status,
            2);
  EXPECT_TRUE(ReadFile(output_ / "clip.mp4") == before);
}

TEST_F(Track, RejectsInvalidInputAndKeepsEarlierResults) {
  const std::string results = output_.Write("r.csv", "earlier");
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases = {
      {{"--box", "cam1=5,5,0,9"}, "target 'target': camera 'cam1'"},
      {{"--box", "cam7=5,5,9,9"}, "no camera 'cam7'"},
      {{"--init", output_ / "none.json"}, "none.json"},
      {{"--model", "best"}, "no model 'best'"},
      {{"--model", scene_ / "init.json"}, "init.json"},
      {{"--render", output_ / "no/r.mp4"}, "directory does not exist"},
      {{"--colour"}, "--colour"}};
  for (const auto& [flags, text] : cases) {
    std::vector<std::string> arguments = {"track", scene_.path(), "--output", results};
    arguments.insert(arguments.end(), flags.begin(), flags.end());
    const ProcessResult result = RunEpipole(arguments);
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(SplitLines(result.err), testing::ElementsAre(HasSubstr(text)));
    EXPECT_EQ(ReadFile(results), "earlier");
  }
}

TEST_F(Track, SkipsAndReportsFrameOfWrongSize) {
  scene_.Write("cam2/5.jpg", EncodeJpeg(cv::Mat::zeros(90, 160, CV_8UC3), 90));
  const ProcessResult result = RunEpipole({"track", scene_.path()});
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.err, AllOf(HasSubstr("frame 5"), HasSubstr("160x90"), HasSubstr("320x180")));
  EXPECT_EQ(SplitLines(result.out).size(), 1 + 11 * 2);
}

TEST_F(Track, CorruptImageKeepsEarlierResults) {
  scene_.Write("cam2/7.jpg", ReadFile(scene_ / "cam2/7.jpg").substr(0, 2000));
  const ProcessResult result = RunEpipole({"track", scene_.path()});
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.err, HasSubstr("cam2/7.jpg"));
  EXPECT_EQ(SplitLines(result.out).size(), 1 + 7 * 2);
}

TEST(Demo, PrintsAccuracyAndVideoPath) {
  const TempDirectory directory;
  const ProcessResult result = RunEpipole({"demo", "--frames", "10", "--folder", directory.path()});
  ASSERT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.out, AllOf(testing::ContainsRegex("box AUC +[6-9][0-9]"),
                                HasSubstr(directory / "demo.mp4")));
}

TEST(Demo, InterruptLeavesValidFiles) {
  const TempDirectory directory;
  Process process({EPIPOLE_PROGRAM, "demo", "--frames", "100000", "--folder", directory.path()});
  ASSERT_TRUE(WaitUntil([&] { return SplitLines(ReadFile(directory / "demo.csv")).size() > 10; }));
  process.SendSignal(SIGINT);
  EXPECT_EQ(process.Wait(), 1);
  EXPECT_EQ(SplitLines(ReadFile(directory / "demo.csv")).size(),
            1 + 4 * CountFrames(directory / "demo.mp4"));
}

}  // namespace
}  // namespace epipole
