// Tests the MOT tracker's model requests and its handling of their results.
#include <Eigen/Geometry>
#include <opencv2/core.hpp>
#include <set>

#include "core/synth/world.h"
#include "core/tracking/mot/tiling.h"
#include "tests/support/expect.h"
#include "tests/support/model.h"
#include "tests/support/mot_scenario.h"

namespace epipole {
namespace {

using Eigen::Vector2d;

const models::PeopleModel& GetDetrModel() {
  static const LoadedModel model = LoadModel("detr", nn::GetFastestCpuPrecision());
  return model.people_model();
}

Rig ResizeRig(Rig rig, int width, int height) {
  for (Camera& camera : rig.cameras) synth::ResizeCamera(width, height, camera);
  return rig;
}

TEST(Tiling, HighResolutionTilesCoverSmallPeople) {
  const Camera camera = synth::MakeLookAtCamera(0, 3840, 2160, 0.6, {0, 0, 6}, {40, 0, 0});
  const GroundArea far_area{{5, -40}, {100, 40}};
  const std::vector<TilePlan> first = PlanTiles(camera, camera.Bounds(), {far_area}, 0.1);
  EXPECT_EQ(first[0].region, camera.Bounds());
  for (int x = 10; x < 100; x += 7) {
    for (int y = -3 * x / 8; y < 3 * x / 8; y += 3) {
      const Box box = *ProjectCylinder(*camera.calibration, {x, y}, kNominalHeightM);
      EXPECT_TRUE(std::ranges::any_of(first,
                                      [&](const TilePlan& tile) {
                                        return ComputeOverlapRatio(box, tile.region) > 0.99 &&
                                               box.size.y() * tile.scale > 36;
                                      }))
          << x << ", " << y;
    }
  }
  EXPECT_EQ(PlanTiles(camera, camera.Bounds(), {{{5, -5}, {15, 5}}}, 0.1).size(), 1);

  // After the first step, tiles without a track are scheduled in round-robin order.
  size_t tile_count = 0;
  for (int step = 1; step <= 20; ++step) {
    tile_count +=
        PlanTiles(camera, camera.Bounds(), {.area = far_area, .step_count = step}, 0.1).size() - 1;
    const MotState mot_state{.area = far_area,
                             .tracks = {{.state = {80, 3, 0, 0}, .height_m = 1.7}},
                             .step_count = step};
    EXPECT_EQ(PlanTiles(camera, camera.Bounds(), mot_state, 0.1).back().scale, 1);
  }
  EXPECT_EQ(tile_count, first.size() - 1);
}

TEST(Tiling, SchedulesExcessTilesRoundRobin) {
  const Camera camera = synth::MakeLookAtCamera(0, 3840, 2160, 0.6, {0, 0, 70}, {25, 0, 0});
  MotState mot_state{{{-200, -200}, {200, 200}}};
  for (int y = 100; y < 2160; y += 200) {
    for (int x = 100; x < 3840; x += 200) {
      const Vector2d point = *BackProjectToGround(*camera.calibration, {x, y});
      mot_state.tracks.push_back({.state = {point.x(), point.y(), 0, 0}, .height_m = 1.7});
    }
  }
  std::set<std::pair<double, double>> corners;
  for (mot_state.step_count = 1; mot_state.step_count <= 3; ++mot_state.step_count) {
    const std::vector<TilePlan> tiles = PlanTiles(camera, camera.Bounds(), mot_state, 0.1);
    EXPECT_EQ(tiles.size(), 24);
    for (const TilePlan& tile : tiles)
      corners.emplace(tile.region.top_left.x(), tile.region.top_left.y());
  }
  EXPECT_GT(corners.size(), 36);
}

// The candidate tiles are cached.
TEST(Tiling, DependsOnCalibrationAndBounds) {
  Camera camera = synth::MakeLookAtCamera(0, 3840, 2160, 0.6, {0, 0, 6}, {40, 0, 0});
  const auto plan_regions = [&](const Box& bounds) {
    std::vector<Box> regions;
    for (const TilePlan& tile : PlanTiles(camera, bounds, {{{5, -40}, {100, 40}}}, 0.1))
      regions.push_back(tile.region);
    return regions;
  };
  const std::vector<Box> first = plan_regions(camera.Bounds());
  EXPECT_EQ(plan_regions(camera.Bounds()), first);
  const Box left_half = Box::FromXywh(0, 0, 1920, 2160);
  for (const Box& region : plan_regions(left_half))
    EXPECT_EQ(ComputeOverlapRatio(region, left_half), 1);
  camera.calibration->intrinsics(1, 2) += 300;
  EXPECT_NE(plan_regions(camera.Bounds()), first);
}

TEST(Tiling, MergesDetectionsAcrossTilesIntoFullBox) {
  const std::vector<TilePlan> tiles = {{Box::FromXywh(0, 0, 2000, 1000), 0.5},
                                       {Box::FromXywh(0, 0, 1000, 500), 1},
                                       {Box::FromXywh(900, 0, 1000, 500), 1}};
  const std::vector<models::TileDetections> inference_results = {
      {{{{0.489F, 0.1F, 0.506F, 0.17F}, 0.9F}, {{0.1F, 0.5F, 0.2F, 1}, 0.9F}}},
      {{{{0.98F, 0.2F, 1, 0.32F}, 0.95F}}},
      {{{{0.08F, 0.2F, 0.11F, 0.32F}, 0.7F}, {{0.081F, 0.2F, 0.11F, 0.32F}, 0.6F}}}};
  const std::vector<Detection> merged = MergeTiles(tiles, inference_results);
  ASSERT_EQ(merged.size(), 2);
  EXPECT_GT(ComputeIoU(merged[0].box, Box::FromXywh(980, 100, 30, 60)), 0.999);
  EXPECT_NEAR(merged[0].score, 0.9, 1e-6);
  EXPECT_GT(ComputeIoU(merged[1].box, Box::FromXywh(200, 500, 200, 500)), 0.999);
}

TEST(MotFromImages, TracksWithRolledCameras) {
  MotScenario scenario{ResizeRig(synth::MakePerimeterRig(3, 5, 2.8), 640, 360),
                       {.people = 3, .side_m = 5},
                       4,
                       2.5,
                       GetDetrModel()};
  EXPECT_GT(scenario.Run().ComputeIdf1(), 0.9);

  for (int turns = 1; turns <= 3; ++turns) {
    Camera& camera = scenario.rig.cameras[turns - 1];
    synth::ResizeCamera(560, 560, camera);
    const Eigen::Matrix3d roll(Eigen::AngleAxisd(turns * M_PI / 2, Eigen::Vector3d::UnitZ()));
    camera.calibration->rotation = roll * camera.calibration->rotation;
    camera.calibration->translation = roll * camera.calibration->translation;
  }
  EXPECT_GT(scenario.Run().ComputeIdf1(), 0.9);
}

TEST(MotFromImages, ResultIsIndependentOfOtherSessionsInBatch) {
  std::vector<SessionState> states;
  std::vector<FrameSet> frames(3);
  for (uint32_t i = 0; i < 3; ++i) {
    states.push_back(
        MotSession(ResizeRig(synth::MakePerimeterRig(2, 5, 2.8), 576, 324), GetDetrModel()).state);
    for (const Camera& camera : states[i].rig.cameras) {
      frames[i].frames.push_back(
          {camera.id,
           {synth::CrowdSimulator({.people = 3, .side_m = 5, .seed = i}).DrawImage(camera)}});
    }
  }
  frames[1].frames[1].camera = "unknown";
  const std::vector<StepRequest> requests = {
      {&states[0], &frames[0]}, {&states[1], &frames[1]}, {&states[2], &frames[2]}};
  StepTimings timings;
  const auto batched = RunStep(GetDetrModel(), requests, timings);
  EXPECT_TRUE(IsInvalidArgumentWith(batched[1], {"unknown"}));
  for (const int i : {0, 2}) {
    EXPECT_FALSE(batched[i].value().state.mot().tracks.empty());
    EXPECT_TRUE(batched[i]->state ==
                RunStep(GetDetrModel(), {&requests[i], 1}, timings)[0].value().state);
  }
}

// Returns ground-truth positions. The feature vector of a peak is the person's index.
struct OracleBevModel final : models::BevModel {
  ModelSpec spec() const override { return {0.1, 1}; }
  models::BevResult RunInference(const models::BevRequest& request) const override {
    const auto to_map_point = [&](size_t person_index) {
      const Eigen::Vector2f cells = ((people[person_index].array() + 5) * 10).cast<float>();
      return models::MapPoint{cells.x(), cells.y()};
    };
    models::BevResult inference_results;
    for (size_t person_index = 0; person_index < people.size(); ++person_index) {
      inference_results.peaks.push_back(
          {{to_map_point(person_index), {static_cast<float>(person_index)}}, 0.8F});
    }
    inference_results.peaks.push_back({{{20, 80}, {0}}, 0.2F});
    for (const auto& [point, memory] : request.tracks) {
      inference_results.tracks.push_back(
          {predicts_offsets ? to_map_point(static_cast<size_t>(memory[0])) : point, memory});
    }
    return inference_results;
  }
  std::vector<Vector2d> people;
  bool predicts_offsets = true;
};

TEST(MotFromBev, PredictedOffsetsPreventIdSwitches) {
  for (const bool predicts_offsets : {false, true}) {
    const auto oracle = std::make_shared<OracleBevModel>();
    oracle->predicts_offsets = predicts_offsets;
    const Rig rig{ResizeRig(synth::MakePerimeterRig(2, 10, 4), 96, 54).cameras, 2};
    MotSession session(rig, {.bev = oracle}, GroundArea{{-5, -5}, {5, 5}});
    cv::Mat image(54, 96, CV_8UC3);
    ClearMotAccumulator accuracy(0.3);
    for (int step = 0; step < 8; ++step) {
      cv::RNG(step + 1).fill(image, cv::RNG::UNIFORM, 0, 256);
      const double side = step < 4 ? 0.45 : -0.45;
      oracle->people = {{0.5 * step - 2, side}, {0.5 * step - 2, -side}};
      const StepResult result =
          ValueOrThrow(session.ProcessFrameSet({.frames = {{"cam2", {image}}}}));
      accuracy.Add({{"a", oracle->people[0]}, {"b", oracle->people[1]}},
                   ExtractGroundPoints(result));
      ASSERT_EQ(result.targets.size(), 2);
      EXPECT_EQ(result.targets[0].views[0].visibility, Visibility::kNoFrame);
      EXPECT_TRUE(result.targets[0].views[1].box);
    }
    EXPECT_EQ(accuracy.counts().switches, predicts_offsets ? 0 : 2);
    EXPECT_TRUE(IsInvalidArgumentWith(session.ProcessFrameSet(session.MakeDetections({})),
                                      {"images, not detections"}));
  }
}

TEST(MotFromBev, LimitsGridSize) {
  const models::PeopleModel model{.bev = std::make_shared<OracleBevModel>()};
  const Rig rig = synth::MakePerimeterRig(4, 60, 10);
  MotState mot_state;
  ValueOrThrow(PrepareMotState(model, rig, mot_state));
  EXPECT_LE(mot_state.area.Size().prod(), 600);
  mot_state = {{{-30, -30}, {30, 30}}, true};
  EXPECT_TRUE(
      IsInvalidArgumentWith(PrepareMotState(model, rig, mot_state), {"360000", "smaller area"}));
}

}  // namespace
}  // namespace epipole
