// Failover from servers that are stopping, full, overloaded or failed.
#include <future>

#include "core/eval/sot_accumulator.h"
#include "server/conversion/result.h"
#include "tests/support/expect.h"
#include "tests/support/process.h"
#include "tests/support/raw_stream.h"
#include "tests/support/test_server.h"

namespace epipole {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Failover : public testing::Test {
 protected:
  void ExpectBaselineResults(client::Session& session, int first, int end) {
    for (int frame_number = first; frame_number < end; ++frame_number) {
      EXPECT_TRUE(AreResultsEqual(ValueOrThrow(session.Track(source_.MakeFrameSet(frame_number))),
                                  baseline_[frame_number]))
          << frame_number;
    }
  }

  // Steps both sessions once, then advances the clock by one latency window.
  void RunOverloadedWindow(TestServer& server, client::Session& a, client::Session& b) {
    for (client::Session* session : {&a, &b})
      ExpectBaselineResults(*session, sent_count_, sent_count_ + 1);
    ++sent_count_;
    server.AdvanceClock(absl::Seconds(5));
  }

  SyntheticStream source_;
  std::vector<v1::FrameResult> baseline_ = RunBaseline(source_, 10);
  int sent_count_ = 0;
};

TEST_F(Failover, DrainCompletesQueuedFramesWithoutReplay) {
  TestServer first, second;
  std::vector<int> replays;
  const auto session = ValueOrThrow(
      MakeClient(
          {&first, &second},
          {.on_move = [&](const client::Move& move) { replays.push_back(move.frames_to_replay); }})
          .Open(source_.MakeOpenRequest()));
  const std::string id = session->info().session_id();
  first.SetModelBlocked(true);
  for (int frame_number = 0; frame_number < 3; ++frame_number)
    ValueOrThrow(session->Send(source_.MakeFrameSet(frame_number)));
  ASSERT_TRUE(WaitUntil([&] { return first.GetMetric("queue_depth") == 3; }));
  const std::jthread stop_thread([&] { first.server().Stop(absl::Minutes(1)); });
  EXPECT_TRUE(WaitUntil([&] { return first.GetHttpStatus("/readyz") == 503; }));
  EXPECT_EQ(first.GetHttpStatus("/healthz"), 200);
  EXPECT_TRUE(absl::IsUnavailable(first.client().Open(source_.MakeOpenRequest()).status()));
  first.SetModelBlocked(false);

  for (int frame_number = 0; frame_number < 3; ++frame_number) {
    EXPECT_TRUE(
        AreResultsEqual(ValueOrThrow(session->Receive())->result(), baseline_[frame_number]));
  }
  ExpectBaselineResults(*session, 3, 6);
  EXPECT_EQ(first.GetMetric("tracked_frames_total"), 3);
  EXPECT_THAT(replays, ElementsAre(0));
  EXPECT_EQ(ValueOrThrow(second.client().GetSession(id)).session().tracked_frames(), 6);
}

TEST_F(Failover, RawClientReceivesSnapshotThenOkStatus) {
  TestServer first, second;
  RawStream stream(first.address());
  stream.Open(source_.MakeOpenRequest());
  stream.Send(source_.MakeFrameSet(0));
  EXPECT_FALSE(stream.Read()->has_checkpoint());
  EXPECT_TRUE(stream.Read()->has_result());
  first.server().Stop(absl::Minutes(1));
  v1::ResumeSession resume;
  *resume.mutable_snapshot() = stream.Read()->handoff().snapshot();
  ValueOrThrow(stream.Finish());
  ExpectBaselineResults(*ValueOrThrow(second.client().Resume(resume)), 1, 4);
}

TEST_F(Failover, SendsCheckpointsByTimeAndCountAndHeartbeatsWhenIdle) {
  TestServer server;
  RawStream stream(server.address());
  v1::TrackRequest first;
  *first.mutable_open() = source_.MakeOpenRequest();
  first.mutable_failover();
  stream.Write(first);
  const auto read_response = [&] {
    auto response = stream.Read();
    while (response->has_heartbeat()) response = stream.Read();
    return *response;
  };
  EXPECT_TRUE(read_response().has_checkpoint());
  std::vector<int> checkpoints;
  for (int frame_number = 0; frame_number < 70; ++frame_number) {
    if (frame_number == 2) server.AdvanceClock(absl::Seconds(1));
    v1::FrameSet empty;
    empty.set_number(frame_number);
    stream.Send(empty);
    if (read_response().has_checkpoint()) checkpoints.push_back(frame_number);
  }
  EXPECT_THAT(checkpoints, ElementsAre(2, 66));
  EXPECT_TRUE(stream.Read()->has_heartbeat());
}

TEST_F(Failover, DifferentWeightsRebuildTemplatesKeepIdsAndWarn) {
  const SyntheticStream source(2, 480, 270, 2);
  TestServer first({}, GetDefaultModel());
  const TestServer second({}, LoadModel("sam2-fine", nn::GetFastestCpuPrecision()));
  const auto session = ValueOrThrow(MakeClient({&first, &second}).Open(source.MakeOpenRequest()));
  for (int frame_number = 0; frame_number < 5; ++frame_number)
    ValueOrThrow(session->Track(source.MakeFrameSet(frame_number)));
  first.server().Stop(absl::Minutes(1));

  SotAccumulator accuracy;
  for (int frame_number = 5; frame_number < 20; ++frame_number) {
    const StepResult result =
        conversion::FromProto(ValueOrThrow(session->Track(source.MakeFrameSet(frame_number))));
    ASSERT_EQ(result.warnings.size(), frame_number == 5 ? 1 : 0);
    EXPECT_THAT(result.warnings, testing::Each(HasSubstr("rebuilt")));
    EXPECT_EQ(result.targets.at(0).id + result.targets.at(1).id, "ball1ball2");
    accuracy.Add(source.GetGroundTruth(frame_number), result.targets[0]);
  }
  EXPECT_GT(accuracy.ComputeAuc(), 0.75);
  EXPECT_EQ(accuracy.ComputeVisibilityAccuracy(), 1);
  EXPECT_EQ(session->info().model(), "sam2-fine");
  EXPECT_EQ(second.GetMetric("rebuilt_sessions_total"), 1);
}

TEST_F(Failover, ClientTriesNextServerWhenFirstIsFull) {
  const TestServer first({.max_sessions = 1}), second({.max_sessions = 1});
  const client::Client client = MakeClient({&first, &second});
  const auto one = ValueOrThrow(client.Open(source_.MakeOpenRequest()));
  const auto two = ValueOrThrow(client.Open(source_.MakeOpenRequest()));
  EXPECT_TRUE(absl::IsResourceExhausted(client.Open(source_.MakeOpenRequest()).status()));
  EXPECT_EQ(ValueOrThrow(client.ListSessions()).sessions_size(), 2);
  ValueOrThrow(client.GetSession(two->info().session_id()));
  EXPECT_TRUE(WaitUntil([&] { return first.GetMetric("occupancy") == 1; }));
  EXPECT_EQ(first.GetHttpStatus("/readyz"), 200);
}

TEST_F(Failover, OverloadedServerHandsOffOneSessionAndStaysReady) {
  TestServer overloaded({.overload_latency = absl::Microseconds(1)}), idle;
  const client::Client client = MakeClient({&overloaded, &idle});
  const auto a = ValueOrThrow(client.Open(source_.MakeOpenRequest()));
  const auto b = ValueOrThrow(client.Open(source_.MakeOpenRequest()));
  RunOverloadedWindow(overloaded, *a, *b);
  EXPECT_EQ(overloaded.GetMetric("overloaded"), 1);
  EXPECT_EQ(overloaded.GetHttpStatus("/readyz") + overloaded.GetHttpStatus("/healthz"), 400);
  const auto new_session = ValueOrThrow(client.Open(source_.MakeOpenRequest()));
  EXPECT_EQ(idle.GetMetric("sessions"), 1);

  for (int window = 0; window < 5; ++window) RunOverloadedWindow(overloaded, *a, *b);
  EXPECT_EQ(overloaded.GetMetric("handoffs_total{reason=\"overloaded\"}"), 1);
  EXPECT_EQ(idle.GetMetric("sessions"), 2);
  EXPECT_EQ(overloaded.GetMetric("overloaded"), 0);
}

TEST_F(Failover, ReservesSlotForHandedOffSession) {
  TestServer single_server({.max_sessions = 2, .overload_latency = absl::Microseconds(1)});
  const auto a = ValueOrThrow(single_server.client().Open(source_.MakeOpenRequest()));
  const auto b = ValueOrThrow(single_server.client().Open(source_.MakeOpenRequest()));
  for (int window = 0; window < 6; ++window) {
    RunOverloadedWindow(single_server, *a, *b);
    RawStream competing_stream(single_server.address());
    competing_stream.Open(source_.MakeOpenRequest());
    ASSERT_FALSE(competing_stream.Read().has_value());
    EXPECT_TRUE(absl::IsResourceExhausted(competing_stream.Finish()));
  }
  EXPECT_GE(single_server.GetMetric("handoffs_total{reason=\"overloaded\"}"), 1);
}

TEST_F(Failover, DeviceHangFailsReadinessThenLiveness) {
  TestServer hanging, other;
  const auto session = ValueOrThrow(MakeClient({&hanging, &other}).Open(source_.MakeOpenRequest()));
  ExpectBaselineResults(*session, 0, 3);
  hanging.SetModelBlocked(true);
  ValueOrThrow(session->Send(source_.MakeFrameSet(3)));
  hanging.WaitUntilModelIsCalled();
  hanging.AdvanceClock(absl::Seconds(59));
  EXPECT_EQ(hanging.GetHttpStatus("/readyz"), 200);
  hanging.AdvanceClock(absl::Seconds(2));
  EXPECT_EQ(hanging.GetHttpStatus("/readyz"), 503);
  EXPECT_EQ(hanging.GetHttpStatus("/healthz"), 200);
  EXPECT_TRUE(AreResultsEqual(ValueOrThrow(session->Receive())->result(), baseline_[3]));
  hanging.AdvanceClock(absl::Seconds(10));
  EXPECT_EQ(hanging.GetHttpStatus("/healthz"), 503);

  hanging.SetModelBlocked(false);
  EXPECT_TRUE(WaitUntil([&] { return hanging.GetHttpStatus("/readyz") == 200; }));
  ExpectBaselineResults(*ValueOrThrow(hanging.client().Open(source_.MakeOpenRequest())), 0, 2);
}

TEST_F(Failover, FailedStepRejectsFrameAndFailedDeviceHandsOff) {
  TestServer failing, other;
  const auto session = ValueOrThrow(MakeClient({&failing, &other}).Open(source_.MakeOpenRequest()));
  ExpectBaselineResults(*session, 0, 3);
  failing.InjectModelFailures(1);
  EXPECT_EQ(session->Track(source_.MakeFrameSet(3)).status(),
            absl::InternalError("frame 3: injected device failure"));
  failing.AdvanceClock(absl::Minutes(1));
  EXPECT_EQ(failing.GetHttpStatus("/readyz"), 200);

  failing.InjectModelFailures(1000);
  ExpectBaselineResults(*session, 3, 6);
  failing.AdvanceClock(absl::Seconds(1));
  EXPECT_EQ(failing.GetHttpStatus("/readyz"), 503);
  EXPECT_EQ(failing.GetHttpStatus("/healthz"), 200);
  failing.AdvanceClock(absl::Seconds(10));
  EXPECT_EQ(failing.GetHttpStatus("/healthz"), 503);
}

TEST_F(Failover, LimitsFailoversAfterConsecutiveDeviceFailures) {
  std::array<TestServer, 5> servers;
  for (TestServer& server : servers) server.InjectModelFailures(1000);
  const auto session =
      ValueOrThrow(MakeClient({&servers[0], &servers[1], &servers[2], &servers[3], &servers[4]})
                       .Open(source_.MakeOpenRequest()));
  EXPECT_THAT(session->Track(source_.MakeFrameSet(0)).status().message(),
              HasSubstr("4 servers in a row"));
  EXPECT_EQ(servers[4].GetMetric("opened_sessions_total{from=\"snapshot\"}"), 0);
}

TEST_F(Failover, SlowRebuildDoesNotDelayOtherSessions) {
  LoadedModel retrained = GetFakeModel();
  retrained.digest = "other weights";
  TestServer source, slow({}, retrained);
  const auto session = ValueOrThrow(source.client().Open(source_.MakeOpenRequest()));
  ExpectBaselineResults(*session, 0, 1);
  v1::TrackRequest resume;
  *resume.mutable_resume()->mutable_snapshot() = ValueOrThrow(session->TakeSnapshot());
  slow.SetModelBlocked(true);
  std::deque<RawStream> waiting;
  for (int i = 0; i < 8; ++i) waiting.emplace_back(slow.address()).Write(resume);
  EXPECT_TRUE(WaitUntil([&] { return slow.GetMetric("sessions") == 8; }));
  ValueOrThrow(slow.client().Open(source_.MakeOpenRequest()));
  slow.SetModelBlocked(false);
  for (RawStream& stream : waiting)
    EXPECT_THAT(stream.Read()->opened().warning(), HasSubstr("rebuilt"));
}

TEST_F(Failover, ClientKeepsCheckpointAfterReconnectTimeout) {
  TestServer stopped, later;
  const auto session =
      ValueOrThrow(stopped.client({.reconnect_timeout = {}}).Open(source_.MakeOpenRequest()));
  ExpectBaselineResults(*session, 0, 3);
  stopped.server().Stop(absl::Minutes(1));
  EXPECT_THAT(session->Track(source_.MakeFrameSet(3)).status().message(),
              HasSubstr("no server took"));
  const auto resumed = ValueOrThrow(later.client().Resume(session->checkpoint()));
  EXPECT_EQ(resumed->info().session_id(), session->info().session_id());
  EXPECT_EQ(resumed->info().last_frame(), 2);
  ExpectBaselineResults(*resumed, 3, 6);
}

TEST_F(Failover, NewerEpochTakesOverAndStaleEpochIsRejected) {
  const TestServer server({.max_sessions = 1});
  const auto earlier = ValueOrThrow(server.client().Open(source_.MakeOpenRequest()));
  const v1::ResumeSession stale = earlier->checkpoint();
  const auto later = ValueOrThrow(server.client().Resume(stale));
  EXPECT_TRUE(absl::IsAborted(earlier->Receive().status()));
  EXPECT_TRUE(absl::IsAborted(server.client().Resume(stale).status()));
  ExpectBaselineResults(*later, 0, 2);
}

}  // namespace
}  // namespace epipole
