#include "core/eval/sot_metrics.h"

#include <random>

#include "absl/strings/str_join.h"
#include "core/eval/evaluation.h"
#include "tests/support/data.h"
#include "tests/support/datasets.h"
#include "tests/support/expect.h"

namespace epipole {
namespace {

std::string FormatBoxRows(const nlohmann::json& boxes, const char* separator) {
  std::string rows;
  for (const std::vector<int> box : boxes) rows += absl::StrJoin(box, separator) + "\n";
  return rows;
}

TEST(SotMetrics, MatchMitrackerScript) {
  const nlohmann::json golden = ReadJson(kGoldens / "cases.json")["metrics_case"];
  const TempDirectory root, results;
  int number = 0;
  for (const nlohmann::json& sequence : golden["sequences"]) {
    const std::string view = absl::StrCat("s", ++number, "-1");
    WriteView(root, view, FormatBoxRows(sequence["groundtruth"], ","),
              absl::StrJoin(sequence["invisible"].get<std::vector<int>>(), ","));
    results.Write(view + ".txt", FormatBoxRows(sequence["predicted"], "\t"));
  }
  root.Write("s2/s2-1/attributes.json", R"(["large"])");
  const auto scenes = ValueOrThrow(FindLabelledScenes(root.path(), Split::kAll));
  for (const auto& [name, protocol] :
       {std::pair("official", Protocol::kOfficial), {"valid_frames_only", Protocol::kVisible}}) {
    const Evaluation evaluation = ValueOrThrow(Evaluate(scenes, results.path(), {protocol}));
    for (const auto& [key, value] : golden[name].items()) {
      EXPECT_NEAR(evaluation.score.values.at(key), value, 1e-4) << name << " " << key;
    }
    std::vector<int64_t> lengths;
    for (const SceneEvaluation& scene : evaluation.scenes) {
      lengths.append_range(ComputeRecoveryLengths(scene.sot.targets[0].views[0]));
    }
    EXPECT_EQ(nlohmann::json(lengths), golden["recovery_lengths"]);
    EXPECT_EQ(evaluation.attributes.at("large").Find("auc"),
              evaluation.scenes[1].score.Find("auc"));
  }
  std::filesystem::remove(results / "s2-1.txt");
  EXPECT_TRUE(IsInvalidArgumentWith(Evaluate(scenes, results.path(), {}), {"1 of 2 scenes", "s2"}));
}

// `frames` has a letter per frame: 'o' on target, 'f' failed, 'h' hidden.
MetricValues ScoreFramePattern(const std::string& frames) {
  SotSequence sequence{{{"a", {{}}}}};
  const Box box = Box::FromXywh(0, 0, 10, 10);
  for (const char letter : frames) {
    auto& pairs = sequence.targets[0].views[0].frames;
    pairs.push_back({std::ssize(pairs), {box, letter != 'h'}, {box}, letter == 'o' ? 1.0 : 0.0});
  }
  const SotSequence* sequences[] = {&sequence};
  return ComputeSotMetrics(sequences, Protocol::kVisible);
}

TEST(SotMetrics, RestartAfterElevenVisibleFailures) {
  const std::string ten(10, 'f');
  EXPECT_EQ(ScoreFramePattern("oo" + ten + "hhoo").Find("restarts"), 0);
  EXPECT_EQ(ScoreFramePattern("oo" + ten + "hhoo").Find("longest_run"), 16);
  EXPECT_EQ(ScoreFramePattern("oo" + ten + "hhfhooo").Find("restarts"), 1);
  EXPECT_EQ(ScoreFramePattern("oo" + ten + "hhfhooo").Find("longest_run"), 16);
  // A target that stays lost counts as one restart and starts no new run.
  EXPECT_EQ(ScoreFramePattern("o" + ten + ten + ten + ten).Find("restarts"), 1);
  EXPECT_EQ(ScoreFramePattern("o" + ten + ten + ten + ten).Find("longest_run"), 12);
  EXPECT_EQ(ScoreFramePattern("oh" + ten + "oh" + ten.substr(1) + "o").Find("paper_recovery"), 50);
}

TEST(SotMetrics, AverageOverlapWeightsFramesEquallyAndExcludesFirstFrame) {
  const TempDirectory root, results;
  root.Write("a/groundtruth.txt", "0,0,10,10\n0,0,10,10\n0,0,10,10\n0,0,10,10\n");
  root.Write("a/cover.label", "8\n8\n0\n1\n");
  root.Write("b/groundtruth.txt", "0,0,10,10\n90,0,10,10\n");
  root.Write("b/cover.label", "8\n8\n");
  root.Write("b/meta_info.ini", "resolution: (100, 100)\n");
  results.Write("a/a_001.txt", "0,0,10,10\n0,0,6,10\n0,0,10,10\n0,0,2,10\n");
  results.Write("b/b_001.txt", "0,0,10,10\n90,0,50,10\n");
  const auto scenes = ValueOrThrow(FindLabelledScenes(root.path(), Split::kAll));
  const MetricValues score = ValueOrThrow(Evaluate(scenes, results.path(), {})).score;
  EXPECT_NEAR(score.values.at("ao"), 100 * (0.6 + 0.2 + 1) / 3, 1e-9);
  EXPECT_NEAR(score.values.at("sr50"), 200.0 / 3, 1e-9);
  EXPECT_NEAR(score.values.at("sr75"), 100.0 / 3, 1e-9);
}

TEST(SotMetrics, ProtocolsDifferOnlyByTheHiddenFrames) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 50; ++trial) {
    ViewSequence view{};
    double visible_fraction = 0;
    for (int frame = 0; frame < 40; ++frame) {
      const Box ground_truth = Box::FromXywh(50, 50, 40, 60),
                predicted = Box::FromXywh(30 + random() % 40, 50, 40, 60);
      const bool visible = frame == 0 || random() % 3 != 0;
      view.frames.push_back({frame,
                             {ground_truth, visible},
                             {predicted},
                             visible ? ComputeIoU(ground_truth, predicted) : 0});
      visible_fraction += visible ? 1.0 / 40 : 0;
    }
    const ViewSequence* views[] = {&view};
    auto visible_only = ComputeBoxMetrics(views, Protocol::kVisible).values;
    auto official = ComputeBoxMetrics(views, Protocol::kOfficial).values;
    EXPECT_NEAR(official["auc"], visible_fraction * visible_only["auc"], 1e-9);
    EXPECT_NEAR(official["precision"], visible_fraction * visible_only["precision"], 1e-9);
    EXPECT_NEAR(100 - official["norm_precision"],
                visible_fraction * (100 - visible_only["norm_precision"]), 1e-9);
  }
}

}  // namespace
}  // namespace epipole
