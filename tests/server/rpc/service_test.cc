// The response of each RPC.
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <future>

#include "core/eval/sot_accumulator.h"
#include "server/conversion/result.h"
#include "server/conversion/snapshot.h"
#include "tests/support/expect.h"
#include "tests/support/process.h"
#include "tests/support/test_server.h"

namespace epipole {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Service : public testing::Test {
 protected:
  TestServer server_{{}, GetDefaultModel()};
  client::Client client_ = server_.client();
  SyntheticStream source_;
};

TEST_F(Service, TracksRawAndJpegFrames) {
  const auto session = ValueOrThrow(client_.Open(source_.MakeOpenRequest()));
  SotAccumulator accuracy;
  for (int frame_number = 0; frame_number < 12; ++frame_number) {
    const auto quality = frame_number % 2 == 0 ? std::optional(90) : std::nullopt;
    const auto result = conversion::FromProto(
        ValueOrThrow(session->Track(source_.MakeFrameSet(frame_number, quality))));
    accuracy.Add(source_.GetGroundTruth(frame_number), result.targets.at(0));
  }
  EXPECT_GT(accuracy.ComputeAuc(), 0.75);
  EXPECT_LT(accuracy.ComputeMedianGroundError(), 0.05);
  EXPECT_EQ(server_.GetMetric("tracked_frames_total"), 12);
  EXPECT_EQ(server_.GetMetric("stage_seconds_count{stage=\"model\"}"), 12);
}

TEST_F(Service, AcceptsFourRaw1080pViews) {
  const SyntheticStream large(4, 1920, 1080);
  const auto result = ValueOrThrow(
      ValueOrThrow(client_.Open(large.MakeOpenRequest()))->Track(large.MakeFrameSet(0)));
  EXPECT_NEAR(result.targets(0).world().ground().x(), large.GetGroundTruth(0).position.x(), 0.05);
}

TEST_F(Service, RejectionLeavesStateUnchanged) {
  const auto session = ValueOrThrow(client_.Open(source_.MakeOpenRequest()));
  ValueOrThrow(session->Track(source_.MakeFrameSet(0)));
  const auto get_state = [&] {
    return ValueOrThrow(conversion::ParseSnapshot(ValueOrThrow(session->TakeSnapshot()).state()))
        .state;
  };
  const SessionState before = get_state();

  v1::FrameSet truncated = source_.MakeFrameSet(1, 90);
  truncated.mutable_frames(1)->mutable_jpeg()->resize(900);
  EXPECT_TRUE(IsInvalidArgumentWith(session->Track(truncated), {"cam2", "JPEG"}));
  truncated.mutable_frames(1)->mutable_jpeg()->append("\xFF\xD9");
  EXPECT_TRUE(IsInvalidArgumentWith(session->Track(truncated), {"cam2", "JPEG"}));
  v1::FrameSet short_raw = source_.MakeFrameSet(1);
  short_raw.mutable_frames(0)->mutable_raw()->mutable_data()->pop_back();
  EXPECT_TRUE(IsInvalidArgumentWith(session->Track(short_raw), {"cam1", "bytes"}));
  v1::FrameSet resized = SyntheticStream(2, 160, 90).MakeFrameSet(1);
  resized.add_remove("ball1");
  EXPECT_TRUE(IsInvalidArgumentWith(session->Track(resized), {"160x90", "320x180"}));

  EXPECT_TRUE(get_state() == before);
  EXPECT_EQ(ValueOrThrow(session->Track(source_.MakeFrameSet(1))).targets(0).status(),
            v1::TRACK_STATUS_TRACKED);
  EXPECT_EQ(server_.GetMetric("rejected_frames_total{reason=\"bad_image\"}"), 3);
  EXPECT_EQ(server_.GetMetric("rejected_frames_total{reason=\"bad_request\"}"), 1);
}

TEST_F(Service, RejectsInvalidOpenAndResumeRequests) {
  v1::OpenSession open = source_.MakeOpenRequest();
  open.set_model("../weights");
  EXPECT_TRUE(IsInvalidArgumentWith(client_.Open(open), {"no model '../weights'", "sam2"}));
  EXPECT_TRUE(IsInvalidArgumentWith(client_.Open({}), {"0 cameras"}));
  EXPECT_TRUE(IsInvalidArgumentWith(client_.Resume({}), {"snapshot"}));
  v1::ResumeSession by_id;
  by_id.set_session_id("index");
  EXPECT_TRUE(IsInvalidArgumentWith(client_.Resume(by_id), {"session_id", "hexadecimal"}));
  by_id.set_session_id(std::string(32, 'a'));
  EXPECT_THAT(client_.Resume(by_id).status().message(), HasSubstr("no --store"));
}

TEST_F(Service, SnapshotResumesOnOtherServerWithSameResults) {
  const auto baseline = ValueOrThrow(client_.Open(source_.MakeOpenRequest()));
  for (int frame_number = 0; frame_number < 4; ++frame_number)
    ValueOrThrow(baseline->Track(source_.MakeFrameSet(frame_number)));
  v1::ResumeSession resume;
  *resume.mutable_snapshot() = ValueOrThrow(baseline->TakeSnapshot());
  const TestServer other({}, GetDefaultModel());
  const auto resumed = ValueOrThrow(other.client().Resume(resume));
  for (int frame_number = 4; frame_number < 8; ++frame_number) {
    EXPECT_EQ(
        ValueOrThrow(resumed->Track(source_.MakeFrameSet(frame_number))).SerializeAsString(),
        ValueOrThrow(baseline->Track(source_.MakeFrameSet(frame_number))).SerializeAsString());
  }
}

TEST_F(Service, ListsInspectsAndDeletesSessions) {
  const auto session = ValueOrThrow(client_.Open(source_.MakeOpenRequest()));
  const std::string id = session->info().session_id();
  ValueOrThrow(session->Track(source_.MakeFrameSet(0)));
  EXPECT_EQ(ValueOrThrow(client_.ListModels()).models(0).name(), session->info().model());
  const auto listed = ValueOrThrow(client_.ListSessions());
  ASSERT_EQ(listed.sessions_size(), 1);
  EXPECT_THAT(listed.sessions(0).targets(), ElementsAre("ball1"));
  EXPECT_EQ(ValueOrThrow(client_.GetSession(id)).latest_result().targets_size(), 1);

  ValueOrThrow(client_.DeleteSession(id));
  EXPECT_TRUE(absl::IsAborted(session->Receive().status()));
  EXPECT_TRUE(absl::IsNotFound(client_.GetSession(id).status()));
}

TEST_F(Service, WatcherReceivesResultsUntilSessionEnds) {
  const auto session = ValueOrThrow(client_.Open(source_.MakeOpenRequest()));
  std::vector<int64_t> frame_numbers;
  auto watch_status = std::async(std::launch::async, [&] {
    return client_.Watch(session->info().session_id(), [&](const v1::WatchResponse& response) {
      frame_numbers.push_back(response.result().frame());
      return true;
    });
  });
  EXPECT_TRUE(WaitUntil([&] { return server_.GetMetric("watchers") == 1; }));
  for (int frame_number = 0; frame_number < 3; ++frame_number)
    ValueOrThrow(session->Track(source_.MakeFrameSet(frame_number)));
  session->Close();
  ValueOrThrow(watch_status.get());
  EXPECT_THAT(frame_numbers, ElementsAre(0, 1, 2));
}

// Calls a method that has no stub here, with the bytes of one request.
std::string CallByName(const std::string& address, const std::string& method,
                       const std::string& request) {
  grpc::GenericStub stub(grpc::CreateChannel(address, grpc::InsecureChannelCredentials()));
  grpc::ClientContext context;
  const grpc::Slice bytes(request);
  const grpc::ByteBuffer in(&bytes, 1);
  grpc::ByteBuffer out;
  std::promise<grpc::Status> done;
  stub.UnaryCall(&context, method, {}, &in, &out,
                 [&](const grpc::Status& status) { done.set_value(status); });
  ValueOrThrow(client::ToStatus(done.get_future().get()));
  grpc::Slice response;
  ValueOrThrow(client::ToStatus(out.DumpToSingleSlice(&response)));
  return {response.begin(), response.end()};
}

TEST_F(Service, ServesHealthChecksAndReflection) {
  const std::string& address = server_.server().address();
  const std::string serving = "\x08\x01";
  const std::string list_services = "\x3a\x01*";
  EXPECT_EQ(CallByName(address, "/grpc.health.v1.Health/Check", ""), serving);
  EXPECT_EQ(CallByName(address, "/grpc.health.v1.Health/Check", "\x0a\x08liveness"), serving);
  EXPECT_THAT(CallByName(address, "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
                         list_services),
              HasSubstr("epipole.v1.TrackerService"));
}

}  // namespace
}  // namespace epipole
