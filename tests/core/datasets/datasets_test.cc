#include "tests/support/datasets.h"

#include <random>

#include "core/datasets/results.h"
#include "core/media/image/codec.h"
#include "core/synth/crowd_simulator.h"
#include "tests/support/data.h"
#include "tests/support/expect.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> ListSceneNames(const fs::path& path, Split split) {
  std::vector<std::string> names;
  for (const LabelledScene& scene : ValueOrThrow(FindLabelledScenes(path, split))) {
    names.push_back(scene.name);
  }
  return names;
}

LabelledScene LoadSingleScene(const fs::path& path, Split split = Split::kAll) {
  auto scenes = ValueOrThrow(FindLabelledScenes(path, split));
  EXPECT_EQ(scenes.size(), 1);
  return scenes.at(0);
}

TEST(MvTrack, ReadsSplitsCalibrationsPositionsAndAttributes) {
  const TempDirectory root;
  for (const char* view : {"ball1-1", "ball1-3", "bag2-1"}) {
    WriteView(root, view, "1,2,30,40\n0,0,0,0\n5,6,30,40\n", "0,0,1");
  }
  root.Write("calibs.json", ReadFile(kGoldens / "calibs.json"));
  root.Write("test_split.txt", "ball1-1\r\nball1-3\r\n");
  root.Write("mvtrack_train_split.txt", "bag2-1\n");
  root.Write("ball1/BEV/xyz_index.txt", "100,-200,300,7\n0,0,0,-1\n1,2,3,8\n");
  root.Write("ball1/ball1-1/attributes.json", R"({"blur": [0, 1, 0], "clutter": [0, 0, 0]})");
  root.Write("ball1/ball1-3/attributes.json", R"({"1": ["small"], "2": {"turning": true}})");
  root.Write("ball1/ball1-1/img/00001.jpg", EncodeJpeg(cv::Mat::zeros(540, 960, CV_8U), 50));

  EXPECT_THAT(ListSceneNames(root.path(), Split::kAll), ElementsAre("bag2", "ball1"));
  EXPECT_THAT(ListSceneNames(root.path(), Split::kValidation), ElementsAre());
  EXPECT_THAT(LoadSingleScene(root.path(), Split::kTrain).warnings,
              ElementsAre(HasSubstr("no calibration")));
  EXPECT_EQ(LoadSingleScene(root / "ball1/ball1-3/").scene.rig.cameras.size(), 1);

  const LabelledScene scene = LoadSingleScene(root.path(), Split::kTest);
  EXPECT_EQ(scene.scene.rig, LoadSingleScene(root / "ball1").scene.rig);
  const Camera& camera = scene.scene.rig.cameras.at(0);
  EXPECT_EQ(camera.width, 960);
  EXPECT_EQ(scene.scene.rig.cameras.at(1).id, "ball1-3");
  EXPECT_DOUBLE_EQ(camera.calibration->rotation(0, 1), 0.711278650167);
  EXPECT_DOUBLE_EQ(camera.calibration->translation.z(), 2.816392);
  EXPECT_THAT(camera.calibration->lens.coefficients(),
              ElementsAre(0.08, -0.11, 0.001, -0.002, 0.04, 0, 0, 0));
  const LabelledTarget& target = scene.labels.targets.at(0);
  EXPECT_TRUE(target.boxes[0].at(0).visible);
  EXPECT_FALSE(target.boxes[0].at(1).visible);
  EXPECT_FALSE(target.boxes[0].at(2).visible);
  EXPECT_TRUE(target.positions.at(0).isApprox(Eigen::Vector3d(0.1, -0.2, 0.3)));
  EXPECT_FALSE(target.positions.contains(1));
  EXPECT_THAT(target.attributes, ElementsAre(ElementsAre("blur"), ElementsAre("small", "turning")));

  root.Write("val_split.txt", "cup1-1\n");
  EXPECT_TRUE(IsInvalidArgumentWith(FindLabelledScenes(root.path(), Split::kValidation),
                                    {"val_split", "cup1-1"}));
  WriteView(root, "bag2-1", "1,2,30,40\n", "0,0");
  EXPECT_TRUE(IsInvalidArgumentWith(FindLabelledScenes(root / "bag2", Split::kAll),
                                    {"invisible.txt", "2 values"}));
  WriteView(root, "bag2-1", "1,2,3O,40\n1,2,30,40\n", "0");
  EXPECT_TRUE(
      IsInvalidArgumentWith(FindLabelledScenes(root / "bag2", Split::kAll), {"line 1", "'3O'"}));
}

TEST(Gmtd, ReadsOriginalAndConvertedLayoutsIdentically) {
  const TempDirectory downloaded, converted;
  downloaded.Write("walk1/v1/bbox_list.json",
                   R"([{"bbox": [1, 2, 3, 4], "label": 1}, {"bbox": [5, 6, 7, 8], "label": 2}])");
  downloaded.Write("walk1/v2/bbox_list.json", R"({"9": {"bbox": [1, 2, 3, 4], "label": "visible"},
      "10": {"bbox": [5, 6, 7, 8], "label": "fully-occluded"}})");
  downloaded.Write("walk1/v2_x264.mp4", "");
  for (const char* view : {"walk1-1", "walk1-2"})
    WriteView(converted, view, "1,2,3,4\n5,6,7,8", "0,1");
  converted.Write("list.txt", "walk1-1\nwalk1-2\n");
  for (const TempDirectory* root : {&downloaded, &converted}) {
    const LabelledScene scene = LoadSingleScene(root->path(), Split::kTest);
    EXPECT_EQ(scene.benchmark, Benchmark::kGmtd);
    EXPECT_EQ(scene.scene.rig.cameras.at(1).id, "walk1-2");
    for (const auto& boxes : scene.labels.targets.at(0).boxes) {
      EXPECT_TRUE(boxes.at(0).visible);
      EXPECT_FALSE(boxes.at(1).visible);
      EXPECT_EQ(boxes.at(1).box, Box::FromXywh(5, 6, 7, 8));
    }
    EXPECT_THAT(ListSceneNames(root->path(), Split::kTrain), ElementsAre());
  }
  EXPECT_EQ(LoadSingleScene(downloaded / "walk1").scene.sources.at(1),
            downloaded / "walk1/v2_x264.mp4");
  EXPECT_THAT(LoadSingleScene(downloaded / "walk1").warnings,
              ElementsAre(HasSubstr("label 1 is read")));
}

TEST(Got10k, ReadsSplitsAndWritesSubmissions) {
  const TempDirectory root, out;
  root.Write("val/V_1/groundtruth.txt", "1.0,2.0,30.0,40.0\n2,3,30,40\n3,4,30,40\n");
  root.Write("val/V_1/cover.label", "8\n3\n0\n");
  root.Write("val/V_1/absence.label", "0\n0\n1\n");
  root.Write("val/V_1/meta_info.ini", "[METAINFO]\nroot_class: animal\nresolution: (640, 360)\n");
  root.Write("test/T_1/groundtruth.txt", "1,2,30,40\n");
  root.Write("test/T_1/00000001.jpg", "");
  EXPECT_THAT(ListSceneNames(root.path(), Split::kAll), ElementsAre("V_1", "T_1"));
  EXPECT_THAT(ListSceneNames(root / "test", Split::kTest), ElementsAre("T_1"));
  EXPECT_THAT(ListSceneNames(root / "test", Split::kTrain), ElementsAre());

  const LabelledScene scene = LoadSingleScene(root.path(), Split::kValidation);
  EXPECT_EQ(scene.scene.rig.cameras.at(0).height, 360);
  EXPECT_FALSE(scene.labels.targets.at(0).boxes[0].at(2).visible);
  EXPECT_THAT(scene.labels.targets[0].attributes.at(0),
              ElementsAre("absence", "class: animal", "occlusion"));

  Results results;
  results.targets["target"].boxes["cam1"] = {{0, {Box::FromXywh(1, 2, 3, 4.5)}}, {1, {}}};
  ValueOrThrow(WriteSubmission(out.path(), scene, results, std::vector{0.5, 0.25}));
  EXPECT_EQ(ReadFile(out / "V_1/V_1_001.txt"),
            "1.000,2.000,3.000,4.500\n1.000,2.000,3.000,4.500\n");
  EXPECT_EQ(ReadFile(out / "V_1/V_1_time.txt"), "0.50000000\n0.25000000\n");
  EXPECT_TRUE(
      IsInvalidArgumentWith(FindResults(out.path(), scene), {"V_1_001.txt", "each of 3 frames"}));
}

TEST(MotBenchmarks, ConvertZDownCalibrationsToZUp) {
  struct Case {
    int cameras;
    double metres_per_unit;
    int64_t number, position_id;
    Eigen::Vector3d point;
  };
  for (const auto& [cameras, unit, number, position_id, point] :
       {Case{3, 0.001, 1948, 300 * 768 + 400, {0.07625 * 18.4, 0.07625 * 17.6, 0}},
        Case{7, 0.01, 3297, -2 * 800 + 30, {-0.2, -3, 0}}}) {
    Rig rig = synth::MakePerimeterRig(cameras, 10, 4);
    // Around the middle of MVCrowdTrack's grid.
    const Eigen::Vector3d shift(cameras == 7 ? 55 : 0, cameras == 7 ? -45 : 0, 0);
    for (Camera& camera : rig.cameras) {
      camera.calibration->translation -= camera.calibration->rotation * shift;
    }
    const TempDirectory root;
    WriteZDownCalibration(root, rig, unit);
    for (const int64_t frame_number : {number - 1, number}) {
      root.Write(absl::StrCat("annotations_positions/", frame_number, ".json"),
                 absl::StrCat(R"([{"personID": 4, "positionID": )", position_id, "}]"));
      root.Write(absl::StrCat("Image_subsets/C1/00", frame_number, ".jpg"), "");
    }
    const LabelledScene scene = LoadSingleScene(root.path(), Split::kTest);
    ValueOrThrow(ValidateGroundPlane(scene.scene.rig));
    for (int i = 0; i < cameras; ++i) {
      const Calibration& read = *scene.scene.rig.cameras[i].calibration;
      EXPECT_TRUE(read.rotation.isApprox(rig.cameras[i].calibration->rotation, 1e-9));
      EXPECT_TRUE(read.translation.isApprox(rig.cameras[i].calibration->translation, 1e-9));
    }
    const auto& positions = scene.labels.targets.at(0).positions;
    ASSERT_EQ(positions.size(), 1);
    EXPECT_TRUE(positions.at(1).isApprox(point, 1e-9)) << positions.at(1);
    EXPECT_TRUE(
        LoadSingleScene(root.path(), Split::kTrain).labels.targets.at(0).positions.contains(0));

    root.Write("calibrations/extrinsic/extr_2.xml", "<a><rvec>1 2</rvec></a>");
    EXPECT_TRUE(IsInvalidArgumentWith(FindLabelledScenes(root.path(), Split::kAll),
                                      {"extr_2.xml", "rvec"}));
  }
}

TEST(MotBenchmarks, ResultsRoundTripThroughSubmissionFormats) {
  std::mt19937 random(2);
  for (const MotBenchmarkSpec& spec : GetMotBenchmarks()) {
    const LabelledScene scene{.benchmark = Benchmark::kMot, .mot_spec = spec};
    Results results;
    auto& positions = results.targets["a"].positions;
    for (int frame = 0; frame < 50; ++frame) {
      const Eigen::Vector2d cell(random() % (spec.grid_size.x() - 1),
                                 random() % (spec.grid_size.y() - 1));
      positions[frame] << spec.CellToPoint(cell.array() + 0.25), 0;
    }
    results.targets["off the grid"].positions[0] = {-500, 0, 0};
    const TempDirectory out;
    ValueOrThrow(WriteSubmission(out.path(), scene, results, {}));
    for (const auto& [file, cells] : {std::pair("", 1e-6), {"detections.txt", 0.36}}) {
      const Results read = *ValueOrThrow(FindResults(out / file, scene));
      ASSERT_EQ(read.targets.size(), 1);
      for (const auto& [frame, position] : positions) {
        EXPECT_LT((read.targets.at("1").positions.at(frame) - position).norm(),
                  cells * spec.cell_m);
      }
    }
  }
}

TEST(MotBenchmarks, RealCalibrationsMatchOpenCvProjection) {
  if (!fs::exists(kMotBenchmarkDirectory)) GTEST_SKIP() << kMotBenchmarkSkipMessage;
  const nlohmann::json projection =
      ReadJson(kMotBenchmarkDirectory / "expected.json")["projection"];
  for (const char* name : {"wildtrack", "multiviewx", "multiviewx_demo"}) {
    const LabelledScene scene = LoadSingleScene(kMotBenchmarkDirectory / name);
    const std::vector<Camera>& cameras = scene.scene.rig.cameras;
    ValueOrThrow(ValidateGroundPlane(scene.scene.rig));
    const nlohmann::json& expected = projection[name];
    for (size_t i = 0; i < cameras.size(); ++i) {
      const std::vector<double> position = expected["camera_centres_m"][i];
      const Eigen::Vector3d centre(
          position[0], scene.mot_spec->mirrored ? -position[1] : position[1], position[2]);
      EXPECT_LT((cameras[i].calibration->Position() - centre).norm(), 1e-3) << name << i;
    }
    if (!expected.contains("example")) continue;
    const LabelledTarget& person =
        *FindTargetLabels(expected["example"]["person_id"].dump(), scene.labels);
    for (const nlohmann::json& view : expected["example"]["views"]) {
      const auto pixel =
          cameras[view["view"]].calibration->Project(person.positions.begin()->second);
      EXPECT_NEAR(pixel.value().x(), view["foot_px"][0], 0.01) << name;
      EXPECT_NEAR(pixel.value().y(), view["foot_px"][1], 0.01) << name;
    }
  }
  const LabelledScene demo = LoadSingleScene(kMotBenchmarkDirectory / "multiviewx_demo");
  EXPECT_EQ(GetLabelledFrameRange(demo.labels), (std::pair<int64_t, int64_t>(0, 2)));
  EXPECT_EQ(demo.mot_spec->GetFrameNumber(0), 1);

  const TempDirectory binary;
  fs::copy(kMotBenchmarkDirectory / "multiviewx", binary.path(), fs::copy_options::recursive);
  fs::permissions(binary / "calibrations/extrinsic", fs::perms::owner_all);
  fs::rename(binary / "extr_Camera1_base64.xml",
             binary / "calibrations/extrinsic/extr_Camera1.xml");
  EXPECT_EQ(LoadSingleScene(binary.path()).scene.rig,
            LoadSingleScene(kMotBenchmarkDirectory / "multiviewx").scene.rig);
}

}  // namespace
}  // namespace epipole
