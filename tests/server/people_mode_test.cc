#include "cli/bench/synthetic_source.h"
#include "core/calibration/up_axis.h"
#include "core/models/mvtracktrans/mvtracktrans_model.h"
#include "core/models/random_weights.h"
#include "core/synth/random_environment.h"
#include "core/synth/world.h"
#include "server/conversion/rig.h"
#include "server/conversion/snapshot.h"
#include "tests/support/expect.h"
#include "tests/support/test_server.h"

namespace epipole {
namespace {

LoadedModel LoadNamedModel(const std::string& name) {
  return LoadModel(name, nn::GetFastestCpuPrecision());
}

LoadedModel MakeSmallMvTrackTrans() {
  LoadedModel model = LoadNamedModel("detections");
  model.name = model.digest = "small";
  model.network = models::PeopleModel{
      .bev = models::LoadMvTrackTrans(models::MakeRandomWeights(), {96, 64, 0.25}, model.precision,
                                      model.device)};
  return model;
}

class PeopleMode : public testing::Test {
 protected:
  PeopleMode() {
    rig_.fps = 5;
    for (Camera& camera : rig_.cameras) synth::ResizeCamera(576, 324, camera);
    *open_.mutable_rig() = conversion::ToProto(rig_);
    open_.set_mode(v1::MODE_PEOPLE);
  }

  std::vector<v1::FrameSet> MakeFrameSets(int count, bool with_images) const {
    synth::CrowdSimulator simulator({.people = 3, .side_m = 5});
    std::vector<v1::FrameSet> frames(count);
    for (int i = 0; i < count; ++i)
      frames[i] = cli::SimulateNextFrameSet(simulator, rig_, i, with_images);
    return frames;
  }

  // Returns the last result.
  v1::FrameResult ExpectSameResultsAfterFailover(const LoadedModel& model, int steps) {
    open_.set_model(model.name);
    TestServer first({}, model), second({}, model);
    const auto baseline = ValueOrThrow(second.client().Open(open_));
    const auto failover_session = ValueOrThrow(MakeClient({&first, &second}).Open(open_));
    v1::FrameResult result;
    for (const v1::FrameSet& frames : MakeFrameSets(steps, model.HasNetwork())) {
      if (frames.number() == steps / 2) first.server().Stop(absl::Minutes(1));
      result = ValueOrThrow(failover_session->Track(frames));
      EXPECT_TRUE(AreResultsEqual(result, ValueOrThrow(baseline->Track(frames))))
          << frames.number();
    }
    const auto get_state = [](client::Session& session) {
      return ValueOrThrow(conversion::ParseSnapshot(ValueOrThrow(session.TakeSnapshot()).state()))
          .state;
    };
    EXPECT_TRUE(get_state(*failover_session) == get_state(*baseline));
    EXPECT_EQ(first.GetMetric("tracked_frames_total"), steps / 2);
    return result;
  }

  Rig rig_ = synth::MakePerimeterRig(2, 5, 2.8);
  v1::OpenSession open_;
};

TEST_F(PeopleMode, FailoverPreservesResultsFromDetections) {
  EXPECT_EQ(ExpectSameResultsAfterFailover(LoadNamedModel("detections"), 40).targets_size(), 3);
}

TEST_F(PeopleMode, FailoverPreservesResultsFromDetector) {
  EXPECT_GE(ExpectSameResultsAfterFailover(LoadNamedModel("detr"), 6).targets_size(), 2);
}

TEST_F(PeopleMode, FailoverPreservesResultsFromMvTrackTrans) {
  *open_.mutable_area() = conversion::ToProto(GroundArea{{-3, -3}, {3, 3}});
  EXPECT_GT(ExpectSameResultsAfterFailover(MakeSmallMvTrackTrans(), 6).targets_size(), 0);
}

TEST_F(PeopleMode, KeepsIdsWithDifferentWeightsAndRejectsWithoutModel) {
  const TestServer first({}, LoadNamedModel("detr")), second({}, MakeSmallMvTrackTrans()), objects;
  const auto session = ValueOrThrow(first.client().Open(open_));
  // A camera may supply its own detections.
  v1::FrameSet mixed = MakeFrameSets(1, true)[0];
  *mixed.mutable_frames(1) = MakeFrameSets(1, false)[0].frames(1);
  ASSERT_GT(ValueOrThrow(session->Track(mixed)).targets_size(), 0);
  const v1::SessionInfo info =
      ValueOrThrow(first.client().GetSession(session->info().session_id())).session();
  EXPECT_EQ(info.mode(), v1::MODE_PEOPLE);
  EXPECT_THAT(info.targets(), testing::Contains("1"));
  EXPECT_TRUE(conversion::FromProto(session->info().area()).Contains({0, 0}));

  v1::ResumeSession resume;
  *resume.mutable_snapshot() = ValueOrThrow(session->TakeSnapshot());
  const v1::FrameResult result =
      ValueOrThrow(ValueOrThrow(second.client().Resume(resume))->Track(MakeFrameSets(2, true)[1]));
  EXPECT_THAT(result.warnings(), testing::ElementsAre(testing::HasSubstr("ids are kept")));
  EXPECT_EQ(result.targets(0).id(), "1");
  EXPECT_TRUE(IsInvalidArgumentWith(objects.client().Resume(resume),
                                    {"no model that tracks people", "fake"}));
}

TEST_F(PeopleMode, ValidatesLifecycleAndKeepsItAcrossResume) {
  const TestServer server({}, LoadNamedModel("detections"));
  open_.set_model("detections");
  open_.mutable_lifecycle()->set_max_track_age_s(NAN);
  EXPECT_TRUE(IsInvalidArgumentWith(server.client().Open(open_), {"max_track_age_s", "[1, 60]"}));
  open_.mutable_lifecycle()->set_max_track_age_s(20);
  v1::ResumeSession resume;
  *resume.mutable_snapshot() =
      ValueOrThrow(ValueOrThrow(server.client().Open(open_))->TakeSnapshot());
  const auto snapshot = ValueOrThrow(ValueOrThrow(server.client().Resume(resume))->TakeSnapshot());
  EXPECT_EQ(ValueOrThrow(conversion::ParseSnapshot(snapshot.state())).state.lifecycle,
            TrackLifecycle{.max_track_age_s = 20});
  open_.mutable_lifecycle()->set_max_coasting_s(2);
  EXPECT_TRUE(
      IsInvalidArgumentWith(server.client().Open(open_), {"max_coasting_s is for objects"}));
}

TEST_F(PeopleMode, RejectsRigChangeToOtherUpAxis) {
  const TestServer server({}, LoadNamedModel("detections"));
  open_.set_model("detections");
  Random random(0);
  Rig rig = synth::GenerateRig({3, 640, 360, 0, 2, 1}, random);
  rig.floor.reset();
  for (Camera& camera : rig.cameras) {
    camera.calibration->rotation *= kUpAxes[2].ComputeOldFromNew().transpose();
  }
  v1::FrameSet frames = MakeFrameSets(1, false)[0];
  *frames.mutable_rig() = conversion::ToProto(rig);
  EXPECT_TRUE(
      IsInvalidArgumentWith(ValueOrThrow(server.client().Open(open_))->Track(frames), {"--up"}));
}

TEST_F(PeopleMode, RejectsRequestsForOtherMode) {
  const TestServer server({}, LoadNamedModel("detections")), objects;
  EXPECT_TRUE(
      IsInvalidArgumentWith(server.client().Open(open_), {"in images", "detections (people)"}));
  open_.set_model("fake");
  EXPECT_TRUE(IsInvalidArgumentWith(objects.client().Open(open_), {"'fake' tracks objects"}));
  open_.set_model("detections");
  const auto open_with_change = [&](const auto& change) {
    v1::OpenSession open = open_;
    change(open);
    return server.client().Open(open);
  };
  EXPECT_TRUE(IsInvalidArgumentWith(
      open_with_change([](auto& open) { open.mutable_rig()->set_floor(false); }), {"no floor"}));
  EXPECT_TRUE(IsInvalidArgumentWith(open_with_change([](auto& open) { open.mutable_area(); }),
                                    {"the area is 0,0,0,0"}));
  EXPECT_TRUE(IsInvalidArgumentWith(
      open_with_change([](auto& open) { open.set_no_consensus(true); }), {"for objects"}));
  EXPECT_TRUE(IsInvalidArgumentWith(open_with_change([](auto& open) { open.clear_mode(); }),
                                    {"tracks people"}));

  v1::FrameSet frames = MakeFrameSets(1, false)[0];
  EXPECT_TRUE(IsInvalidArgumentWith(
      ValueOrThrow(objects.client().Open(SyntheticStream().MakeOpenRequest()))->Track(frames),
      {"people mode"}));
  for (int i = 0; i < 1500; ++i) frames.mutable_frames(0)->mutable_detections()->add_people();
  EXPECT_TRUE(IsInvalidArgumentWith(ValueOrThrow(server.client().Open(open_))->Track(frames),
                                    {"cam1", "at most 1500"}));
}

}  // namespace
}  // namespace epipole
