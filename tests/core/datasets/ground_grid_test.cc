#include <random>

#include "core/datasets/labels.h"
#include "core/synth/crowd_simulator.h"
#include "tests/support/datasets.h"
#include "tests/support/expect.h"

namespace epipole {
namespace {

// A dataset in the crowd benchmarks' layout, on a 10 m square around the origin.
struct CustomDataset {
  int camera_count = 6;
  double metres_per_unit = 1;
  MotBenchmarkSpec grid{.grid_size = {400, 400},
                        .i_varies_fastest = true,
                        .origin = {-5, -5},
                        .cell_m = 0.025,
                        .mirrored = true};
  bool has_boxes = true;

  // Returns the position of each person in the first frame.
  std::vector<Eigen::Vector2d> Write(const TempDirectory& root) const {
    Rig rig = synth::MakePerimeterRig(camera_count, 10, 3);
    for (Camera& camera : rig.cameras) camera.calibration->lens = {};
    WriteZDownCalibration(root, rig, metres_per_unit);
    std::mt19937 random(camera_count);
    std::vector<Eigen::Vector2d> first_points;
    for (int frame = 0; frame < 4; ++frame) {
      nlohmann::json people;
      for (int person = 0; person < 8; ++person) {
        const auto position_id = static_cast<int64_t>(random() % grid.grid_size.prod());
        const Eigen::Vector2d point = grid.CellToPoint(grid.PositionIdToCell(position_id));
        if (frame == 0) first_points.push_back(point);
        nlohmann::json views = nlohmann::json::array();
        for (int view = 0; has_boxes && view < camera_count; ++view) {
          const auto box = ProjectCylinder(*rig.cameras[view].calibration, point, 1.8);
          if (!box) continue;
          const Eigen::Vector2i low = box->top_left.cast<int>(),
                                high = box->BottomRight().cast<int>();
          views.push_back({{"viewNum", view},
                           {"xmin", low.x()},
                           {"ymin", low.y()},
                           {"xmax", high.x()},
                           {"ymax", high.y()}});
        }
        people.push_back({{"personID", person}, {"positionID", position_id}, {"views", views}});
      }
      root.Write(absl::StrCat("annotations_positions/", frame, ".json"), people.dump());
    }
    return first_points;
  }
};

LabelledScene LoadCustomDataset(const std::filesystem::path& root) {
  return ValueOrThrow(FindLabelledScenes(root, Split::kAll)).at(0);
}

void ExpectFirstPositions(const LabelledScene& scene, const std::vector<Eigen::Vector2d>& points) {
  for (size_t i = 0; i < points.size(); ++i) {
    const Eigen::Vector2d position = scene.labels.targets.at(i).positions.at(0).head<2>();
    EXPECT_LT((position - points[i]).norm(), 1e-6) << i;
    EXPECT_TRUE(scene.labels.mot_area->Contains(position, 1e-6));
  }
  EXPECT_NEAR(scene.scene.rig.cameras[0].calibration->Position().z(), 3, 1);
}

TEST(GroundGrid, InfersGridAndUnitFromBoxes) {
  CustomDataset transposed{.camera_count = 7, .metres_per_unit = 0.001};
  transposed.grid = {.grid_size = {100, 80},
                     .i_varies_fastest = false,
                     .origin = {-5, -4},
                     .cell_m = 0.1,
                     .mirrored = true};
  for (const CustomDataset& dataset :
       {CustomDataset(), CustomDataset{.camera_count = 3},
        CustomDataset{.camera_count = 4, .metres_per_unit = 0.01}, transposed}) {
    SCOPED_TRACE(dataset.camera_count);
    const TempDirectory root;
    const auto points = dataset.Write(root);
    const LabelledScene scene = LoadCustomDataset(root.path());
    EXPECT_THAT(scene.warnings, testing::ElementsAre(testing::HasSubstr("boxes imply a grid")));
    ExpectFirstPositions(scene, points);
  }
}

TEST(GroundGrid, WithoutBoxesNeedsGridFile) {
  for (const int camera_count : {6, 4}) {
    const TempDirectory root;
    const auto points =
        CustomDataset{.camera_count = camera_count, .metres_per_unit = 0.01, .has_boxes = false}
            .Write(root);
    if (camera_count == 6) {
      EXPECT_THAT(LoadCustomDataset(root.path()).warnings,
                  testing::ElementsAre(testing::ContainsRegex("guess of a grid.*unit of 0.01 m")));
    } else {
      EXPECT_TRUE(
          IsInvalidArgumentWith(FindLabelledScenes(root.path(), Split::kAll), {"grid.json"}));
    }
    root.Write("grid.json", R"({"size": [400, 400], "cell_m": 0.025, "origin": [-5, -5],
                                "metres_per_unit": 0.01})");
    const LabelledScene scene = LoadCustomDataset(root.path());
    EXPECT_THAT(scene.warnings, testing::IsEmpty());
    ExpectFirstPositions(scene, points);
    root.Write("grid.json", R"({"size": [400], "cell_m": 0.025, "metres_per_unit": 1})");
    EXPECT_TRUE(
        IsInvalidArgumentWith(FindLabelledScenes(root.path(), Split::kAll), {"grid.json", "size"}));
  }
}

TEST(GroundGrid, RecognisesRealBenchmarksAndInfersARenumberedCopy) {
  if (!std::filesystem::exists(kMotBenchmarkDirectory)) GTEST_SKIP() << kMotBenchmarkSkipMessage;
  for (const char* name : {"wildtrack", "multiviewx"}) {
    SCOPED_TRACE(name);
    const LabelledScene real = LoadCustomDataset(kMotBenchmarkDirectory / name);
    EXPECT_THAT(real.warnings, testing::IsEmpty());

    const TempDirectory copy;
    std::filesystem::create_directory_symlink(kMotBenchmarkDirectory / name / "calibrations",
                                              copy / "calibrations");
    const int period = real.mot_spec->grid_size.x();
    for (const auto& entry : std::filesystem::directory_iterator(kMotBenchmarkDirectory / name /
                                                                 "annotations_positions")) {
      nlohmann::json people = ReadJson(entry.path());
      for (nlohmann::json& person : people) {
        const int id = person["positionID"];
        person["positionID"] = id / period * 1234 + id % period;
      }
      copy.Write("annotations_positions/" + entry.path().filename().string(), people.dump());
    }
    const MotBenchmarkSpec inferred = *LoadCustomDataset(copy.path()).mot_spec;
    EXPECT_EQ(inferred.grid_size.x(), 1234);
    EXPECT_EQ(inferred.cell_m, real.mot_spec->cell_m);
    EXPECT_EQ(inferred.origin, real.mot_spec->origin);
  }
}

}  // namespace
}  // namespace epipole
