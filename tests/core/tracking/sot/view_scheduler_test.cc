#include "core/tracking/sot/view_scheduler.h"

#include "server/conversion/snapshot.h"
#include "tests/support/expect.h"
#include "tests/support/occluder.h"
#include "tests/support/scenario.h"

namespace epipole {
namespace {

int64_t CountScheduledViews(const StepResult& result) {
  return std::ranges::count(result.targets.at(0).views, false, &ViewResult::inferred);
}

TEST(ViewBudget, CostIsIndependentOfCameraCount) {
  for (const auto& [cameras, budget] : {std::pair(2, 1), {4, 1}, {16, 1}, {16, 3}}) {
    const auto output =
        Scenario{.rig = synth::MakeRingRig(cameras, 480, 270), .views_per_step = budget}.Run();
    EXPECT_GT(output.ComputeAccuracy().ComputeAuc(), 0.75) << cameras;
    EXPECT_LT(output.ComputeAccuracy().ComputeMedianGroundError(), 0.05) << cameras;
    EXPECT_EQ(output.ComputeAccuracy().ComputeVisibilityAccuracy(), 1) << cameras;
    for (const StepResult& result : std::span(output.results).subspan(3)) {
      EXPECT_EQ(CountScheduledViews(result), budget);
      const auto has_region_hint = [](const CameraResult& camera) {
        return !camera.region_hint.IsEmpty();
      };
      EXPECT_EQ(std::ranges::count_if(result.cameras, has_region_hint),
                std::min(cameras, 2 * budget + 2));
    }
    EXPECT_TRUE(ValueOrThrow(conversion::ParseSnapshot(
                                 conversion::SerialiseSnapshot({"sam2"}, output.state)))
                    .state == output.state);
  }
}

TEST(ViewBudget, MissedTargetGetsExtraViewsAndIsReportedOccluded) {
  Scenario scenario{.rig = synth::MakeRingRig(6, 480, 270), .views_per_step = 1};
  scenario.edit = [](FrameSet& set, const auto&) {
    if (set.number < 10 || set.number >= 14) return;
    std::ranges::for_each(set.frames, FillWithOccluder);
  };
  const auto output = scenario.Run();
  EXPECT_GE(CountScheduledViews(output.results[10]), 3);
  EXPECT_THAT(output.results[10].targets[0].views,
              testing::Each(testing::Field(&ViewResult::visibility, Visibility::kOccluded)));
  EXPECT_GT(output.ComputeAccuracy(0, 15).ComputeAuc(), 0.75);
  EXPECT_EQ(output.ComputeAccuracy(0, 25).ComputeVisibilityAccuracy(), 1);
  EXPECT_EQ(CountScheduledViews(output.results.back()), 1);
}

TEST(ViewBudget, KeepsIdentityUnderOcclusionWithDistractors) {
  const SotAccumulator score =
      Scenario{.world = synth::MakeDemoWorld(), .frame_count = 200, .views_per_step = 1}
          .Run()
          .ComputeAccuracy();
  EXPECT_GT(score.ComputeAuc(), 0.7);
  EXPECT_GT(score.ComputeVisibilityAccuracy(), 0.75);
  EXPECT_LT(score.ComputeMedianGroundError(), 0.15);
}

TEST(ViewBudget, SchedulesCameraAtHalfFrameRate) {
  Scenario scenario{.views_per_step = 1};
  scenario.edit = [](FrameSet& set, const auto&) {
    if (set.number % 2 == 1) set.frames.pop_back();
  };
  const auto is_measured = [](const StepResult& result) {
    const ViewResult& view = result.targets[0].views.back();
    return view.visibility == Visibility::kVisible && !view.inferred;
  };
  EXPECT_GE(std::ranges::count_if(scenario.Run().results, is_measured), 4);
}

TEST(ViewBudget, AcquiresAllViewsFromOneBox) {
  Scenario scenario{.rig = synth::MakeRingRig(8, 480, 270), .views_per_step = 1};
  scenario.edit = [](FrameSet& set, const auto&) {
    if (!set.add.empty()) set.add[0].boxes.resize(1);
  };
  const auto output = scenario.Run();
  EXPECT_TRUE(std::ranges::all_of(output.state.sot().targets[0].views, &ViewTrack::HasTemplate));
  EXPECT_GT(output.ComputeAccuracy(0, 15).ComputeAuc(), 0.7);
}

TEST(ViewBudget, SelectsComplementarySecondView) {
  const auto make_candidate = [](int view, int axis) {
    ViewCandidate candidate{view, 1, 0, 100 * Eigen::Matrix3d::Identity()};
    candidate.information(axis, axis) = 0;
    return candidate;
  };
  EXPECT_THAT(
      SelectByInformationGain({make_candidate(0, 0), make_candidate(1, 0), make_candidate(2, 1)},
                              Eigen::Matrix3d::Identity(), 2),
      testing::ElementsAre(0, 2));
}

TEST(SearchRegions, MergesNearlyCoincidentRegionsOfOneFrame) {
  const Frame frame, other;
  SearchQuery first{.frame = &frame, .predicted_box = Box::FromXywh(100, 100, 50, 50)};
  SearchQuery near{.frame = &frame, .predicted_box = Box::FromXywh(120, 95, 50, 50)};
  SearchQuery far{.frame = &frame, .predicted_box = Box::FromXywh(170, 100, 50, 50)};
  SearchQuery in_other_frame{.frame = &other, .predicted_box = near.predicted_box};
  AssignSearchRegions({.crop_side = 96}, std::array{&first, &near, &far, &in_other_frame});
  EXPECT_EQ(first.search_region, ComputeEnclosingBox(ComputeMinSearchRegion(first.predicted_box),
                                                     ComputeMinSearchRegion(near.predicted_box)));
  EXPECT_EQ(near.search_region, first.search_region);
  EXPECT_EQ(far.search_region, ComputeMinSearchRegion(far.predicted_box));
  EXPECT_EQ(in_other_frame.search_region, ComputeMinSearchRegion(in_other_frame.predicted_box));
}

}  // namespace
}  // namespace epipole
