// Concurrent streams, timeouts and cancellation.
#include <future>
#include <random>

#include "tests/support/expect.h"
#include "tests/support/process.h"
#include "tests/support/raw_stream.h"
#include "tests/support/test_server.h"

namespace epipole {
namespace {

TEST(Streams, ResultsAreIndependentOfConcurrentSessions) {
  TestServer server({}, GetDefaultModel());
  const SyntheticStream source;
  const auto run = [&](int stride, bool corrupt) {
    const auto session = ValueOrThrow(server.client().Open(source.MakeOpenRequest()));
    for (int step = 0; step < 6; ++step) {
      v1::FrameSet frames = source.MakeFrameSet(step * stride, 90);
      if (corrupt && step > 0) frames.mutable_frames(0)->mutable_jpeg()->resize(700);
      ValueOrThrow(session->Send(frames));
    }
    std::string bytes;
    for (const auto& response : CloseAndDrain(*session)) {
      EXPECT_TRUE(response.has_result() || corrupt);
      bytes += response.SerializeAsString();
    }
    return bytes;
  };
  const std::string single_result = run(1, false);
  std::vector<std::future<std::string>> concurrent_results(16);
  server.SetModelBlocked(true);  // So that sessions queue up and share batches.
  for (int i = 0; i < 16; ++i)
    concurrent_results[i] = std::async(std::launch::async, run, 1 + i % 4, i == 5);
  EXPECT_TRUE(WaitUntil([&] { return server.GetMetric("queue_depth") >= 16 * 4; }));
  server.SetModelBlocked(false);
  for (int i = 0; i < 16; ++i)
    EXPECT_EQ(concurrent_results[i].get() == single_result, i % 4 == 0) << i;
  EXPECT_EQ(server.GetMetric("rejected_frames_total{reason=\"bad_image\"}"), 5);
  EXPECT_GT(server.GetMetric("batch_sessions_sum"), server.GetMetric("batch_sessions_count"));
}

TEST(Streams, CompletesQueuedFramesAfterIdleTimeoutAndHalfClose) {
  TestServer server({.max_in_flight = 5, .hang_timeout = absl::Hours(2)});
  const SyntheticStream source;
  const auto session = ValueOrThrow(server.client().Open(source.MakeOpenRequest()));
  server.SetModelBlocked(true);
  for (int frame_number = 0; frame_number < 5; ++frame_number)
    ValueOrThrow(session->Send(source.MakeFrameSet(frame_number)));
  session->Close();
  ASSERT_TRUE(WaitUntil([&] { return server.GetMetric("queue_depth") == 5; }));
  server.AdvanceClock(absl::Hours(1));
  server.SetModelBlocked(false);
  const auto responses = CloseAndDrain(*session);
  ASSERT_EQ(responses.size(), 5);
  EXPECT_EQ(responses[4].result().frame(), 4);
}

TEST(Streams, IdleSessionExpiresAndReleasesSlot) {
  TestServer server({.max_sessions = 1, .idle_timeout = absl::Seconds(60)});
  const SyntheticStream source;
  const auto session = ValueOrThrow(server.client().Open(source.MakeOpenRequest()));
  EXPECT_TRUE(absl::IsResourceExhausted(server.client().Open(source.MakeOpenRequest()).status()));
  server.AdvanceClock(absl::Seconds(59));
  ValueOrThrow(session->Track(source.MakeFrameSet(0)));
  server.AdvanceClock(absl::Seconds(61));
  EXPECT_TRUE(absl::IsDeadlineExceeded(session->Receive().status()));
  EXPECT_TRUE(WaitUntil([&] { return server.client().Open(source.MakeOpenRequest()).ok(); }));
}

TEST(Streams, LiveSessionSkipsOldFramesButNotTargetUpdates) {
  TestServer server;
  const SyntheticStream source;
  RawStream stream(server.address());  // The client library would skip frames itself.
  stream.Open(source.MakeOpenRequest(v1::DELIVERY_LIVE));
  stream.Read();
  server.SetModelBlocked(true);
  for (int frame_number = 0; frame_number < 30; ++frame_number) {
    v1::FrameSet frames = source.MakeFrameSet(frame_number);
    if (frame_number == 15) frames.add_remove("ball1");
    stream.Send(frames);
    if (frame_number == 0) server.WaitUntilModelIsCalled();
  }
  ASSERT_TRUE(WaitUntil([&] { return server.GetMetric("queue_depth") == 30; }));
  server.SetModelBlocked(false);
  std::vector<int> tracked;
  for (int i = 0; i < 30; ++i) {
    const v1::TrackResponse response = stream.Read().value();
    EXPECT_EQ(response.has_result() ? response.result().frame() : response.skipped().frame(), i);
    if (response.has_result()) tracked.push_back(i);
  }
  EXPECT_THAT(tracked, testing::IsSupersetOf({0, 15, 29}));
  EXPECT_LE(tracked.size(), 4);
  EXPECT_EQ(server.GetMetric("skipped_frames_total{reason=\"superseded\"}"), 30 - tracked.size());
}

TEST(Streams, RandomCancellationLeaksNoResources) {
  TestServer server;
  const SyntheticStream source;
  const client::Client client = server.client();
  const std::array frames = {source.MakeFrameSet(0), source.MakeFrameSet(1),
                             source.MakeFrameSet(2)};
  std::mt19937 random(9);
  for (int trial = 0; trial < 2000; ++trial) {
    const auto session = ValueOrThrow(client.Open(
        source.MakeOpenRequest(trial % 2 == 0 ? v1::DELIVERY_LIVE : v1::DELIVERY_LOSSLESS)));
    const size_t count = random() % 4;
    for (size_t i = 0; i < count; ++i) ValueOrThrow(session->Send(frames[i]));
    if (random() % 4 == 0) session->Close();
    if (random() % 20 == 0 && count > 0) ValueOrThrow(session->Receive());
    absl::SleepFor(absl::Microseconds(random() % 1000));
  }
  EXPECT_TRUE(
      WaitUntil([&] { return server.GetMetric("streams") + server.GetMetric("sessions") == 0; }));
  EXPECT_EQ(server.GetMetric("queue_depth"), 0);
  EXPECT_EQ(ValueOrThrow(ValueOrThrow(client.Open(source.MakeOpenRequest()))->Track(frames[0]))
                .targets_size(),
            1);
}

}  // namespace
}  // namespace epipole
