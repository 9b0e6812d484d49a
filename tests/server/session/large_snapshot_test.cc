// Sessions whose snapshots exceed the message limit, and the chunks that carry them.
#include <grpcpp/server_builder.h>

#include <random>

#include "core/base/limits.h"
#include "epipole/v1/state.pb.h"
#include "proto/snapshot_chunks.h"
#include "server/conversion/parse.h"
#include "server/session/snapshot_upload.h"
#include "tests/support/cluster.h"
#include "tests/support/expect.h"
#include "tests/support/raw_stream.h"
#include "tests/support/test_server.h"

namespace epipole {
namespace {

using testing::HasSubstr;

// Frame 0 adds the first ball under kMaxTargets ids.
v1::FrameSet MakeMaxTargetsFrameSet(const SyntheticStream& source, int frame_number) {
  v1::FrameSet frames = source.MakeFrameSet(frame_number, /*jpeg_quality=*/90);
  while (frame_number == 0 && frames.add_size() < kMaxTargets) {
    v1::TargetBoxes target = frames.add(0);
    target.set_id(absl::StrCat("copy", frames.add_size()));
    *frames.add_add() = std::move(target);
  }
  return frames;
}

v1::TrackRequest MakeUploadRequest(uint64_t upload_bytes) {
  v1::TrackRequest request;
  request.mutable_resume()->mutable_snapshot();
  request.mutable_resume()->set_upload_bytes(upload_bytes);
  return request;
}

v1::TrackRequest MakeChunkRequest(std::string_view data) {
  v1::TrackRequest request;
  request.mutable_snapshot_chunk()->set_data(data);
  return request;
}

v1::TrackResponse ReadSkippingHeartbeats(RawStream& stream) {
  v1::TrackResponse response = stream.Read().value();
  while (response.has_heartbeat()) response = stream.Read().value();
  return response;
}

class LargeSnapshot : public testing::Test {
 protected:
  static constexpr int kFrameCount = 4;

  void SetUp() override {
    const TestServer server;
    const auto session = ValueOrThrow(server.client().Open(source_.MakeOpenRequest()));
    for (int number = 0; number < kFrameCount; ++number) {
      baseline_.push_back(ValueOrThrow(session->Track(MakeMaxTargetsFrameSet(source_, number))));
      if (number == 0) first_snapshot_ = ValueOrThrow(session->TakeSnapshot());
    }
    ASSERT_GT(first_snapshot_.state().size(), 1 << 20);
  }

  void ExpectBaselineResults(client::Session& session, int first, int end) {
    for (int number = first; number < end; ++number) {
      EXPECT_TRUE(AreResultsEqual(
          ValueOrThrow(session.Track(MakeMaxTargetsFrameSet(source_, number))), baseline_[number]))
          << number;
    }
  }

  const SyntheticStream source_{4};
  std::vector<v1::FrameResult> baseline_;
  v1::Snapshot first_snapshot_;
};

TEST_F(LargeSnapshot, SurvivesDrainWithAndWithoutStore) {
  const ValkeyProcess valkey;
  for (const std::string& store : {std::string(), valkey.url()}) {
    const server::Options options{.max_message_mib = 1, .frame_memory_mib = 1, .store = store};
    TestServer first(options), second(options);
    const auto session =
        ValueOrThrow(MakeClient({&first, &second}).Open(source_.MakeOpenRequest()));
    ExpectBaselineResults(*session, 0, 2);
    first.server().Stop(absl::Minutes(1));
    ExpectBaselineResults(*session, 2, kFrameCount);
    EXPECT_EQ(second.GetMetric("tracked_frames_total"), 2);
  }
}

TEST_F(LargeSnapshot, SurvivesOverloadHandoff) {
  TestServer overloaded({.max_message_mib = 1, .overload_latency = absl::Microseconds(1)});
  const TestServer idle({.max_message_mib = 1});
  const client::Client client = MakeClient({&overloaded, &idle});
  const auto a = ValueOrThrow(client.Open(source_.MakeOpenRequest()));
  const auto b = ValueOrThrow(client.Open(source_.MakeOpenRequest()));
  for (int number = 0; number < kFrameCount; ++number) {
    for (client::Session* session : {a.get(), b.get()}) {
      ExpectBaselineResults(*session, number, number + 1);
    }
    overloaded.AdvanceClock(absl::Seconds(5));
  }
  EXPECT_EQ(idle.GetMetric("opened_sessions_total{from=\"snapshot\"}"), 1);
}

TEST_F(LargeSnapshot, ResumesFromExplicitSnapshotCheckpointAndStore) {
  const ValkeyProcess valkey;
  const server::Options options{.max_message_mib = 1, .store = valkey.url()};
  TestServer first(options), second(options);
  v1::ResumeSession resume;
  *resume.mutable_snapshot() = first_snapshot_;
  const auto from_snapshot = ValueOrThrow(first.client({.failover = false}).Resume(resume));
  EXPECT_TRUE(ValueOrThrow(from_snapshot->TakeSnapshot()).state() == first_snapshot_.state());
  ExpectBaselineResults(*from_snapshot, 1, 2);
  first.server().Stop(absl::Minutes(1));

  v1::ResumeSession by_id;
  by_id.set_session_id(from_snapshot->info().session_id());
  const auto from_store = ValueOrThrow(second.client().Resume(by_id));
  const auto from_checkpoint = ValueOrThrow(second.client().Resume(from_store->checkpoint()));
  ExpectBaselineResults(*from_checkpoint, 2, kFrameCount);
}

TEST_F(LargeSnapshot, ClientWithoutChunksGetsWholeSnapshotsAndOneWarning) {
  TestServer server({.max_message_mib = 1});
  RawStream stream(server.address());
  v1::TrackRequest first;
  *first.mutable_open() = source_.MakeOpenRequest();
  first.mutable_failover();
  stream.Write(first);
  ASSERT_TRUE(ReadSkippingHeartbeats(stream).has_opened());
  int warning_count = 0;
  for (int number = 0; number < 3; ++number) {
    server.AdvanceClock(absl::Seconds(1));
    stream.Send(MakeMaxTargetsFrameSet(source_, number));
    const v1::TrackResponse response = ReadSkippingHeartbeats(stream);
    ASSERT_TRUE(response.has_result());
    EXPECT_TRUE(number > 0 || response.checkpoint().state() == first_snapshot_.state());
    for (const std::string& warning : response.result().warnings()) {
      warning_count += warning.contains("--max-message-mib") ? 1 : 0;
    }
  }
  EXPECT_EQ(warning_count, 1);
}

TEST_F(LargeSnapshot, UploadAcceptsChunksOfAnySize) {
  const TestServer server({.max_message_mib = 1});
  RawStream stream(server.address());
  stream.Write(MakeUploadRequest(first_snapshot_.state().size()));
  ASSERT_TRUE(stream.Read()->has_upload_accepted());
  std::mt19937 random(1);
  for (std::string_view remaining = first_snapshot_.state(); !remaining.empty();) {
    const std::string_view data = remaining.substr(0, kSnapshotChunkBytes >> (random() % 20));
    stream.Write(MakeChunkRequest(data));
    remaining.remove_prefix(data.size());
  }
  ASSERT_TRUE(stream.Read()->has_opened());
  stream.RequestSnapshot();
  EXPECT_TRUE(stream.Read()->snapshot().state() == first_snapshot_.state());
}

TEST_F(LargeSnapshot, ParsesInSlicesAsInOneMessage) {
  const std::string& bytes = first_snapshot_.state();
  v1::SessionState state;
  for (const size_t max_slice_bytes : {size_t{20000}, size_t{333333}, bytes.size() - 1}) {
    ValueOrThrow(conversion::Parse(bytes, state, max_slice_bytes));
    EXPECT_TRUE(state.SerializeAsString() == bytes) << max_slice_bytes;
  }
  EXPECT_TRUE(IsInvalidArgumentWith(conversion::Parse(bytes, state, 100), {"corrupt"}));
  std::string empty_targets;
  for (int i = 0; i <= kMaxMessageFields; ++i) empty_targets.append("\x2a\x00", 2);
  EXPECT_TRUE(IsInvalidArgumentWith(conversion::Parse(empty_targets, state, 1000), {"more than"}));
}

TEST(LargestSession, SurvivesDrain) {
  const SyntheticStream source(kMaxCameras, 160, 90);
  TestServer first({.max_message_mib = 1}), second({.max_message_mib = 1});
  const auto session = ValueOrThrow(MakeClient({&first, &second}).Open(source.MakeOpenRequest()));
  ValueOrThrow(session->Track(MakeMaxTargetsFrameSet(source, 0)));
  const v1::Snapshot before = ValueOrThrow(session->TakeSnapshot());
  first.server().Stop(absl::Minutes(1));
  EXPECT_GT(before.state().size(), 8 << 20);
  EXPECT_TRUE(ValueOrThrow(session->TakeSnapshot()).state() == before.state());
  EXPECT_EQ(second.GetMetric("sessions"), 1);
}

TEST(SnapshotUpload, RejectsSizeAboveLimitBeforeAnyChunk) {
  const TestServer server({.max_snapshot_bytes = 1000});
  for (const uint64_t upload_bytes : {uint64_t{1001}, UINT64_MAX}) {
    RawStream stream(server.address());
    stream.Write(MakeUploadRequest(upload_bytes));
    EXPECT_FALSE(stream.Read().has_value());
    const absl::Status status = stream.Finish();
    EXPECT_TRUE(absl::IsResourceExhausted(status));
    EXPECT_THAT(status.message(), HasSubstr("accepts 1000"));
  }
}

TEST(SnapshotUpload, RejectsRequestsThatAreNotTheNextChunk) {
  const TestServer server;
  for (const v1::TrackRequest& request :
       {MakeChunkRequest(""), MakeChunkRequest("12345"), MakeUploadRequest(4)}) {
    RawStream stream(server.address());
    stream.Write(MakeUploadRequest(4));
    stream.Write(request);
    EXPECT_TRUE(IsInvalidArgumentWith(stream.Finish(), {"snapshot_chunk of 1 to 4 bytes"}));
  }
  RawStream unannounced(server.address());
  unannounced.Write(MakeChunkRequest("1"));
  EXPECT_TRUE(IsInvalidArgumentWith(unannounced.Finish(), {"first request"}));

  v1::ResumeSession corrupt;
  corrupt.mutable_snapshot()->set_state(std::string(2 * kSnapshotChunkBytes, '\xff'));
  EXPECT_TRUE(IsInvalidArgumentWith(server.client().Resume(corrupt).status(), {"corrupt"}));
}

TEST(SnapshotUpload, ClientSendsOneMessageToServerWithoutChunkSupport) {
  // Reports the size of the snapshot as `last_frame`.
  struct UnchunkedService final : v1::TrackerService::Service {
    grpc::Status Track(
        grpc::ServerContext* /*context*/,
        grpc::ServerReaderWriter<v1::TrackResponse, v1::TrackRequest>* stream) override {
      v1::TrackRequest request;
      if (!stream->Read(&request) || request.resume().snapshot().state().empty()) {
        return {grpc::StatusCode::INVALID_ARGUMENT, "snapshot: it is corrupt"};
      }
      v1::TrackResponse response;
      response.mutable_opened()->set_last_frame(std::ssize(request.resume().snapshot().state()));
      stream->Write(response);
      stream->Read(&request);
      return grpc::Status::OK;
    }
  } service;
  const auto server = grpc::ServerBuilder().RegisterService(&service).BuildAndStart();
  const client::Client client(server->InProcessChannel(client::ChannelArguments()),
                              {.failover = false});
  v1::ResumeSession resume;
  resume.mutable_snapshot()->set_state(std::string(2 << 20, 'x'));
  EXPECT_EQ(ValueOrThrow(client.Resume(resume))->info().last_frame(), 2 << 20);
}

TEST(SnapshotUpload, WaitsForMemoryUntilStalledUploadExpires) {
  TestServer server({.frame_memory_mib = 1});
  RawStream stalled(server.address()), waiting(server.address());
  v1::TrackRequest request = MakeUploadRequest(1 << 20);
  stalled.Write(request);
  ASSERT_TRUE(stalled.Read()->has_upload_accepted());
  request.mutable_failover();
  waiting.Write(request);
  EXPECT_TRUE(waiting.Read()->has_heartbeat());
  server.AdvanceClock(absl::Seconds(31));
  EXPECT_TRUE(absl::IsDeadlineExceeded(stalled.Finish()));
  EXPECT_TRUE(ReadSkippingHeartbeats(waiting).has_upload_accepted());
}

TEST(SnapshotUpload, AdmissionTimesOutIfClientHasOtherServers) {
  TestServer server({.frame_memory_mib = 1});
  RawStream stalled(server.address()), waiting(server.address());
  v1::TrackRequest request = MakeUploadRequest(1 << 20);
  stalled.Write(request);
  ASSERT_TRUE(stalled.Read()->has_upload_accepted());
  request.mutable_failover()->set_has_other_servers(true);
  waiting.Write(request);
  EXPECT_TRUE(waiting.Read()->has_heartbeat());
  server.AdvanceClock(absl::Seconds(6));
  const absl::Status status = waiting.Finish();
  EXPECT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_THAT(status.message(), HasSubstr("not admitted"));
}

TEST(SnapshotUpload, ReservesMemoryInOrderAndReleasesIt) {
  constexpr size_t kLimitBytes = 100;
  server::MemoryBudget budget(kLimitBytes);
  const auto queue = std::make_shared<server::UploadQueue>();
  std::deque<server::SnapshotUpload> uploads;
  for (const int bytes : {20, 20, 60, 1}) {
    uploads.emplace_back(MakeUploadRequest(bytes), queue, absl::UnixEpoch());
  }
  const auto try_accept = [&](int index) {
    return uploads[index].TryAccept(budget, kLimitBytes, absl::UnixEpoch());
  };
  EXPECT_TRUE(try_accept(1) && try_accept(0));
  EXPECT_FALSE(try_accept(2) || try_accept(3) || budget.IsExhausted());
  for (int i = 0; i < 2; ++i) uploads.pop_front();
  // The oldest upload exceeds the limit, but reserves only what it has received.
  ASSERT_TRUE(try_accept(0));
  EXPECT_FALSE(budget.IsExhausted());
  ValueOrThrow(uploads[0].AddChunk(MakeChunkRequest(std::string(50, 'x')), absl::UnixEpoch()));
  EXPECT_TRUE(budget.IsExhausted());
  EXPECT_TRUE(try_accept(1));
  uploads.pop_front();
  EXPECT_FALSE(budget.IsExhausted());
}

}  // namespace
}  // namespace epipole
