// Clients that send too fast, read too slowly, or have skewed clocks.
#include <future>

#include "absl/time/clock.h"
#include "core/eval/sot_accumulator.h"
#include "server/conversion/parse.h"
#include "server/conversion/result.h"
#include "tests/support/expect.h"
#include "tests/support/process.h"
#include "tests/support/raw_stream.h"
#include "tests/support/test_server.h"

namespace epipole {
namespace {

// Lag is counted in frames and steps, so the test does not depend on machine speed.
TEST(Load, LiveSessionAtFiveTimesCapacityHasBoundedLagAndReportsSkips) {
  TestServer server({}, GetDefaultModel());
  const SyntheticStream source;
  const auto session =
      ValueOrThrow(server.client().Open(source.MakeOpenRequest(v1::DELIVERY_LIVE)));
  std::vector<v1::FrameSet> clip(150);
  for (int frame_number = 0; frame_number < std::ssize(clip); ++frame_number)
    clip[frame_number] = source.MakeFrameSet(frame_number / 5);
  int sent_count = 0;
  int response_count = 0;
  int result_count = 0;
  while (sent_count < std::ssize(clip)) {
    for (int i = 0; i < 5; ++i, ++sent_count) {
      clip[sent_count].set_number(sent_count);
      if (sent_count > 0) clip[sent_count].clear_add();
      ValueOrThrow(session->Send(clip[sent_count]));
    }
    for (bool tracked = false; !tracked; ++response_count) {
      const v1::TrackResponse response = *ValueOrThrow(session->Receive());
      tracked = response.has_result();
      ASSERT_EQ(tracked ? response.result().frame() : response.skipped().frame(), response_count);
    }
    ++result_count;
    ASSERT_LE(sent_count - response_count, 5 * 5)
        << "frames old, after " << result_count << " results";
  }
  EXPECT_EQ(response_count + CloseAndDrain(*session).size(), clip.size());
}

TEST(Load, SchedulesFairlyBesideFloodingAndStalledClients) {
  TestServer server({}, GetDefaultModel());
  const SyntheticStream source;
  RawStream flood(server.address()), stalled(server.address(), /*small_window=*/true);
  std::atomic<int> flood_response_count = 0;
  const v1::FrameSet first = source.MakeFrameSet(0), later = source.MakeFrameSet(1);
  const std::jthread flood_thread([&, set = later]() mutable {
    flood.Open(source.MakeOpenRequest());
    flood.Send(first);
    for (int frame_number = 1; frame_number < 100'000 && flood.Send(set);)
      set.set_number(++frame_number);
  });
  const std::jthread reader_thread([&] {
    while (flood.Read()) ++flood_response_count;
  });
  const std::jthread stalled_thread([&] {
    stalled.Open(source.MakeOpenRequest());
    stalled.Send(first);
    for (int i = 0; i < 2000 && stalled.RequestSnapshot();) ++i;
  });

  const auto normal_session = ValueOrThrow(server.client().Open(source.MakeOpenRequest()));
  EXPECT_TRUE(WaitUntil([&] { return flood_response_count > 5; }));
  const double steps_before = server.GetMetric("tracked_frames_total");
  constexpr int kFrames = 40;
  for (int frame_number = 0; frame_number < kFrames; ++frame_number) {
    ValueOrThrow(normal_session->Send(source.MakeFrameSet(frame_number)));
    if (frame_number >= 2) ValueOrThrow(normal_session->Receive());
  }
  CloseAndDrain(*normal_session);
  EXPECT_LT(server.GetMetric("tracked_frames_total") - steps_before, 4 * kFrames);
  EXPECT_LE(server.GetMetric("queue_depth"), 2 * 4);
  // The stalled client requested 200 MB, and is served only until the transport buffers are full.
  EXPECT_LT(server.GetMetric("snapshot_bytes_total"), 20e6);
  flood.Cancel();
  stalled.Cancel();
  EXPECT_TRUE(WaitUntil(
      [&] { return server.GetMetric("streams") + server.GetMetric("queue_depth") == 0; }));
}

TEST(Load, ExhaustedMemoryBudgetLimitsReadAheadAndCompletesAllRequests) {
  TestServer server({.frame_memory_mib = 1}, GetDefaultModel());
  const SyntheticStream source(2, 640, 360);
  server.SetModelBlocked(true);
  std::vector<std::unique_ptr<client::Session>> sessions;
  for (const auto quality : {std::optional<int>(), std::optional(90), std::optional(90)}) {
    sessions.push_back(ValueOrThrow(server.client().Open(source.MakeOpenRequest())));
    for (int frame_number = 0; frame_number < 4; ++frame_number)
      ValueOrThrow(sessions.back()->Send(source.MakeFrameSet(frame_number, quality)));
    EXPECT_TRUE(WaitUntil([&] { return server.GetMetric("queue_depth") >= sessions.size(); }));
  }
  EXPECT_TRUE(
      WaitUntil([&] { return server.GetMetric("stage_seconds_count{stage=\"decode\"}") == 2; }));
  EXPECT_EQ(server.GetMetric("queue_depth"), 3);
  server.SetModelBlocked(false);
  for (const auto& session : sessions)
    EXPECT_EQ(CloseAndDrain(*session).at(3).result().targets_size(), 1);
}

TEST(Load, OversizedMessageEndsStreamWithoutFailover) {
  const TestServer server({.max_message_mib = 1});
  const SyntheticStream large(1, 1280, 720);
  const auto session = ValueOrThrow(server.client().Open(large.MakeOpenRequest()));
  EXPECT_TRUE(absl::IsResourceExhausted(session->Track(large.MakeFrameSet(0)).status()));
  EXPECT_EQ(server.GetMetric("opened_sessions_total{from=\"snapshot\"}"), 0);
}

TEST(Load, RejectsTooManyFieldsBeforeParsing) {
  std::string bytes;
  for (int i = 0; i < 1 << 20; ++i) bytes.append("\x12\x00", 2);
  v1::FrameSet frames;
  EXPECT_TRUE(IsInvalidArgumentWith(conversion::Parse(bytes, frames), {"more than", "fields"}));
  EXPECT_EQ(frames.frames_size(), 0);
  ValueOrThrow(conversion::Parse(std::string_view(bytes).substr(0, 64), frames));
  EXPECT_EQ(frames.frames_size(), 32);
  EXPECT_TRUE(IsInvalidArgumentWith(
      conversion::Parse(std::string_view(bytes).substr(0, 63), frames), {"corrupt"}));
}

TEST(Load, LimitsAndExpiresUnopenedStreams) {
  TestServer server({.max_sessions = 1});
  std::deque<RawStream> unopened_streams;
  for (int i = 0; i < 64; ++i) unopened_streams.emplace_back(server.address());
  ASSERT_TRUE(WaitUntil([&] { return server.GetMetric("streams") == 64; }));
  EXPECT_TRUE(absl::IsResourceExhausted(RawStream(server.address()).Finish()));
  server.AdvanceClock(absl::Minutes(6));
  EXPECT_TRUE(absl::IsDeadlineExceeded(unopened_streams.front().Finish()));
  EXPECT_TRUE(WaitUntil([&] { return server.GetMetric("streams") == 0; }));
}

struct TimestampRun {
  SotAccumulator accuracy;
  v1::FrameResult last;
};

TimestampRun TrackWithEdit(const SyntheticStream& source,
                           const std::function<void(v1::FrameSet&)>& edit) {
  const TestServer server({}, GetDefaultModel());
  const auto session = ValueOrThrow(server.client().Open(source.MakeOpenRequest()));
  TimestampRun run;
  for (int frame_number = 0; frame_number < 30; ++frame_number) {
    v1::FrameSet frames = source.MakeFrameSet(frame_number);
    edit(frames);
    run.last = ValueOrThrow(session->Track(frames));
    TargetResult target = conversion::FromProto(run.last).targets.at(0);
    TargetLabel ground_truth = source.GetGroundTruth(frame_number);
    target.views.resize(2);  // The cameras that stay on time.
    ground_truth.views.resize(2);
    run.accuracy.Add(ground_truth, target);
  }
  return run;
}

TEST(Timestamps, AcceptsAnyClientClockOffset) {
  const SyntheticStream source;
  for (const absl::Duration age : {absl::Seconds(2), -absl::Hours(1), absl::Hours(24 * 365)}) {
    const int64_t start_us = absl::ToUnixMicros(absl::Now() - age);
    const TimestampRun run = TrackWithEdit(source, [&](v1::FrameSet& set) {
      for (v1::Frame& frame : *set.mutable_frames()) {
        frame.set_capture_time_us(start_us + frame.capture_time_us());
      }
    });
    EXPECT_GT(run.accuracy.ComputeAuc(), 0.75) << age;
    EXPECT_LT(run.accuracy.ComputeMedianGroundError(), 0.05) << age;
    EXPECT_NEAR(run.last.time_us() - start_us, 29e6 / 30, 2) << age;
  }
}

TEST(Timestamps, TracksWithRepeatedTimestamps) {
  const TimestampRun run = TrackWithEdit(SyntheticStream(), [](v1::FrameSet& set) {
    for (v1::Frame& frame : *set.mutable_frames()) frame.set_capture_time_us(set.number() / 10);
  });
  EXPECT_GT(run.accuracy.ComputeAuc(), 0.75);
}

TEST(Timestamps, ReportsLateDriftingOrMissingViewAndTracksWithOthers) {
  const SyntheticStream source(3);
  for (const int max_lag_frames : {3, 15}) {
    for (const bool drifts : {false, true}) {
      const TimestampRun run = TrackWithEdit(source, [&](v1::FrameSet& set) {
        const int frame_number = static_cast<int>(set.number());
        const int lag_frames =
            drifts ? frame_number * max_lag_frames / 29 : std::min(frame_number, max_lag_frames);
        *set.mutable_frames(2) = source.MakeFrameSet(frame_number - lag_frames).frames(2);
      });
      EXPECT_NEAR(run.last.cameras(2).skew_s(), -max_lag_frames / 30.0, 1e-3);
      EXPECT_GT(run.accuracy.ComputeAuc(), 0.75) << max_lag_frames << drifts;
      EXPECT_LT(run.accuracy.ComputeMedianGroundError(), 0.1) << max_lag_frames << drifts;
    }
  }
  const TimestampRun dead = TrackWithEdit(source, [](v1::FrameSet& set) {
    if (set.number() > 5) set.mutable_frames()->RemoveLast();
  });
  EXPECT_FALSE(dead.last.cameras(2).has_skew_s());
  EXPECT_EQ(dead.last.targets(0).views(2).visibility(), v1::VISIBILITY_NO_FRAME);
  EXPECT_GT(dead.accuracy.ComputeAuc(), 0.75);
}

}  // namespace
}  // namespace epipole
