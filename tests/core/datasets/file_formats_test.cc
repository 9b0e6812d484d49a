#include "tests/support/files.h"

#include "absl/strings/str_replace.h"
#include "core/base/directory.h"
#include "core/calibration/formats/rig_file.h"
#include "core/datasets/results.h"
#include "core/datasets/targets_file.h"
#include "tests/support/expect.h"

namespace epipole {
namespace {

using Replacements = std::initializer_list<std::pair<std::string_view, std::string_view>>;

constexpr std::string_view kRig = R"({"floor": true, "fps": 25,
  "cameras": [{"id": "left", "width": 640, "height": 480,
    "K": [[500, 0, 320], [0, 510, 240], [0, 0, 1]], "dist": [-0.1, 0.02, 0, 0, 0],
    "R": [[0, -1, 0], [1, 0, 0], [0, 0, 1]], "t": [1, 2, 3], "time_offset_s": 0.5}]})";
constexpr std::string_view kTargets =
    R"({"targets": [{"id": "ball", "boxes": {"left": [1, 2, 30, 40]}, "last_frame": 9}]})";

absl::StatusOr<Rig> ReadModifiedRig(Replacements replacements) {
  return ReadRigFile(
      TempDirectory().Write("cameras.json", absl::StrReplaceAll(kRig, replacements)));
}

absl::StatusOr<std::vector<TargetSpec>> ReadModifiedTargets(Replacements replacements) {
  return ReadTargetsFile(
      TempDirectory().Write("init.json", absl::StrReplaceAll(kTargets, replacements)));
}

TEST(RigFile, ReadsMatricesRowByRow) {
  const Rig rig = ValueOrThrow(ReadModifiedRig({}));
  EXPECT_EQ(rig.fps, 25);
  EXPECT_EQ(rig.floor, true);
  EXPECT_EQ(rig.cameras.at(0).time_offset_s, 0.5);
  const Calibration& camera = rig.cameras[0].calibration.value();
  EXPECT_EQ(camera.intrinsics(0, 2), 320);
  EXPECT_EQ(camera.Position(), Eigen::Vector3d(-2, 1, -3));
  EXPECT_EQ(camera.lens.coefficients()[1], 0.02);
}

TEST(RigFile, AcceptsEquivalentEncodings) {
  const Rig expected = ValueOrThrow(ReadModifiedRig({}));
  EXPECT_TRUE(ValueOrThrow(ReadModifiedRig(
                  {{"\n", "\r\n"}, {"{\"floor", "\xef\xbb\xbf{\"floor"}})) == expected);
  EXPECT_TRUE(ValueOrThrow(ReadModifiedRig({{"[1, 2, 3]", "[[1], [2], [3]]"}, {"640", "640.0"}})) ==
              expected);
  EXPECT_TRUE(ValueOrThrow(ReadModifiedRig({{"\"K\"", "\"k\""}, {"\"cameras\"", "\"Cameras\""}})) ==
              expected);
  EXPECT_TRUE(ValueOrThrow(ReadModifiedRig({{"\"id\"", "\"serial\": 7, \"id\""}})) == expected);
}

TEST(RigFile, ErrorsNameTheFileCameraAndField) {
  EXPECT_TRUE(IsInvalidArgumentWith(ReadModifiedRig({{"[1, 2, 3]", "[1, 2]"}}),
                                    {"cameras.json", "'left'", "\"t\""}));
  EXPECT_TRUE(IsInvalidArgumentWith(ReadModifiedRig({{"\"dist\"", "\"distortion\""}}),
                                    {"did you mean \"dist\""}));
  EXPECT_TRUE(IsInvalidArgumentWith(ReadModifiedRig({{"\"fps\"", "\"floor\""}}), {"twice"}));
  EXPECT_TRUE(IsInvalidArgumentWith(ReadModifiedRig({{"}]}", "}]"}}), {"line 4"}));
  EXPECT_TRUE(
      IsInvalidArgumentWith(ReadModifiedRig({{"25", std::string(100000, '[')}}), {"nests"}));
}

TEST(TargetsFile, WarnsOnceOfEachUnknownKey) {
  const TempDirectory directory;
  const std::string file = directory.Write("init.json", R"({"fps": 5, "Targets": [
      {"id": "a", "boxes": {"left": [1, 2, 3, 4]}, "start": 5, "Last-Frame": 9},
      {"id": "b", "boxes": {"left": [1, 2, 3, 4]}, "start": 5}]})");
  std::vector<std::string> warnings;
  EXPECT_EQ(ValueOrThrow(ReadTargetsFile(file, &warnings)).size(), 2);
  EXPECT_THAT(warnings,
              testing::ElementsAre(testing::HasSubstr("init.json: the unknown key \"fps\""),
                                   testing::ContainsRegex("\"start\".*first_frame")));
}

TEST(TargetsFile, ReadsBoxesAndFrameRanges) {
  const TargetSpec target = ValueOrThrow(ReadModifiedTargets({})).at(0);
  EXPECT_EQ(target.init.id, "ball");
  EXPECT_EQ(target.init.boxes.at(0).second, Box::FromXywh(1, 2, 30, 40));
  EXPECT_EQ(target.first_frame, 0);
  EXPECT_EQ(target.last_frame, 9);
  EXPECT_TRUE(IsInvalidArgumentWith(ReadModifiedTargets({{", 40", ""}}),
                                    {"init.json", "'ball'", "'left'", "3 numbers"}));
  EXPECT_TRUE(IsInvalidArgumentWith(ReadModifiedTargets({{"9", "9, \"first_frame\": 10"}}),
                                    {"before first_frame"}));
}

TEST(BoxFlags, RepeatedCameraStartsNextTarget) {
  const Rig rig{.cameras = {{"a"}, {"b"}}};
  const std::vector<std::string> texts = {"a=1,2,3,4", "b=5,6,7,8", "a=9, 9, 9, 9"};
  const auto targets = ValueOrThrow(ParseBoxes(texts, rig));
  ASSERT_EQ(targets.size(), 2);
  EXPECT_EQ(targets[0].init.boxes.size(), 2);
  EXPECT_EQ(targets[1].init.boxes.at(0).second, Box::FromXywh(9, 9, 9, 9));
  EXPECT_TRUE(
      IsInvalidArgumentWith(ParseBoxes(std::vector<std::string>{"1,2,3,4"}, rig), {"a=1,2,3,4"}));
}

TEST(ResultsCsv, MatchesDocumentedFormatAndEscapesIds) {
  const StepResult result{
      .frame = 7,
      .targets = {{.id = "=1+2,\"x\"",
                   .views = {{"a", Visibility::kVisible, Box::FromXywh(1, 2.5, 3, 4), 0.75}},
                   .world = WorldResult{{1, -2, 0.123456}}},
                  {.id = "gone", .views = {{"a", Visibility::kOutOfView}}}}};
  EXPECT_EQ(FormatCsvRows(result),
            "7,\"'=1+2,\"\"x\"\"\",a,1.000,2.500,3.000,4.000,1,0.750,1.00000,-2.00000,0.12346\n"
            "7,gone,a,,,,,0,0.000,,,\n");
}

TEST(NaturalOrder, SortsNumbersByValueIgnoringCase) {
  std::vector<std::string> names = {"img10", "IMG9", "img002", "img1",
                                    "img99999999999999999999999"};
  std::ranges::sort(names, NaturalLess);
  EXPECT_THAT(
      names, testing::ElementsAre("img1", "img002", "IMG9", "img10", "img99999999999999999999999"));
}

}  // namespace
}  // namespace epipole
