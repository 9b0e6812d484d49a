// Each stage of the object tracker, with constructed inference results in place of a network.
#include <algorithm>

#include "core/synth/world.h"
#include "core/tracking/sot/acquisition.h"
#include "core/tracking/sot/search_planner.h"
#include "core/tracking/sot/sot_tracker.h"
#include "core/tracking/sot/target_report.h"
#include "core/tracking/sot/track_update.h"
#include "core/tracking/sot/view_scheduler.h"
#include "tests/support/expect.h"

namespace epipole {
namespace {

// Returns a histogram in which every pixel is in `bin`.
std::vector<float> MakeUniformColours(int bin) {
  std::vector<float> colours(kColourBins);
  colours[bin] = 1;
  return colours;
}

// A result with one uniformly grey candidate.
models::InferenceResult MakeGreyResult(const models::NormalisedBox& box, float confidence) {
  const models::Mask mask{.side = 16, .words = std::vector(8, ~0U)};
  return {.candidates = {{.box = box,
                          .predicted_iou = static_cast<float>(Sigmoid(confidence)),
                          .confidence = confidence,
                          .mask = mask,
                          .descriptor = {MakeUniformColours(1)}}},
          .pixels = "\x80\x80\x80"};
}

// Four cameras, and a sphere of 0.5 m at `position_`.
class SotStages : public testing::Test {
 protected:
  SotStages() {
    for (size_t view = 0; view < views_.size(); ++view)
      views_[view] = {&rig_.cameras[view], &frames_[view]};
  }

  Box ProjectSphere(int view) const {
    const auto projection = rig_.cameras[view].calibration->ProjectWithJacobian(position_);
    return Box::FromCentre(projection->pixel,
                           Eigen::Vector2d::Constant(projection->pixels_per_metre / 2));
  }

  // Gives the sphere as a candidate to each query whose search region contains it.
  void SetResults(std::span<SearchQuery> queries) const {
    for (SearchQuery& query : queries) {
      AssignSearchRegions(context_.spec, std::array{&query});
      const Box box = ProjectSphere(query.view);
      if (is_occluded_ || ComputeOverlapRatio(box, query.search_region) < 0.99) continue;
      query.result = MakeGreyResult(query.ToNormalisedBox(box), 2);
    }
  }

  // Runs the stages up to the first association, with initial boxes in the first `box_count` views.
  void RunPrimaryPass(int box_count = 0) {
    InitBoxes init_boxes(views_.size());
    for (int view = 0; view < box_count; ++view) init_boxes[view] = ProjectSphere(view);
    PredictTarget(context_, init_boxes, target_);
    schedule_ = ScheduleViews(target_, context_, init_boxes);
    queries_ = PlanPrimarySearch(target_, context_, schedule_);
    SetResults(queries_);
    measurements_ = ExtractMeasurements(target_, queries_);
    association_ = AssociateMeasurements(target_, context_, measurements_);
  }

  void InitialiseTarget(int box_count = 4) {
    RunPrimaryPass(box_count);
    for (const auto& update : UpdateTrack(context_, schedule_, queries_, association_, target_)) {
      update.memory->reference = update.memory->temporal =
          std::make_shared<nn::DeviceArray>(std::vector{1.0F});
    }
  }

  const Rig rig_ = synth::MakeRingRig(4, 480, 270);
  const std::vector<Frame> frames_{4, Frame{cv::Mat(270, 480, CV_8UC3)}};
  std::array<CameraInput, 4> views_;
  std::array<CameraHealthState, 4> health_;
  StepContext context_{rig_, health_, views_, 1.0 / 30};
  Eigen::Vector3d position_{0, 0, 0.25};
  bool is_occluded_ = false;
  Target target_{"sphere", std::vector<ViewTrack>(4)};
  ViewSchedule schedule_;
  std::vector<SearchQuery> queries_;
  std::vector<Measurement> measurements_;
  AssociationResult association_;
};

TEST_F(SotStages, ScheduleKeepsBudgetAndAddsViewsAfterMiss) {
  InitialiseTarget();
  context_.views_per_step = 1;
  views_[3].frame = nullptr;
  is_occluded_ = true;
  RunPrimaryPass();
  EXPECT_EQ(schedule_.scheduled.count(), 1);
  EXPECT_EQ(schedule_.skipped.count(), 2);
  EXPECT_EQ(ScheduleExtraViews(target_, context_, association_, schedule_).size(), 2);
  EXPECT_EQ(schedule_.scheduled, 0b0111);
}

TEST_F(SotStages, SecondarySearchScansOnlyAfterMiss) {
  InitialiseTarget();
  RunPrimaryPass();
  EXPECT_TRUE(PlanSecondarySearch(target_, context_, schedule_, association_).empty());
  is_occluded_ = true;
  RunPrimaryPass();
  EXPECT_THAT(PlanSecondarySearch(target_, context_, schedule_, association_),
              testing::ElementsAre(testing::Field(&SearchQuery::is_wide, true)));
}

TEST_F(SotStages, ResultIsLostAfterMaxCoastingTime) {
  InitialiseTarget();
  is_occluded_ = true;
  RunPrimaryPass();
  target_.misses = {.steps = 60, .seconds = 2};
  EXPECT_EQ(MakeResult(target_, context_, schedule_, association_).status, TrackStatus::kLost);
  context_.lifecycle.max_coasting_s = 3;
  EXPECT_EQ(MakeResult(target_, context_, schedule_, association_).status, TrackStatus::kCoasting);
}

TEST_F(SotStages, MeasurementsOmitPromptsAndPenaliseOtherColours) {
  InitialiseTarget();
  RunPrimaryPass(/*box_count=*/1);
  queries_[1].result.candidates[0].descriptor.colours = MakeUniformColours(0);
  const auto measurements = ExtractMeasurements(target_, queries_);
  ASSERT_EQ(measurements.size(), 3);
  EXPECT_GT(ComputeIoU(measurements[0].box, ProjectSphere(1)), 0.99);
  EXPECT_LT(measurements[0].appearance_log_odds, 0);
  EXPECT_GT(measurements[1].appearance_log_odds, 0);
}

TEST_F(SotStages, AssociationRejectsOutlierViewAndResultReportsItOccluded) {
  InitialiseTarget();
  position_.x() += 0.1;
  RunPrimaryPass();
  measurements_[2].box.top_left.y() += 60;
  association_ = AssociateMeasurements(target_, context_, measurements_);
  UpdateTrack(context_, schedule_, queries_, association_, target_);
  const TargetResult result = MakeResult(target_, context_, schedule_, association_);
  EXPECT_LT((result.world.value().position - position_).norm(), 0.03);
  for (int view = 0; view < 4; ++view) {
    EXPECT_EQ(result.views[view].visibility,
              view == 2 ? Visibility::kOccluded : Visibility::kVisible);
    EXPECT_GT(ComputeIoU(result.views[view].box.value(), ProjectSphere(view)), 0.8);
  }
}

TEST_F(SotStages, AssociationGivesOneObjectToOneTarget) {
  InitialiseTarget();
  RunPrimaryPass();
  std::vector<Measurement> weaker = measurements_;
  for (Measurement& measurement : weaker) measurement.appearance_log_odds -= 2.5;
  const AssociationProblem problems[] = {{target_, schedule_.init_boxes, weaker},
                                         {target_, schedule_.init_boxes, measurements_}};
  const auto results = AssociateAllTargets(problems, context_);
  EXPECT_FALSE(results[0].consensus);
  EXPECT_EQ(FindSourceViews(context_, schedule_, results[1]).size(), 4);
}

TEST_F(SotStages, AppearanceUpdateOmitsViewsThatOverlapAnotherTarget) {
  InitialiseTarget();
  RunPrimaryPass();
  const std::vector<Box> occupied[] = {
      {ProjectSphere(0)}, {}, {ProjectSphere(2)}, {ProjectSphere(3)}};
  EXPECT_THAT(UpdateAppearance(association_, occupied, target_),
              testing::ElementsAre(
                  testing::Field(&models::MemoryUpdate::memory, &target_.views[1].memory)));
}

TEST_F(SotStages, AcquisitionFindsTargetInViewsWithoutTemplate) {
  InitialiseTarget(/*box_count=*/2);
  const auto source_views = FindSourceViews(context_, schedule_, association_);
  auto queries = PlanAcquisition(target_, context_, source_views);
  SetResults(queries);
  const std::vector<std::vector<Box>> occupied(4);
  const auto boxes = SelectAcquiredBoxes(target_, context_, source_views, queries, occupied);
  EXPECT_EQ(boxes.size(), 2);
  for (const auto& [view, box] : boxes) EXPECT_GT(ComputeIoU(box, ProjectSphere(view)), 0.99);
}

TEST_F(SotStages, RegionHintsCoverNextSearchRegions) {
  InitialiseTarget();
  const auto hints = ComputeRegionHints(target_, context_, schedule_, association_);
  RunPrimaryPass();
  ASSERT_EQ(queries_.size(), 4);
  for (const SearchQuery& query : queries_) {
    EXPECT_GT(ComputeOverlapRatio(query.search_region, hints[query.view]), 0.999);
    EXPECT_LT(hints[query.view].Area(), query.bounds.Area() / 2);
  }
}

// A square-crop model whose only candidate has low confidence, and is right of the crop's centre.
class LowConfidenceModel final : public models::ObjectModel {
 public:
  ModelSpec spec() const override { return {1, 1, 0, 0, SquareCropSpec{2, 2}}; }
  std::vector<models::InferenceResult> RunInference(
      std::span<const models::InferenceRequest> requests) const override {
    return {requests.size(), MakeGreyResult({0.5, 0.25, 1, 0.75}, -20)};
  }
  void EncodeMemory(std::span<const models::MemoryUpdateRequest> requests) const override {
    const nn::DeviceArray memory(std::vector{1.0F});
    for (const models::MemoryUpdateRequest& request : requests) {
      request.temporal->Assign(memory);
      if (request.reference) request.reference->Assign(memory);
    }
  }
};

TEST(ReferenceTracker, AcceptsTopCandidateThatConsensusRejectsInSameBatch) {
  std::array<SessionState, 2> states;
  states.fill({.rig = {.cameras = {{"cam"}}}});
  states[1].sot().consensus = false;
  FrameSet frames{.frames = {{"cam", {cv::Mat(270, 480, CV_8UC3)}}},
                  .add = {{"target", {{"cam", Box::FromXywh(100, 100, 40, 40)}}}}};
  cv::RNG(1).fill(frames.frames[0].frame.image.pixels(), cv::RNG::UNIFORM, 0, 256);
  std::array<ViewResult, 2> views;
  for (; frames.number < 3; ++frames.number, frames.add.clear()) {
    const StepRequest requests[] = {{&states[0], &frames}, {&states[1], &frames}};
    StepTimings timings;
    const auto outputs = RunStep(LowConfidenceModel(), requests, timings);
    for (const int i : {0, 1}) {
      states[i] = outputs[i].value().state;
      views[i] = outputs[i]->result.targets[0].views[0];
    }
  }
  EXPECT_EQ(views[0].visibility, Visibility::kOccluded);
  EXPECT_EQ(views[1].visibility, Visibility::kVisible);
  EXPECT_EQ(views[1].box, Box::FromXywh(140, 100, 40, 40));
}

}  // namespace
}  // namespace epipole
