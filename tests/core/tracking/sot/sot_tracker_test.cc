// Rendered scenes with ground truth, tracked with the real model.
#include <random>

#include "server/conversion/snapshot.h"
#include "tests/support/expect.h"
#include "tests/support/occluder.h"
#include "tests/support/scenario.h"

namespace epipole {
namespace {

using Eigen::Vector3d;

void FillWithBlack(CameraFrame& camera_frame) {
  camera_frame.frame.image = cv::Mat(camera_frame.frame.size(), CV_8UC3, cv::Scalar());
}

// Identical balls whose paths pass 0.6 m apart.
synth::World MakeCrossingWorld() {
  return {.balls = {{"a", [](double t) { return Vector3d(-1.2 + 1.2 * t, 0.3, 0.25); }},
                    {"b", [](double t) { return Vector3d(1.2 - 1.2 * t, -0.3, 0.25); }}}};
}

class ViewCount : public testing::TestWithParam<int> {};

TEST_P(ViewCount, AccuracyIsIndependentOfCameraOrder) {
  std::mt19937 random(GetParam());
  Scenario scenario{.rig = synth::MakeRingRig(GetParam(), 480, 270), .frame_count = 20};
  std::ranges::shuffle(scenario.rig.cameras, random);
  const auto in_order = scenario.Run();
  EXPECT_GT(in_order.ComputeAccuracy().ComputeAuc(), 0.8);
  if (GetParam() == 1) {
    EXPECT_FALSE(in_order.results.back().targets[0].world);
  } else {
    EXPECT_LT(in_order.ComputeAccuracy().ComputeMedianGroundError(), 0.05);
  }
  scenario.edit = [&](FrameSet& set, const auto&) { std::ranges::shuffle(set.frames, random); };
  EXPECT_TRUE(scenario.Run().state == in_order.state);
}

INSTANTIATE_TEST_SUITE_P(Tracker, ViewCount, testing::Values(1, 2, 4, 7, 16));

TEST(Tracker, AccuracyIsIndependentOfWorldScale) {
  for (const double scale : {0.02, 15.0}) {
    Scenario scenario;
    scenario.edit = [&, rig = scenario.rig](FrameSet& set, const auto&) {
      if (set.number > 0) return;
      set.rig = rig;
      for (Camera& camera : set.rig->cameras) camera.calibration->translation *= scale;
    };
    const auto output = scenario.Run();
    const WorldResult world = output.results.back().targets[0].world.value();
    EXPECT_GT(output.ComputeAccuracy().ComputeAuc(), 0.8);
    EXPECT_LT((world.position / scale - output.labels.back()[0].position).norm(), 0.05);
    EXPECT_NEAR(world.velocity.norm() / scale, 0.76, 0.25);
  }
}

TEST(Tracker, KeepsIdentitiesOfCrossingIdenticalTargets) {
  for (const auto& [targets, stride] : {std::pair(1, 1), {2, 1}, {2, 2}}) {
    const auto output = Scenario{.world = MakeCrossingWorld(),
                                 .frame_count = 60,
                                 .stride = stride,
                                 .target_count = targets}
                            .Run();
    for (int ball = 0; ball < targets; ++ball) {
      const SotAccumulator final_score = output.ComputeAccuracy(ball, 50 / stride);
      EXPECT_GT(final_score.ComputeAuc(), 0.7) << targets << " targets, stride " << stride;
      EXPECT_LT(final_score.ComputeMedianGroundError(), 0.1);
    }
  }
}

TEST(Tracker, KeepsIdentityUnderOcclusionWithDistractors) {
  const SotAccumulator score =
      Scenario{.world = synth::MakeDemoWorld(), .frame_count = 200, .stride = 2}
          .Run()
          .ComputeAccuracy();
  EXPECT_GT(score.ComputeAuc(), 0.7);
  EXPECT_GT(score.ComputeVisibilityAccuracy(), 0.85);
  EXPECT_LT(score.ComputeMedianGroundError(), 0.08);
}

TEST(Tracker, OccludedViewGetsProjectedBoxAndKeepsMemory) {
  const auto occlude = [](FrameSet& set, const auto&) {
    if (set.number >= 10) FillWithOccluder(set.frames[1]);
  };
  const auto output = Scenario{.frame_count = 40, .edit = occlude}.Run();
  const ViewResult& view = output.results.back().targets[0].views[1];
  EXPECT_EQ(view.visibility, Visibility::kOccluded);
  EXPECT_GT(ComputeIoU(view.box.value(), output.labels.back()[0].views[1].box), 0.7);
  EXPECT_TRUE(output.state.sot().targets[0].views[1].memory ==
              Scenario{.frame_count = 10}.Run().state.sot().targets[0].views[1].memory);

  const auto independent = Scenario{.frame_count = 40, .consensus = false, .edit = occlude}.Run();
  EXPECT_LT(
      ComputeIoU(independent.results.back().targets[0].views[1].box.value(), view.box.value()),
      0.5);
}

TEST(Tracker, RedetectsTargetAfterThreeSecondsOfBlackFrames) {
  for (const int cameras : {1, 4}) {
    Scenario scenario{synth::MakeRingRig(cameras, 480, 270), synth::MakeOpenWorld(2), 150, 2};
    scenario.edit = [](FrameSet& set, const auto&) {
      if (set.number >= 20 && set.number < 110) std::ranges::for_each(set.frames, FillWithBlack);
    };
    const auto output = scenario.Run();
    EXPECT_EQ(output.results[12].targets[0].status, TrackStatus::kCoasting);
    EXPECT_EQ(output.results[54].targets[0].status, TrackStatus::kLost);
    EXPECT_FALSE(output.results[54].targets[0].world);
    const double side = output.labels[9][0].views[0].box.SqrtArea();
    for (int step = 10; step < 55; ++step) {
      const ViewResult& view = output.results[step].targets[0].views[0];
      EXPECT_NE(view.visibility, Visibility::kVisible);
      EXPECT_LT(view.box.value_or(Box()).SqrtArea(), 2 * side);
    }
    EXPECT_GT(output.ComputeAccuracy(0, 67).ComputeAuc(), 0.75) << cameras << " cameras";
    scenario.frame_count = 10;
    EXPECT_LT(conversion::SerialiseSnapshot({"name"}, output.state).size(),
              conversion::SerialiseSnapshot({"name"}, scenario.Run().state).size() + 100);
  }
}

// There are no trained MITracker weights to test with, so this gives the default model MITracker's
// ModelSpec: square crops, and no embedding.
class SquareCropAdapter final : public models::ObjectModel {
 public:
  ModelSpec spec() const override {
    return {model_.spec().reference_size, model_.spec().temporal_size, 0, 0,
            SquareCropSpec{2.5, 2.5},     VoxelGridKind::kOfficial};
  }
  std::vector<models::InferenceResult> RunInference(
      std::span<const models::InferenceRequest> requests) const override {
    auto results = model_.RunInference(requests);
    for (models::InferenceResult& result : results) {
      for (models::Candidate& candidate : result.candidates) candidate.descriptor.embedding.clear();
    }
    return results;
  }
  void EncodeMemory(std::span<const models::MemoryUpdateRequest> requests) const override {
    model_.EncodeMemory(requests);
  }

 private:
  const models::ObjectModel& model_ = *GetDefaultModel().object_model();
};

TEST(Tracker, ConsensusAddsVisibilityAndRecoveryToSquareCropModel) {
  const SquareCropAdapter model;
  const auto occlude = [](FrameSet& set, const auto&) {
    if (set.number >= 10 && set.number < 70) FillWithOccluder(set.frames[1]);
  };
  for (const bool consensus : {true, false}) {
    const auto output = Scenario{.frame_count = 80,
                                 .stride = 2,
                                 .consensus = consensus,
                                 .edit = occlude,
                                 .model = &model}
                            .Run();
    const auto is_correct = [&](size_t step) {
      return ComputeIoU(output.results[step].targets[0].views[1].box.value(),
                        output.labels[step][0].views[1].box) > 0.7;
    };
    // Without consensus the occluded view loses the ball, and may or may not redetect it.
    EXPECT_EQ(is_correct(34), consensus);
    EXPECT_TRUE(is_correct(39) || !consensus);
    for (const StepResult& result : output.results) {
      EXPECT_TRUE(!consensus || (result.targets[0].views[1].visibility == Visibility::kVisible) ==
                                    (result.frame < 10 || result.frame >= 70))
          << result.frame;
    }
  }
}

TEST(Tracker, ReportsTargetOutsideImageAsOutOfView) {
  const synth::World world{
      .balls = {{"ball", [](double t) { return Vector3d(0, 0, 0.3 + 2.5 * t); }}}};
  for (const int cameras : {1, 3}) {
    const auto output = Scenario{synth::MakeRingRig(cameras, 480, 270), world, 70}.Run();
    for (size_t step = 35; step < output.results.size(); ++step) {
      for (const ViewResult& view : output.results[step].targets[0].views) {
        EXPECT_EQ(view.visibility, Visibility::kOutOfView) << cameras << " cameras, step " << step;
      }
    }
  }
}

TEST(Tracker, AcquiresAllViewsFromOneBoxWithDistractors) {
  Scenario scenario{.world = MakeCrossingWorld(), .frame_count = 15};
  scenario.edit = [](FrameSet& set, const auto&) {
    if (set.number == 0) set.add[0].boxes.resize(1);
  };
  const SotAccumulator score = scenario.Run().ComputeAccuracy(0, 5);
  EXPECT_GT(score.ComputeAuc(), 0.75);
  EXPECT_LT(score.ComputeMedianGroundError(), 0.08);
}

TEST(Tracker, ToleratesMissingFrames) {
  Scenario scenario;
  scenario.edit = [](FrameSet& set, const auto&) {
    if (set.number % 3 == 1) set.frames.erase(set.frames.begin());
    if (set.number == 20) set.frames.clear();
  };
  const auto output = scenario.Run();
  const ViewResult& missed = output.results[19].targets[0].views[0];
  EXPECT_EQ(missed.visibility, Visibility::kNoFrame);
  EXPECT_GT(ComputeIoU(missed.box.value(), output.labels[19][0].views[0].box), 0.7);
  EXPECT_GT(output.ComputeAccuracy().ComputeAuc(), 0.8);
}

TEST(Tracker, TargetsAreAddedCorrectedAndRemovedMidStream) {
  Scenario scenario{.world = synth::MakeOpenWorld(3), .frame_count = 30};
  scenario.edit = [](FrameSet& set, const synth::Rendering& rendering) {
    const auto get_box = [&](int ball) {
      return std::pair("cam1", rendering.labels[ball].views[0].box);
    };
    if (set.number == 5) set.add.push_back({"late", {get_box(1)}});
    if (set.number == 12) set.correct.push_back({"ball1", {get_box(2)}});
    if (set.number == 25) set.remove.emplace_back("late");
  };
  const auto output = scenario.Run();
  const auto distance = [&](int step, int target, int ball) {
    return (output.results[step].targets.at(target).world.value().position -
            output.labels[step][ball].position)
        .norm();
  };
  EXPECT_LT(distance(11, 0, 0), 0.1);
  EXPECT_LT(distance(24, 1, 1), 0.1);
  EXPECT_LT(distance(29, 0, 2), 0.1);
  EXPECT_EQ(output.results[25].targets.size(), 1);
}

TEST(Tracker, NeverAssociatesTwoTargetsWithOneObject) {
  Scenario scenario{.world = MakeCrossingWorld(), .frame_count = 60, .target_count = 2};
  scenario.world.balls[1].path = [](double t) { return Vector3d(0.3, -0.3, t < 0.7 ? 0.25 : 50); };
  const auto targets = scenario.Run().results.back().targets;
  EXPECT_EQ(targets[0].status, TrackStatus::kTracked);
  EXPECT_NE(targets[1].status, TrackStatus::kTracked);
}

TEST(Tracker, ReportsAndRejectsOutlierInitBox) {
  Scenario scenario{.world = synth::MakeOpenWorld(2)};
  scenario.edit = [](FrameSet& set, const synth::Rendering& rendering) {
    if (set.number == 0) set.add[0].boxes[2].second = rendering.labels[1].views[2].box;
  };
  const auto output = scenario.Run();
  EXPECT_THAT(output.results[0].warnings, testing::ElementsAre(testing::HasSubstr("cam3")));
  EXPECT_LT(output.ComputeAccuracy().ComputeMedianGroundError(), 0.05);
}

}  // namespace
}  // namespace epipole
