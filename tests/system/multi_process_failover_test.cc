// Server processes that are killed, stopped and frozen.
#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "tests/support/cluster.h"
#include "tests/support/expect.h"
#include "tests/support/program.h"
#include "tests/support/raw_stream.h"
#include "tests/support/test_server.h"

namespace epipole {
namespace {

using testing::HasSubstr;

ReplicaProcess& GetBusierReplica(ReplicaProcess& a, ReplicaProcess& b) {
  return a.GetMetric("sessions") > b.GetMetric("sessions") ? a : b;
}

TEST(MultiProcessFailover, KillBehindProxyLeavesOutputUnchanged) {
  const TempDirectory scene;
  WriteScene(scene, 160);
  ReplicaProcess a, b;
  const NginxProcess proxy({a.address(), b.address()});
  // The pipe holds about 30 frames of output, so the run cannot finish while the test does not
  // read.
  std::array<int, 2> pipe_ends{};
  ASSERT_EQ(pipe(pipe_ends.data()), 0);
  ASSERT_EQ(fcntl(pipe_ends[0], F_SETPIPE_SZ, 4096), 4096);
  Process tracking({"bash", "-c", absl::StrCat("exec \"$0\" \"$@\" >&", pipe_ends[1]),
                    EPIPOLE_PROGRAM, "track", scene.path(), "--server", proxy.address()});
  close(pipe_ends[1]);
  std::string csv;
  for (char byte = 0; read(pipe_ends[0], &byte, 1) == 1;) {
    csv += byte;
    if (csv.ends_with("\n100,ball,cam1")) GetBusierReplica(a, b).Stop(SIGKILL);
  }
  close(pipe_ends[0]);
  EXPECT_EQ(tracking.Wait(), 0) << tracking.err();
  EXPECT_THAT(tracking.err(), HasSubstr("resumed after"));
  EXPECT_TRUE(csv == RunEpipole({"track", scene.path()}).out);
}

TEST(MultiProcessFailover, SessionWaitsForRestartAndLeavesFrozenServer) {
  const SyntheticStream stream;
  const auto baseline = RunBaseline(stream, 12, GetDefaultModel());
  ReplicaProcess a, b;
  b.Stop(SIGKILL);
  const auto session = ValueOrThrow(
      client::Client({.addresses = {a.address(), b.address()}, .open_timeout = absl::Minutes(1)})
          .Open(stream.MakeOpenRequest()));
  for (int number = 0; number < 12; ++number) {
    if (number == 4) a.Stop(SIGKILL);
    if (number == 8) a.process().SendSignal(SIGSTOP);
    ValueOrThrow(session->Send(stream.MakeFrameSet(number)));
    if (number == 4) a.Start();
    if (number == 8) b.Start();
    EXPECT_TRUE(AreResultsEqual(ValueOrThrow(session->Receive())->result(), baseline[number]))
        << number;
  }
  a.process().SendSignal(SIGCONT);
  EXPECT_TRUE(WaitUntil([&] { return a.GetMetric("streams") == 0; }));
}

TEST(MultiProcessFailover, SnapshotAboveMessageLimitSurvivesKill) {
  const SyntheticStream stream(2, 320, 180, 12);
  const std::vector<std::string> flags = {"--max-message-mib", "1", "--snapshot-interval-s",
                                          "0.01"};
  ReplicaProcess a(flags), b(flags);
  const auto session = ValueOrThrow(
      client::Client({.addresses = {a.address(), b.address()}}).Open(stream.MakeOpenRequest()));
  ValueOrThrow(session->Track(stream.MakeFrameSet(0)));
  const std::string before = session->checkpoint().snapshot().state();
  ASSERT_GT(before.size(), 1 << 20);
  a.Stop(SIGKILL);
  EXPECT_TRUE(ValueOrThrow(session->TakeSnapshot()).state() == before);
  EXPECT_EQ(ValueOrThrow(session->Track(stream.MakeFrameSet(1))).targets_size(), 12);
}

TEST(MultiProcessFailover, LiveSessionKeepsTargetAddedDuringOutage) {
  const SyntheticStream stream(2, 320, 180, 2);
  ReplicaProcess replica;
  const auto session = ValueOrThrow(
      client::Client(replica.address()).Open(stream.MakeOpenRequest(v1::DELIVERY_LIVE)));
  replica.Stop(SIGKILL);
  for (int number = 0; number < 6; ++number)
    ValueOrThrow(session->Send(stream.MakeFrameSet(number)));
  replica.Start();
  const auto responses = CloseAndDrain(*session);
  ASSERT_EQ(responses.size(), 6);
  EXPECT_EQ(responses[3].skipped().frame(), 3);
  EXPECT_EQ(responses[5].result().targets_size(), 2);
}

TEST(MultiProcessFailover, SigtermWithBusyIdleAndStalledStreamsExitsWithZero) {
  const SyntheticStream stream;
  const auto baseline = RunBaseline(stream, 8, GetDefaultModel());
  ReplicaProcess draining({"--grace-s", "3"});
  const ReplicaProcess remaining;
  const client::Client client({.addresses = {draining.address(), remaining.address()}});
  const auto idle = ValueOrThrow(client.Open(stream.MakeOpenRequest()));
  const auto busy = ValueOrThrow(client.Open(stream.MakeOpenRequest()));
  ValueOrThrow(idle->Track(stream.MakeFrameSet(0)));
  RawStream stalled(draining.address(), /*small_window=*/true);
  stalled.Open(stream.MakeOpenRequest());
  stalled.Send(stream.MakeFrameSet(0));
  for (int i = 0; i < 500; ++i) stalled.RequestSnapshot();
  for (int number = 0; number < 4; ++number) ValueOrThrow(busy->Send(stream.MakeFrameSet(number)));

  EXPECT_EQ(draining.Stop(SIGTERM), 0);
  for (int number = 4; number < 8; ++number) ValueOrThrow(busy->Send(stream.MakeFrameSet(number)));
  const auto responses = CloseAndDrain(*busy);
  ASSERT_EQ(responses.size(), 8);
  for (int number = 0; number < 8; ++number) {
    EXPECT_TRUE(AreResultsEqual(responses[number].result(), baseline[number])) << number;
  }
  EXPECT_TRUE(AreResultsEqual(ValueOrThrow(idle->Track(stream.MakeFrameSet(1))), baseline[1]));
}

TEST(MultiProcessFailover, SessionsCommandFindsStoredSessionThroughAnyServer) {
  const ValkeyProcess valkey;
  ReplicaProcess a({"--store", valkey.url()});
  const ReplicaProcess b({"--store", valkey.url()});
  const auto session = ValueOrThrow(client::Client({.addresses = {a.address()}, .failover = false})
                                        .Open(SyntheticStream().MakeOpenRequest()));
  const std::string id = session->info().session_id();
  ValueOrThrow(session->Track(SyntheticStream().MakeFrameSet(0)));
  EXPECT_EQ(a.Stop(SIGTERM), 0);

  EXPECT_THAT(RunEpipole({"sessions", "--server", b.address()}).out,
              testing::AllOf(HasSubstr(id), HasSubstr("ball1"), HasSubstr("\"detached\":true")));
  EXPECT_THAT(RunEpipole({"sessions", "show", id, "--server", b.address()}).out,
              HasSubstr("latest_result"));
  Process watcher({EPIPOLE_PROGRAM, "sessions", "watch", id, "--server", b.address()});
  EXPECT_TRUE(
      WaitUntil([&] { return !valkey.RunCommand({"PUBSUB", "CHANNELS"}).starts_with('\n'); }));
  EXPECT_EQ(RunEpipole({"sessions", "delete", id, "--server", b.address()}).status, 0);
  EXPECT_EQ(watcher.Wait(), 0);
  EXPECT_EQ(RunEpipole({"sessions", "--server", b.address()}).out, "");
}

}  // namespace
}  // namespace epipole
