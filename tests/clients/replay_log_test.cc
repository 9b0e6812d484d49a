#include "clients/cpp/replay_log.h"

#include <random>

#include "tests/support/expect.h"

namespace epipole::client {
namespace {

v1::TrackRequest MakeFrameRequest(int64_t number, bool changes = false, size_t bytes = 0) {
  v1::TrackRequest request;
  request.mutable_frames()->set_number(number);
  request.mutable_frames()->add_frames()->mutable_jpeg()->resize(bytes);
  if (changes) request.mutable_frames()->add_remove("target");
  return request;
}

v1::TrackResponse MakeResultResponse(int64_t frame, int64_t state = 0) {
  v1::TrackResponse response;
  response.mutable_result()->set_frame(frame);
  response.mutable_result()->set_time_us(state);
  return response;
}

int64_t HashState(int64_t state, int64_t frame) { return (state * 31 + frame + 1) % 1'000'003; }

// Its state is a hash of the tracked frame numbers, which each result reports in `time_us`.
struct FakeServer {
  bool live;
  int64_t state = 0;
  std::deque<v1::FrameSet> queue;

  v1::TrackResponse Respond() {
    const v1::FrameSet frames = queue.front();
    queue.pop_front();
    v1::TrackResponse response;
    if (live && !queue.empty() && frames.remove().empty()) {
      response.mutable_skipped()->set_frame(frames.number());
    } else if (frames.number() % 11 == 3) {
      response.mutable_rejected()->set_frame(frames.number());
    } else {
      response = MakeResultResponse(frames.number(), state = HashState(state, frames.number()));
    }
    return response;
  }
};

TEST(ReplayLog, RandomDisconnectsLoseAndRepeatNothing) {
  constexpr size_t kWindow = 4;
  constexpr int kFrames = 200;
  for (int seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    FakeServer server{.live = seed % 2 == 1};
    ReplayLog log({.live = server.live});
    int64_t checkpoint = 0;
    int added = 0;
    while (log.responses().size() < kFrames) {
      const auto event = random() % 40;
      if (event == 0) {
        server = {server.live, checkpoint};
        log.Rewind();
      } else if (event < 8 && added < kFrames && log.HasCapacity(kWindow)) {
        log.AddRequest(MakeFrameRequest(added, added % 7 == 0));
        ++added;
      } else if (event < 24 && log.HasNext(kWindow)) {
        server.queue.push_back(log.TakeNextRequest()->frames());
        ASSERT_LE(server.queue.size(), kWindow);
      } else if (!server.queue.empty()) {
        ValueOrThrow(log.RecordResponse(server.Respond()));
        if (random() % 5 != 0) continue;
        checkpoint = server.state;
        log.Checkpoint();
      }
    }

    int64_t state = 0;
    for (int number = 0; number < kFrames; ++number) {
      const v1::TrackResponse& response = log.responses()[number];
      ASSERT_EQ(
          response.result().frame() + response.skipped().frame() + response.rejected().frame(),
          number);
      ASSERT_TRUE(!response.has_skipped() || (server.live && number % 7 != 0));
      if (!response.has_result()) continue;
      ASSERT_EQ(response.result().time_us(), state = HashState(state, number))
          << seed << " " << number;
    }
  }
}

TEST(ReplayLog, LiveLogIsBoundedAndKeepsChangesWithoutResponses) {
  ReplayLog log({.live = true, .max_live_bytes = 10'000});
  for (int number = 0; number < 500; ++number) {
    log.AddRequest(MakeFrameRequest(number, number == 40, 1000));
    if (number < 100) log.TakeNextRequest();
    ASSERT_LT(log.CountBytes(), 12'000);
  }
  log.Rewind();
  EXPECT_EQ(log.responses().size(), 40);
  EXPECT_EQ(log.TakeNextRequest()->frames().number(), 40);
  EXPECT_EQ(log.TakeNextRequest()->frames().number(), 499);
  EXPECT_TRUE(log.AllSent());
}

TEST(ReplayLog, DeliversWarningOfReplayedResult) {
  ReplayLog log({});
  for (const int number : {0, 1, 2}) log.AddRequest(MakeFrameRequest(number));
  log.TakeNextRequest();
  ValueOrThrow(log.RecordResponse(MakeResultResponse(0)));
  log.Rewind();
  log.SetWarning("rebuilt");
  for (const int number : {0, 1, 2})
    ValueOrThrow(
        log.RecordResponse(MakeResultResponse(log.TakeNextRequest()->frames().number(), number)));
  EXPECT_THAT(log.responses()[1].result().warnings(), testing::ElementsAre("rebuilt"));
  EXPECT_THAT(log.responses()[2].result().warnings(), testing::IsEmpty());
}

TEST(ReplayLog, RejectsMismatchedResponses) {
  ReplayLog log({});
  log.AddRequest(MakeFrameRequest(5));
  EXPECT_FALSE(log.RecordResponse(MakeResultResponse(5)).ok());
  log.TakeNextRequest();
  EXPECT_FALSE(log.RecordResponse(MakeResultResponse(6)).ok());
  ValueOrThrow(log.RecordResponse(MakeResultResponse(5)));
  log.Rewind();
  log.TakeNextRequest();
  v1::TrackResponse rejection;
  rejection.mutable_rejected()->set_frame(5);
  EXPECT_THAT(log.RecordResponse(rejection).message(), testing::HasSubstr("rejected frame 5"));
}

}  // namespace
}  // namespace epipole::client
