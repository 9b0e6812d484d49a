#include "tests/support/datasets.h"

#include "tests/support/expect.h"
#include "tests/support/program.h"

namespace epipole {
namespace {

using nlohmann::json;
using testing::HasSubstr;

std::string RunExpectingSuccess(const std::vector<std::string>& arguments) {
  const ProcessResult result = RunEpipole(arguments);
  EXPECT_EQ(result.status, 0) << result.err;
  return result.out;
}

class TrackBenchmark : public testing::Test {
 protected:
  TempDirectory root_;
  TempDirectory output_;
};

TEST_F(TrackBenchmark, SplitScoresEquallyInCsvAndExportFormats) {
  WriteSequence(root_, "a", 5, 0, 5);
  WriteSequence(root_, "b", 6, 2, 6);
  EXPECT_THAT(RunEpipole({"track", root_.path()}).err, HasSubstr("give --output a directory"));
  RunExpectingSuccess(
      {"track", root_.path(), "--output", output_ / "csv", "--export", output_ / "own"});
  EXPECT_THAT(ReadFile(output_ / "own/a-2.txt"),
              testing::MatchesRegex("(([0-9]+\t){3}[0-9]+\n){5}"));
  const auto evaluate = [&](const char* directory, const char* protocol) {
    return json::parse(RunExpectingSuccess(
        {"eval", root_.path(), output_ / directory, "--json", "--protocol", protocol}));
  };
  const json csv_metrics = evaluate("csv", "official"),
             export_metrics = evaluate("own", "official");
  for (const char* key : {"auc", "precision", "norm_precision"})
    EXPECT_EQ(csv_metrics[key], export_metrics[key]);
  // This score requires that the initially occluded view was also initialised.
  EXPECT_GT(evaluate("csv", "visible")["scenes"]["b"]["auc"], 70);
}

TEST_F(TrackBenchmark, ReinitialisesFailedView) {
  WriteSequence(root_, "a", 14, 0, 2);
  RunExpectingSuccess({"track", root_ / "a", "--restart", "--export", output_.path()});
  const std::string rows = ReadFile(output_ / "a-2.txt");
  EXPECT_EQ(rows.find("\n4\t4\t30\t30\n"), rows.size() - 11) << rows;
  const json metrics =
      json::parse(RunExpectingSuccess({"eval", root_ / "a", output_.path(), "--json"}));
  EXPECT_EQ(metrics["restarts"], 0.5);
  EXPECT_EQ(metrics["longest_run"], (14 + 13) / 2.0);
}

TEST_F(TrackBenchmark, DoesNotOverwriteLabels) {
  WriteScene(root_, 1);
  const std::string labels = root_.Write("labels.csv", "precious");
  EXPECT_EQ(RunEpipole({"track", root_.path(), "--output", labels}).status, 2);
  EXPECT_EQ(ReadFile(labels), "precious");
}

TEST_F(TrackBenchmark, TracksTestSplitOfMotBenchmark) {
  WriteMotBenchmark(root_);
  RunExpectingSuccess({"track", root_.path(), "--split", "test", "--output", output_ / "r.csv",
                       "--export", output_ / "own"});
  EXPECT_THAT(ReadFile(output_ / "own/tracks.txt"), testing::ContainsRegex("^194[89],"));
  const json csv_metrics =
      json::parse(RunExpectingSuccess({"eval", root_.path(), output_ / "r.csv", "--json"}));
  const json export_metrics =
      json::parse(RunExpectingSuccess({"eval", root_.path(), output_ / "own", "--json"}));
  EXPECT_EQ(csv_metrics["frames"], 4);
  EXPECT_GT(csv_metrics["mota"], 50);
  EXPECT_EQ(csv_metrics["mota"], export_metrics["mota"]);
  EXPECT_NEAR(csv_metrics["motp"], export_metrics["motp"], 0.01);
}

}  // namespace
}  // namespace epipole
