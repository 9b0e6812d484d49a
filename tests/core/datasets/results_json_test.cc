#include "core/datasets/results_json.h"

#include "absl/strings/str_replace.h"
#include "tests/support/data.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"

namespace epipole {
namespace {

TEST(ResultsJsonLines, EqualTheCsvOfTheSameRun) {
  for (const std::string name : {"objects", "people"}) {
    const std::string stem = kTestData / "released" / name;
    const Results expected = ValueOrThrow(ReadResultsCsv(stem + ".csv"));
    const Results actual = ValueOrThrow(FindResults(stem + ".jsonl", {})).value();
    ASSERT_FALSE(expected.targets.empty());
    ASSERT_EQ(actual.targets.size(), expected.targets.size());
    for (const auto& [id, track] : expected.targets) {
      EXPECT_TRUE(actual.targets.at(id).positions == track.positions) << id;
      for (const auto& [camera, boxes] : track.boxes) {
        const auto& actual_boxes = actual.targets.at(id).boxes.at(camera);
        EXPECT_EQ(actual_boxes.size(), boxes.size());
        for (const auto& [frame, predicted] : boxes) {
          EXPECT_TRUE(actual_boxes.at(frame).box == predicted.box);
          EXPECT_EQ(actual_boxes.at(frame).visible, predicted.visible);
        }
      }
    }
  }
}

TEST(ResultsJsonLines, ErrorsNameLineAndCause) {
  const std::string line = R"({"format_version":1,"frame":0,"targets":[{"id":"a","views":[]}]})";
  const auto read_second_line = [&](const std::string& text) {
    return ReadResultsJsonLines(TempDirectory().Write("r.jsonl", line + "\r\n" + text));
  };
  EXPECT_TRUE(IsInvalidArgumentWith(read_second_line(line), {"line 2", "same frame"}));
  EXPECT_TRUE(IsInvalidArgumentWith(read_second_line(line.substr(0, 40)), {"line 2", "truncated"}));
  EXPECT_TRUE(IsInvalidArgumentWith(read_second_line(absl::StrReplaceAll(line, {{":1", ":2"}})),
                                    {"format_version is 2"}));
  EXPECT_TRUE(IsInvalidArgumentWith(read_second_line(R"({"format_version":1,"frame":1})"),
                                    {"line 2", "'targets'"}));
}

}  // namespace
}  // namespace epipole
