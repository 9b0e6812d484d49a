#include <nlohmann/json.hpp>
#include <regex>

#include "absl/strings/str_replace.h"
#include "tests/support/cluster.h"
#include "tests/support/expect.h"
#include "tests/support/test_server.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;

const fs::path kSource = EPIPOLE_SOURCE;

std::set<std::string> FindAllMatches(const std::string& text, const char* pattern) {
  const std::regex regex(pattern);
  return {std::sregex_token_iterator(text.begin(), text.end(), regex, 1), {}};
}

TEST(Monitoring, ExportsEveryDeployedMetricAtStartup) {
  TestServer server;
  const std::string exported = FetchMetricsText(server.server().admin_address());
  std::string deployed;
  for (const auto& file : fs::recursive_directory_iterator(kSource / "deploy")) {
    if (file.is_regular_file()) deployed += ReadFile(file);
  }
  const auto names = FindAllMatches(deployed, R"(\b(epipole_\w+))");
  EXPECT_GT(names.size(), 15);
  EXPECT_THAT(FindAllMatches(exported, R"(\n(epipole_\w+))"), testing::IsSupersetOf(names));
  for (const std::string& label : FindAllMatches(absl::StrReplaceAll(deployed, {{"\\\"", "\""}}),
                                                 R"(\b((?:reason|stage)="\w+"))")) {
    EXPECT_THAT(exported, testing::HasSubstr(label));
  }
}

TEST(Monitoring, EveryMetricIsDocumented) {
  TestServer server;
  EXPECT_THAT(FindAllMatches(ReadFile(kSource / "docs/monitoring.md"), R"(`(\w+)[`{])"),
              testing::IsSupersetOf(FindAllMatches(
                  FetchMetricsText(server.server().admin_address()), R"(# TYPE epipole_(\w+))")));
}

TEST(Monitoring, PromtoolAcceptsTheRulesAndTheDashboardsQueries) {
  if (Process({"sh", "-c", "command -v promtool"}).Wait() != 0) {
    GTEST_SKIP() << "promtool is not on PATH; conda-forge has none, and .ci/run takes Debian's";
  }
  const fs::path monitoring = kSource / "deploy/helm/monitoring";
  const auto dashboard = nlohmann::json::parse(ReadFile(monitoring / "dashboard.json"));
  nlohmann::json rules;
  for (const nlohmann::json& panel : dashboard.at("panels")) {
    for (const nlohmann::json& target : panel.at("targets")) {
      rules.push_back({{"record", absl::StrCat("query", rules.size())},
                       {"expr", absl::StrReplaceAll(target.at("expr").get<std::string>(),
                                                    {{"$__rate_interval", "1m"}})}});
    }
  }
  const TempDirectory directory;
  const nlohmann::json queries = {{"groups", {{{"name", "dashboard"}, {"rules", rules}}}}};
  directory.Write("alerts.yml", ReadFile(monitoring / "alerts.yml"));
  for (const std::vector<std::string>& command : std::vector<std::vector<std::string>>{
           {"promtool", "check", "rules", directory.Write("queries.yml", queries.dump())},
           {"promtool", "test", "rules", kSource / "tests/deploy/alerts_test.yml"},
           {"promtool", "check", "config",
            directory.Write("prometheus.yml",
                            ReadFile(kSource / "deploy/compose/prometheus.yml"))}}) {
    Process promtool(command);
    EXPECT_EQ(promtool.Wait(), 0) << promtool.out() << promtool.err();
  }
}

}  // namespace
}  // namespace epipole
