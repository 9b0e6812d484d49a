#include "core/parsing/csv_reader.h"

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "core/base/random.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"

namespace epipole {
namespace {

using Table = std::vector<std::vector<double>>;

// Formats three columns with a random separator, line ending, decimal mark and quoting.
std::string FormatInRandomDialect(const Table& table, Random& random) {
  const std::string separator(1, random.SampleElement(std::string(",;\t ")));
  const std::string line_ending = random.SampleElement(std::vector{"\n", "\r\n", "\r", "\r\r\n"});
  const char* decimal_mark =
      separator.find_first_of(";\t") == 0 && random.SampleBernoulli(0.5) ? "," : ".";
  const auto format_line = [&](std::vector<std::string> fields) {
    for (std::string& field : fields) {
      absl::StrReplaceAll({{".", decimal_mark}}, &field);
      if (random.SampleBernoulli(0.3)) field = absl::StrCat("\"", field, "\"");
    }
    const char* suffix = random.SampleElement(std::vector{"", " ", "\n# comment", "\n,,,", "\n"});
    return absl::StrCat(absl::StrJoin(fields, separator), suffix, line_ending);
  };
  std::string text = random.SampleElement(std::vector{"", "\xef\xbb\xbf", "A title\n"});
  text += format_line({"X", "y", "z_"});
  for (const auto& row : table) {
    text += format_line({absl::StrCat(row[0]), absl::StrCat(row[1]), absl::StrCat(row[2])});
  }
  return text;
}

TEST(CsvReader, ReadsTheSameTableByNameAndByPositionInAnyDialect) {
  const TempDirectory directory;
  for (int seed = 0; seed < 500; ++seed) {
    Random random(seed);
    Table expected(1 + random.SampleIndex(5), std::vector<double>(3)), by_name, by_position;
    for (auto& row : expected) {
      for (double& value : row) value = std::round(random.SampleSymmetric(8000)) / 8;
    }
    const std::string text = FormatInRandomDialect(expected, random);
    SCOPED_TRACE(absl::StrCat("seed ", seed, ":\n", text));
    const std::string file = directory.Write("table.csv", text);
    ValueOrThrow(ForEachCsvRow(file, "z,x,y", [&](const CsvRow& row) {
      by_name.emplace_back();
      for (const char* column : {"x", "y", "z"}) {
        by_name.back().push_back(ValueOrThrow(row.GetCoordinate(column)));
      }
      return absl::OkStatus();
    }));
    ValueOrThrow(ForEachNumberRow(file, [&](std::span<const double> row) {
      by_position.emplace_back(row.begin(), row.end());
      return absl::OkStatus();
    }));
    ASSERT_EQ(by_name, expected);
    ASSERT_EQ(by_position, expected);
  }
}

TEST(CsvReader, QuotesProtectSeparatorsOnlyIfTheDialectHasQuoting) {
  constexpr std::string_view kLine = R"("a,""b""", c ,d)";
  EXPECT_THAT(SplitCsvLine(kLine, {}), testing::ElementsAre("a,\"b\"", "c", "d"));
  EXPECT_THAT(SplitCsvLine(kLine, {.has_quoting = false, .max_field_count = 3}),
              testing::ElementsAre("a", "b", "c"));
}

}  // namespace
}  // namespace epipole
