#include "core/visualisation/page.h"

#include <gmock/gmock.h>

#include <random>

#include "core/visualisation/chart_layout.h"

namespace epipole {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST(Page, EscapesAllText) {
  const std::string text = "\"><b>{{ title }}&\xff";
  const Chart chart{text, text, text, {{text, {{0, 0}, {1, 1}}}}};
  const std::string html =
      RenderPage({text,
                  text,
                  {{text, text}},
                  {chart},
                  {{text, text, {}, {{text, text, text}}, {{text}, {{text}}}}}});
  EXPECT_THAT(html, Not(HasSubstr("<b>")));
  EXPECT_THAT(html, HasSubstr("<h1>&quot;&gt;&lt;b&gt;{{ title }}&amp;"));
}

TEST(Chart, PositionsPointsAndTicks) {
  const nlohmann::json layout = ComputeChartLayout(
      {.series = {{"", {{0, 1}, {5, 10}, {6, NAN}, {10, 1000}}}}, .log_y = true});
  EXPECT_EQ(layout["series"][0]["path"], "M0 1000h0L500 667M1000 0h0");
  EXPECT_EQ(layout["y_ticks"][1], (nlohmann::json{{"at", "33.33"}, {"text", "10"}}));
  EXPECT_EQ(layout["x_ticks"][1], (nlohmann::json{{"at", "20.00"}, {"text", "2"}}));
}

TEST(Chart, DecimatesLongSeriesAndKeepsPeak) {
  Series series;
  for (int i = 0; i <= 200000; ++i) series.points.emplace_back(i, i == 100001 ? 10 : i % 3);
  const std::string path = ComputeChartLayout({.series = {series}})["series"][0]["path"];
  EXPECT_LT(path.size(), 40000);
  EXPECT_THAT(path, HasSubstr("L500 0L"));
}

TEST(Chart, BoundsTickCountAndStaysFiniteForExtremeValues) {
  std::mt19937 random(7);
  const double values[] = {0, 1, 1 + 1e-15, -3, 1e-320, 1e-30, 1e18, -1e308, 1e308, NAN, INFINITY};
  for (int trial = 0; trial < 2000; ++trial) {
    Chart chart{.series = {{}}, .log_y = trial % 3 == 1, .is_map = trial % 3 == 2};
    for (size_t count = random() % 4; count > 0; --count) {
      chart.series[0].points.emplace_back(values[random() % std::size(values)],
                                          values[random() % std::size(values)]);
    }
    const nlohmann::json layout = ComputeChartLayout(chart);
    EXPECT_THAT(layout.dump(), testing::AllOf(Not(HasSubstr("nan")), Not(HasSubstr("inf"))));
    EXPECT_LE(std::max(layout["x_ticks"].size(), layout["y_ticks"].size()), 10);
  }
}

}  // namespace
}  // namespace epipole
