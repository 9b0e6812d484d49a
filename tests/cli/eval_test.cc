#include <regex>

#include "absl/strings/str_replace.h"
#include "core/media/image/codec.h"
#include "tests/support/data.h"
#include "tests/support/datasets.h"
#include "tests/support/expect.h"
#include "tests/support/program.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

const fs::path kEvalScene = kTestData / "eval";

json RunEvalJson(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), {"eval", "--json"});
  const ProcessResult result = RunEpipole(arguments);
  EXPECT_EQ(result.status, 0) << result.err;
  return json::parse(result.out);
}

TEST(Eval, AgreesWithTheAccuracyScriptAndTrackEval) {
  const json expected = ReadJson(kEvalScene / "expected.json");
  ASSERT_EQ(expected["objects"].size() + expected["people"].size(), 10);
  for (const auto& [name, values] : expected.items()) {
    const json metrics = RunEvalJson({kEvalScene, kEvalScene / (name + ".csv")});
    for (const auto& [key, value] : values.items())
      EXPECT_NEAR(metrics.at(key), value, 1e-7) << key;
  }
}

TEST(Eval, ReproducesPublishedMetricsFromAuthorsOutput) {
  if (!fs::exists(kMotBenchmarkDirectory)) GTEST_SKIP() << kMotBenchmarkSkipMessage;
  const json tracking = ReadJson(kMotBenchmarkDirectory / "expected.json")["tracking_mvcrowdtrack"];
  const std::string ground_truth = kMotBenchmarkDirectory / "mvcrowdtrack/mota_gt.txt";
  const std::string output = kMotBenchmarkDirectory / "mvcrowdtrack/output.txt";
  const json default_gate = RunEvalJson({ground_truth, output}),
             tight_gate = RunEvalJson({ground_truth, output, "--gate", "1"});
  for (const auto& [key, value] : tracking["published_percent"].items()) {
    EXPECT_NEAR(default_gate.at(key), value, 0.01) << key;  // The paper truncates.
  }
  for (const auto& [metrics, expected] :
       {std::pair(default_gate, tracking["gate_2m"]), {tight_gate, tracking["gate_1m"]}}) {
    for (const char* key : {"gt_points", "output_points", "matched", "fp", "fn", "id_switches",
                            "fragmentations", "gt_ids", "idtp", "mean_distance_m"}) {
      EXPECT_NEAR(metrics.at(key), expected.at(key), 1e-7) << key;
    }
    for (const char* key : {"mota", "idf1"}) {
      EXPECT_NEAR(metrics.at(key), 100 * expected[key].get<double>(), 1e-6) << key;
    }
    EXPECT_NEAR(metrics.at("mt"), 100 * expected["mostly_tracked"].get<double>() / 49, 1e-6);
    EXPECT_NEAR(metrics.at("ml"), 100 * expected["mostly_lost"].get<double>() / 49, 1e-6);
  }
  // From TrackEval 1.3.0.
  EXPECT_NEAR(default_gate.at("hota"), 49.38540672, 1e-6);
  EXPECT_NEAR(tight_gate.at("hota"), 38.80967388, 1e-6);
}

TEST(Eval, ReproducesMvdetMetrics) {
  if (!fs::exists(kMotBenchmarkDirectory)) GTEST_SKIP() << kMotBenchmarkSkipMessage;
  const json expected = ReadJson(kMotBenchmarkDirectory / "expected.json")["detection_wildtrack"];
  const fs::path directory = kMotBenchmarkDirectory / "wildtrack/mvdet_demo";
  const json metrics = RunEvalJson({directory / "gt-demo.txt", directory / "test-demo.txt"});
  for (const std::string key : {"gt_points", "output_points", "moda", "modp"}) {
    EXPECT_NEAR(metrics.at(key), expected.at(key), 1e-6) << key;
  }
  for (const std::string key : {"fp", "fn", "precision", "recall"}) {
    EXPECT_NEAR(metrics.at("detection_" + key), expected.at(key), 1e-6) << key;
  }
  EXPECT_FALSE(metrics.contains("mota"));
}

TEST(Eval, AveragesScenesAndWarnsOfMissingResults) {
  const TempDirectory scenes, results;
  for (const char* name : {"a", "b", "c"}) fs::copy(kEvalScene, scenes / name);
  const std::string csv = ReadFile(kEvalScene / "objects.csv");
  results.Write("a.csv", csv);
  results.Write("b.csv", csv.substr(0, csv.find("\n20,")));
  const ProcessResult result = RunEpipole({"eval", scenes.path(), results.path(), "--json"});
  EXPECT_THAT(result.err,
              AllOf(HasSubstr("b: the results cover frames 0 to 19"), HasSubstr("c.csv")));
  const json metrics = json::parse(result.out);
  const double full_auc = metrics["scenes"]["a"]["auc"],
               partial_auc = metrics["scenes"]["b"]["auc"];
  EXPECT_LT(partial_auc, full_auc);
  EXPECT_NEAR(metrics["auc"], (full_auc + partial_auc) / 2, 1e-6);
  EXPECT_EQ(RunEvalJson({kEvalScene, results / "a.csv", "--frames", "0,19"}),
            RunEvalJson({kEvalScene, results / "b.csv", "--frames", "0,19"}));
}

TEST(Eval, WarnsOfUnmatchedNames) {
  const TempDirectory directory;
  const std::string csv = absl::StrReplaceAll(ReadFile(kEvalScene / "objects.csv"),
                                              {{"\n7,p0,left", "\n7,p0,Left"}, {"p1@4", "P1"}});
  const ProcessResult result = RunEpipole(
      {"eval", kEvalScene, directory.Write("r.csv", csv), "--init", kEvalScene / "init.json"});
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.err, AllOf(HasSubstr("camera 'Left'"), HasSubstr("target 'P1'"),
                                HasSubstr("'p1@4' has no results in camera 'left'")));
}

TEST(Eval, RejectsInvalidInputWithOneLineError) {
  const TempDirectory directory;
  const std::string csv = ReadFile(kEvalScene / "objects.csv");
  const auto write_modified_csv = [&](const char* from, const char* to) {
    return directory.Write(absl::StrCat(to, ".csv"), absl::StrReplaceAll(csv, {{from, to}}));
  };
  const std::string valid_csv = kEvalScene / "objects.csv";
  const std::pair<std::vector<std::string>, std::string> cases[] = {
      {{kEvalScene, directory / "none.csv"}, "none.csv: no such file"},
      {{kEvalScene, write_modified_csv("world_x", "east")}, "no column 'world_x'"},
      {{kEvalScene, write_modified_csv("left", "port")},
       "no camera 'port'; the cameras are left, right"},
      {{kEvalScene, write_modified_csv(",p", ",q"), "--init", kEvalScene / "init.json"},
       "such as 'q0'"},
      {{valid_csv, valid_csv}, "--benchmark NAME"},
      {{kEvalScene, valid_csv, "--frames", "900,990"}, "no frame has a label"},
      {{kEvalScene, valid_csv, "--gate", "nan"}, "--gate must be"},
      {{kEvalScene, valid_csv, "--report", valid_csv}, "must end in .html"}};
  for (auto [arguments, message] : cases) {
    arguments.insert(arguments.begin(), "eval");
    const ProcessResult result = RunEpipole(arguments);
    EXPECT_EQ(result.status, 2) << message;
    EXPECT_THAT(result.err, HasSubstr(message));
    EXPECT_EQ(std::ranges::count(result.err, '\n'), 1) << result.err;
  }
}

// A page that loads the report in an iframe and prints properties of the rendered DOM as JSON.
constexpr char kInspector[] = R"html(<!doctype html><body><script>
function inspect(frame) {
  const page = frame.contentDocument, all = (what) => [...page.querySelectorAll(what)];
  const drawn = (plot) =>
      [...plot.querySelectorAll('path')].some((path) => path.getBBox().width > 0);
  document.body.textContent = 'FOUND' + JSON.stringify({
    title: page.title, headings: all('h2').map((heading) => heading.textContent),
    plots: all('.plot').filter((plot) => plot.clientHeight > 100 && drawn(plot)).length,
    pictures: all('img').filter((image) => image.naturalWidth > 0).length,
    outside: all('script, [src]:not([src^="data:"]), [href]:not([href^="data:"])').length,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth}) + 'END';
}</script><iframe src="report.html" width="380" onload="inspect(this)"></iframe>)html";

json InspectReport(const TempDirectory& directory) {
  Process browser({"chromium", "--headless", "--no-sandbox", "--disable-gpu",
                   "--disable-background-networking", "--allow-file-access-from-files",
                   "--user-data-dir=" + directory / "profile", "--dump-dom",
                   "file://" + directory.Write("inspector.html", kInspector)});
  EXPECT_EQ(browser.Wait(), 0) << browser.err();
  const std::string page = browser.out();
  std::smatch match;
  EXPECT_TRUE(std::regex_search(page, match, std::regex(R"(FOUND(\{.*\})END)"))) << page;
  return json::parse(match.str(1));
}

TEST(Eval, ReportOpensInABrowser) {
  if (Process({"sh", "-c", "command -v chromium"}).Wait() != 0) {
    GTEST_SKIP() << "chromium is not installed";
  }
  const TempDirectory directory;
  fs::copy(kEvalScene, directory / "hall");
  const std::string image = EncodeJpeg(cv::Mat(240, 320, CV_8U, cv::Scalar(90)), 50);
  for (int frame = 0; frame < 48; ++frame) {
    for (const char* camera : {"left", "right"}) {
      directory.Write(absl::StrCat("hall/", camera, "/", frame, ".jpg"), image);
    }
  }
  RunEvalJson(
      {directory / "hall", kEvalScene / "objects.csv", "--report", directory / "report.html"});
  EXPECT_EQ(InspectReport(directory), json::parse(R"({"title": "hall", "plots": 7, "pictures": 4,
      "headings": ["IoU over time", "On the ground", "Worst moments", "Other figures"],
      "outside": 0, "overflows": false})"));
  RunEvalJson(
      {directory / "hall", kEvalScene / "people.csv", "--report", directory / "report.html"});
  EXPECT_EQ(InspectReport(directory), json::parse(R"({"title": "hall", "plots": 8, "pictures": 0,
      "headings": ["On the ground", "Worst moments", "Other figures"],
      "outside": 0, "overflows": false})"));
  EXPECT_THAT(ReadFile(directory / "report.html"), Not(HasSubstr("url(")));
}

}  // namespace
}  // namespace epipole
