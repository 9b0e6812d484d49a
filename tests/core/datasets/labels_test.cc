#include "core/datasets/labels.h"

#include <random>

#include "core/datasets/results.h"
#include "core/media/image/codec.h"
#include "core/media/sources/scene_reader.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"

namespace epipole {
namespace {

constexpr char kHeader[] = "frame,target,camera,x,y,w,h,visible\n";

absl::StatusOr<std::vector<LabelledScene>> ReadLabelsText(const std::string& text) {
  const TempDirectory directory;
  directory.Write("labels.csv", text);
  return FindLabelledScenes(directory.path(), Split::kAll);
}

TEST(Labels, AcceptsCommonDialects) {
  for (const char* text : {
           "frame,target,camera,x,y,w,h,visible\n3,a b,c,1.5,2,30,40,1\n",
           "\xef\xbb\xbf\"Frame\",\"Target\",Camera,X,Y,W,H,Visible\r\n3,\"a "
           "b\",c,1.5,2,30,40,TRUE\r\n",
           "My labels\n\nframe;target;camera;x;y;w;h;visible\n;;;\n3;a b;c;1,5;2;30;40;1;;\n",
           "visible\tnote\tframe\ttarget\tcamera\tx\ty\tw\th\r1.0\t\t3.0\ta b\tc\t1.5\t2\t30\t40",
       }) {
    const LabelledTarget target = ValueOrThrow(ReadLabelsText(text)).at(0).labels.targets.at(0);
    EXPECT_EQ(target.id, "a b") << text;
    EXPECT_EQ(target.boxes.at(0).at(3).box, Box::FromXywh(1.5, 2, 30, 40)) << text;
    EXPECT_TRUE(target.boxes.at(0).at(3).visible) << text;
  }
}

TEST(Labels, ErrorsNameTheFileTheLineAndTheField) {
  const auto read_rows = [](const char* text) {
    return ReadLabelsText(absl::StrCat(kHeader, text));
  };
  EXPECT_TRUE(IsInvalidArgumentWith(read_rows("0,a,c,1,2,wide,4,1\n"),
                                    {"labels.csv: line 2", "w is 'wide'"}));
  EXPECT_TRUE(IsInvalidArgumentWith(read_rows("0.5,a,c,1,2,3,4,1\n"), {"frame is 0.5"}));
  EXPECT_TRUE(IsInvalidArgumentWith(read_rows("0,a,c,nan,2,3,4,1\n"), {"x is nan"}));
  EXPECT_TRUE(IsInvalidArgumentWith(read_rows("0,a,c,1,2,3,4,2\n"), {"visible", "0 or 1"}));
  EXPECT_TRUE(IsInvalidArgumentWith(read_rows("0,a,c,,,,,1\n"), {"are empty"}));
  EXPECT_TRUE(IsInvalidArgumentWith(read_rows("0,a,c,1,5,2,3,4,1\n"), {"9 cells"}));
  EXPECT_TRUE(IsInvalidArgumentWith(read_rows("0,a,c,1,2,3,4,1\n0,a,c,1,2,3,4,1\n"),
                                    {"line 3", "keep one"}));
  EXPECT_TRUE(IsInvalidArgumentWith(ReadLabelsText("frame,target,camera,x,y,w,h\n"),
                                    {"no column 'visible'"}));
  EXPECT_TRUE(IsInvalidArgumentWith(FindLabelledScenes(TempDirectory().path(), Split::kAll),
                                    {"no labels"}));
}

TEST(Labels, ReadsDirectoryOfScenes) {
  const TempDirectory root;
  root.Write("s10/labels.csv", absl::StrCat(kHeader, "0,a,left,,,,,0\n2,a,left,1,2,3,4,1\n",
                                            "2,a,right,5,6,7,8,1\n3,a,top,1,1,9,9,1\n"));
  root.Write("s2/Labels3D.csv", "frame,target,x,y,z\n0,p,1,2,0\n0,ball,3,4,1\n");
  root.Write("s2/people.json", R"({"area": [0, 0, 5, 6], "not_people": ["ball"]})");
  root.Write("notes/readme.txt", "");
  EXPECT_TRUE(IsDataset(root.path()));
  EXPECT_FALSE(IsDataset(root / "s2"));

  const auto scenes = ValueOrThrow(FindLabelledScenes(root.path(), Split::kTest));
  ASSERT_EQ(scenes.size(), 2);
  EXPECT_EQ(scenes[0].name, "s2");
  EXPECT_EQ(scenes[0].labels.mot_area, (GroundArea{{0, 0}, {5, 6}}));
  EXPECT_TRUE(FindTargetLabels("p@7", scenes[0].labels)->is_person);
  EXPECT_FALSE(FindTargetLabels("ball", scenes[0].labels)->is_person);
  const TargetSpec spec = GetInitTargets(scenes[1]).at(0);
  EXPECT_EQ(spec.first_frame, 2);
  EXPECT_THAT(spec.init.boxes, testing::ElementsAre(std::pair("left", Box::FromXywh(1, 2, 3, 4)),
                                                    std::pair("right", Box::FromXywh(5, 6, 7, 8))));
}

TEST(Results, RoundTripThroughCsvWithSpecialIds) {
  std::mt19937 random(1);
  constexpr std::string_view kLetters = "a7,;\"=+-@#";
  const auto sample_eighths = [&] { return static_cast<double>(random() % 8000) / 8; };
  Results written;
  std::string csv(kCsvHeader);
  for (int64_t frame = 0; frame < 200; ++frame) {
    std::string id;
    while (id.size() < 3) id += kLetters[random() % kLetters.size()];
    TargetResult target{.id = id, .views = {{"cam,1", static_cast<Visibility>(random() % 3)}}};
    if (random() % 4 != 0)
      target.views[0].box =
          Box::FromXywh(sample_eighths(), sample_eighths(), sample_eighths(), sample_eighths());
    if (random() % 4 != 0)
      target.world = WorldResult{{sample_eighths(), -sample_eighths(), sample_eighths()}};
    const StepResult step{.frame = frame, .targets = {target}};
    written.Add(step);
    csv += FormatCsvRows(step);
  }
  const TempDirectory directory;
  const Results read = ValueOrThrow(ReadResultsCsv(directory.Write("r.csv", csv)));
  ASSERT_EQ(read.targets.size(), written.targets.size());
  for (const auto& [id, target] : written.targets) {
    EXPECT_EQ(read.targets.at(id).positions, target.positions);
    for (const auto& [frame, expected] : target.boxes.at("cam,1")) {
      const PredictedBox& actual = read.targets.at(id).boxes.at("cam,1").at(frame);
      EXPECT_EQ(actual.box, expected.box);
      EXPECT_EQ(actual.visible, expected.visible);
    }
  }
}

TEST(SceneReader, SkipsImagesWithoutReadingThem) {
  const TempDirectory directory;
  for (int frame = 0; frame < 8; ++frame) {
    const std::string image = EncodeJpeg(cv::Mat(8, 8, CV_8U, cv::Scalar(30 * frame)), 95);
    const std::string name = absl::StrCat("/", 5 * frame, ".jpg");
    directory.Write("a" + name, frame == 2 ? "corrupt" : image);
    if (frame != 3) directory.Write("b" + name, image);
  }
  const std::string input[] = {directory.path()};
  SceneReader reader =
      ValueOrThrow(SceneReader::Open(ValueOrThrow(FindScene(input, std::nullopt))));
  for (const int frame : {4, 5, 7}) {
    ValueOrThrow(reader.SkipTo(frame));
    const SceneReader::Images images = *ValueOrThrow(reader.ReadNext());
    for (const auto& image : images) EXPECT_NEAR(image.value().pixels.data[0], 30 * frame, 2);
  }
  EXPECT_FALSE(ValueOrThrow(reader.ReadNext()));
  EXPECT_THAT(reader.TakeWarnings(), testing::IsEmpty());
}

}  // namespace
}  // namespace epipole
