#include <grpcpp/grpcpp.h>

#include <atomic>
#include <thread>

#include "absl/strings/str_replace.h"
#include "clients/cpp/client.h"
#include "tests/support/cluster.h"
#include "tests/support/expect.h"
#include "tests/support/program.h"

namespace epipole {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

// Passes Track streams on to a real server, and counts the bytes of their requests.
class TrackRelay final : public v1::TrackerService::Service {
 public:
  explicit TrackRelay(const std::string& target)
      : stub_(v1::TrackerService::NewStub(grpc::CreateCustomChannel(
            target, grpc::InsecureChannelCredentials(), MakeChannelArguments()))),
        server_(grpc::ServerBuilder()
                    .AddListeningPort(address_, grpc::InsecureServerCredentials())
                    .RegisterService(this)
                    .BuildAndStart()) {}

  const std::string& address() const { return address_; }
  size_t byte_count() const { return byte_count_; }
  // Makes the server act as one that predates `Frame.video`.
  void DiscardVideo() { discards_video_ = true; }

  grpc::Status Track(
      grpc::ServerContext* /*context*/,
      grpc::ServerReaderWriter<v1::TrackResponse, v1::TrackRequest>* client) override {
    grpc::ClientContext context;
    const auto server = stub_->Track(&context);
    std::thread writer([&] {
      for (v1::TrackRequest request; client->Read(&request); server->Write(request)) {
        byte_count_ += request.ByteSizeLong();
        if (!discards_video_ || !request.has_frames()) continue;
        for (v1::Frame& frame : *request.mutable_frames()->mutable_frames()) frame.clear_video();
      }
      server->WritesDone();
    });
    for (v1::TrackResponse response; server->Read(&response);) client->Write(response);
    writer.join();
    return server->Finish();
  }

 private:
  static grpc::ChannelArguments MakeChannelArguments() {
    grpc::ChannelArguments arguments = client::ChannelArguments();
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    return arguments;
  }

  const std::string address_ = AllocateLoopbackAddress();
  std::atomic<size_t> byte_count_ = 0;
  std::atomic<bool> discards_video_ = false;
  std::unique_ptr<v1::TrackerService::Stub> stub_;
  std::unique_ptr<grpc::Server> server_;
};

class VideoPackets : public testing::Test {
 protected:
  static constexpr int kFrameCount = 12;

  VideoPackets() { WriteScene(scene_, kFrameCount); }

  // Replaces a camera's images with a video. Returns its size in bytes.
  size_t EncodeCamera(const std::string& camera, const std::string& extension,
                      const std::string& options) const {
    const std::string file = scene_ / (camera + extension);
    Process ffmpeg({"bash", "-c",
                    absl::StrCat("ffmpeg -nostdin -v error -framerate 30 -i ", scene_ / camera,
                                 "/%d.jpg -pix_fmt yuv420p -g 5 ", options, " ", file)});
    if (ffmpeg.Wait() != 0) throw std::runtime_error(ffmpeg.err());
    std::filesystem::remove_all(scene_ / camera);
    return std::filesystem::file_size(file);
  }

  ProcessResult RunTrack(std::vector<std::string> arguments) const {
    arguments.insert(arguments.begin(),
                     {"track", scene_.path(), "--model", "sam2", "--output", "-"});
    return RunEpipole(arguments);
  }

  TempDirectory scene_;
  ReplicaProcess server_;
  TrackRelay relay_{server_.address()};
};

TEST_F(VideoPackets, RemoteRunEqualsLocalRunAndSendsLittleMoreThanTheFiles) {
  const size_t file_bytes = EncodeCamera("cam1", ".mp4", "-c:v libx264 -bf 2 -b_strategy 0") +
                            EncodeCamera("cam2", ".hevc", "-c:v libx265 -crf 20");
  const ProcessResult remote = RunTrack({"--server", relay_.address()});
  ASSERT_EQ(remote.status, 0) << remote.err;
  EXPECT_THAT(remote.err, Not(HasSubstr("warning")));
  EXPECT_THAT(remote.out, testing::ContainsRegex("\n11,ball,cam2,([0-9.]+,){4}1,"));
  EXPECT_GT(relay_.byte_count(), 0.9 * file_bytes);
  EXPECT_LE(relay_.byte_count(), 1.2 * file_bytes);

  const TempDirectory output;
  EXPECT_EQ(RunTrack({}).out, remote.out);
  EXPECT_EQ(RunTrack({"--render", output / "results.mp4"}).out, remote.out);
}

TEST_F(VideoPackets, OtherCodecIsSentAsPixelsWithOneWarning) {
  EncodeCamera("cam1", ".mp4", "-c:v libx264");
  EncodeCamera("cam2", ".avi", "-c:v mpeg4 -q:v 2");
  const ProcessResult remote = RunTrack({"--server", relay_.address()});
  ASSERT_EQ(remote.status, 0) << remote.err;
  EXPECT_THAT(remote.err, AllOf(HasSubstr("'cam2'"), HasSubstr("mpeg4"), HasSubstr("--jpeg")));
  EXPECT_EQ(remote.err.find("warning"), remote.err.rfind("warning"));
  EXPECT_EQ(relay_.byte_count() / (kFrameCount * 320 * 180 * 3), 1);  // One camera's pixels.

  const ProcessResult local = RunTrack({});
  EXPECT_EQ(local.out, remote.out);
  EXPECT_THAT(local.err, Not(HasSubstr("warning")));
}

TEST_F(VideoPackets, BoxOnCorruptSliceDataIsDeferredAsWithDecodingInTheClient) {
  EncodeCamera("cam1", ".mp4", "-c:v libx264");
  EncodeCamera("cam2", ".h264", "-c:v libx264 -bf 0 -qp 5 -sc_threshold 0 -aud 1");
  // Truncates the slice of frame 1, which leaves its header intact.
  const std::string_view delimiter("\0\0\0\1\x09", 5);
  std::string bytes = ReadFile(scene_ / "cam2.h264");
  const size_t start = bytes.find(delimiter, 1);
  const size_t end = bytes.find(delimiter, start + 1);
  scene_.Write("cam2.h264", bytes.erase(start + 40, end - start - 40));
  scene_.Write("init.json", absl::StrReplaceAll(ReadFile(scene_ / "init.json"),
                                                {{"\"id\"", "\"first_frame\":2,\"id\""}}));

  const ProcessResult result = RunTrack({"--server", relay_.address()});
  ASSERT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.err, testing::ContainsRegex("warning:[^\n]*cam2"));
  const auto is_visible = [](int frame, const std::string& camera) {
    return testing::ContainsRegex(absl::StrCat("\n", frame, ",ball,", camera, ",([0-9.]+,){4}1,"));
  };
  EXPECT_THAT(result.out, AllOf(is_visible(2, "cam1"), is_visible(4, "cam1"),
                                Not(is_visible(4, "cam2")), is_visible(5, "cam2")));
}

TEST_F(VideoPackets, ServerWithoutVideoNeedsJpeg) {
  EncodeCamera("cam1", ".mp4", "-c:v libx264");
  relay_.DiscardVideo();
  const ProcessResult result = RunTrack({"--server", relay_.address()});
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.err, AllOf(HasSubstr("too old"), HasSubstr("--jpeg")));
  EXPECT_EQ(RunTrack({"--server", relay_.address(), "--jpeg", "90"}).status, 0);
}

}  // namespace
}  // namespace epipole
