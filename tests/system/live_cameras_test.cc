#include <csignal>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "core/media/sources/frame_source.h"
#include "core/media/sources/live_reader.h"
#include "core/media/video/preview_decoder.h"
#include "tests/support/expect.h"
#include "tests/support/program.h"
#include "tests/support/rtsp_cameras.h"

namespace epipole {
namespace {

using nlohmann::json;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

live::LiveReader::Step WaitForNextStep(live::LiveReader& reader) {
  std::optional<live::LiveReader::Step> step;
  const auto has_first = [&] { return (step = reader.ReadNext({})) && step->images[0]; };
  if (!WaitUntil(has_first))
    throw std::runtime_error("timed out waiting for a frame from camera 0");
  return *step;
}

// A stall of the host spoils one measurement but not the next, so each is repeated until it holds.
// frame_synchroniser_test.cc checks the same rules exactly, on a simulated clock.
TEST(LiveReader, SynchronisesStaggeredCamerasAndDropsStaleFrames) {
  FakeRtspCameras cameras(3);
  Scene scene{cameras.renderer().rig()};
  for (int camera = 0; camera < 3; ++camera) {
    cameras.StartPublishing(camera, camera == 2 ? 3 : 1);
    scene.sources.emplace_back(cameras.GetUrl(camera));
  }
  std::unique_ptr<live::LiveReader> reader;
  ASSERT_TRUE(WaitUntil([&] {
    reader = ValueOrThrow(live::LiveReader::Open(scene));
    return std::abs(reader->rig().fps - FakeRtspCameras::kFps) <= 4;
  })) << reader->rig().fps;

  const auto get_tick = [](const live::LiveReader::Step& step, int camera) {
    return FakeRtspCameras::DecodeTick(step.images[camera]->pixels);
  };
  const auto are_cameras_synchronised = [&] {
    std::array<int, 3> frame_count{}, synchronised_count{};
    while (frame_count[2] < 15) {
      const auto step = WaitForNextStep(*reader);
      for (const int camera : {1, 2}) {
        if (!step.images[camera]) continue;
        ++frame_count[camera];
        synchronised_count[camera] += get_tick(step, camera) == get_tick(step, 0);
      }
    }
    return frame_count[1] > frame_count[2] && synchronised_count[1] > 0.6 * frame_count[1] &&
           synchronised_count[2] > 0.6 * frame_count[2];
  };
  EXPECT_TRUE(WaitUntil(are_cameras_synchronised));

  const auto are_stale_frames_dropped = [&] {
    const int64_t last_number = WaitForNextStep(*reader).number;
    const int last_tick = cameras.GetTick();
    WaitUntil([&] { return cameras.GetTick() > last_tick + 45; });
    const auto step = WaitForNextStep(*reader);
    return get_tick(step, 0) > last_tick + 15 && step.number > last_number + 15;
  };
  EXPECT_TRUE(WaitUntil(are_stale_frames_dropped));
}

TEST(LiveReader, ForwardsDecodablePacketsAcrossSkipsAndReconnections) {
  FakeRtspCameras cameras(1);
  cameras.StartPublishing(0, /*stride=*/1, "-g 12 -bf 2");
  const auto reader = ValueOrThrow(
      live::LiveReader::Open({.rig = cameras.renderer().rig(), .sources = {cameras.GetUrl(0)}}, {},
                             VideoOutput::kPackets));
  PreviewDecoder decoder;
  int last_tick = -1;
  // Returns the picture's packets.
  const auto decode_next_picture = [&] {
    const EncodedPicture picture = WaitForNextStep(*reader).images[0]->encoded.value();
    const cv::Mat pixels = decoder.DecodePicture(picture);
    if (pixels.empty()) throw std::runtime_error("the packets do not give the picture");
    const int tick = FakeRtspCameras::DecodeTick(pixels);
    EXPECT_GT(tick, std::exchange(last_tick, tick));
    return picture.packets;
  };
  EXPECT_TRUE(decode_next_picture().at(0).is_key);
  for (int i = 0; i < 15; ++i) decode_next_picture();

  const auto skips_to_key_frame = [&] {
    WaitUntil([&] { return cameras.GetTick() > last_tick + 45; });
    const EncodedPacket first = decode_next_picture().at(0);
    return first.is_key && first.follows_loss;
  };
  EXPECT_TRUE(WaitUntil(skips_to_key_frame));

  cameras.StopPublishing(0);
  const int stop_tick = cameras.GetTick();
  cameras.StartPublishing(0, /*stride=*/1, "-c:v libx265");
  while (last_tick < stop_tick) decode_next_picture();
  for (int i = 0; i < 10; ++i) decode_next_picture();
}

class LiveTrack : public testing::Test {
 protected:
  LiveTrack() { WriteRig(directory_, cameras_.renderer().rig()); }

  // The command has initial boxes for the first two cameras.
  std::vector<std::string> MakeCommand(const std::vector<std::string>& extra_arguments = {}) const {
    std::vector<std::string> arguments = {EPIPOLE_PROGRAM, "track"};
    for (int camera = 0; camera < 3; ++camera) {
      arguments.push_back(absl::StrCat("cam", camera + 1, "=", cameras_.GetUrl(camera)));
    }
    for (int camera = 0; camera < 2; ++camera) {
      const auto& [top_left, size] = cameras_.current_frame().labels[0].views[camera].box;
      arguments.push_back(absl::StrFormat("--box=cam%d=%f,%f,%f,%f", camera + 1, top_left.x(),
                                          top_left.y(), size.x(), size.y()));
    }
    arguments.insert(arguments.end(), {"--calibration", directory_ / "cameras.json", "--threads",
                                       "1", "--output", results_});
    arguments.insert(arguments.end(), extra_arguments.begin(), extra_arguments.end());
    return arguments;
  }

  std::vector<std::string> ReadCompleteLines() const {
    std::vector<std::string> lines =
        absl::StrSplit(std::filesystem::exists(results_) ? ReadFile(results_) : "", '\n');
    lines.pop_back();
    return lines;
  }

  // Waits until the latest result has the ball within 0.15 m of its current position, with the
  // given visibility in each camera.
  bool WaitForVisibility(std::array<bool, 3> visible) const {
    return WaitUntil([&] {
      const std::vector<std::string> lines = ReadCompleteLines();
      if (lines.empty()) return false;
      const json target = json::parse(lines.back())["targets"][0];
      for (int camera = 0; camera < 3; ++camera) {
        const bool is_visible = target["views"][camera]["visibility"] == "VISIBILITY_VISIBLE";
        if (is_visible != visible[camera]) return false;
      }
      const json& position = target.at("world").at("position");
      return (Eigen::Vector2d(position.value("x", 0.0), position.value("y", 0.0)) -
              cameras_.current_frame().labels[0].position.head<2>())
                 .norm() < 0.15;
    });
  }

  static bool WaitForStderr(const Process& process, const std::string& text) {
    return WaitUntil([&] { return process.err().find(text) != std::string::npos; });
  }

  FakeRtspCameras cameras_{3};
  TempDirectory directory_;
  const std::string results_ = directory_ / "results.jsonl";
};

TEST_F(LiveTrack, ReconnectsCameraAndWritesCompleteFilesWithoutPassword) {
  for (int camera = 0; camera < 3; ++camera) cameras_.StartPublishing(camera);
  const std::filesystem::path video = directory_ / "results.mp4";
  Process track(MakeCommand({"--render", video}));
  ASSERT_TRUE(WaitForVisibility({true, true, true})) << track.err();

  cameras_.StopPublishing(0);
  ASSERT_TRUE(WaitForStderr(track, "warning: camera 'cam1'"));
  // The ball moves only as fast as the results follow it.
  for (int index = 1; index < FakeRtspCameras::kFrameCount; ++index) {
    cameras_.SelectFrame(index);
    ASSERT_TRUE(WaitForVisibility({false, true, true})) << index << track.err();
  }
  cameras_.StartPublishing(0);
  ASSERT_TRUE(WaitForStderr(track, "is back"));
  ASSERT_TRUE(WaitForVisibility({true, true, true})) << track.err();

  track.SendSignal(SIGINT);
  ASSERT_EQ(track.Wait(), 0) << track.err();
  EXPECT_THAT(track.err(),
              HasSubstr(absl::StrCat("tracked ", ReadCompleteLines().size(), " frames")));
  EXPECT_THAT(ReadFile(results_), testing::EndsWith("}\n"));
  const auto sources = ValueOrThrow(OpenSources({&video, 1}, 30));
  size_t frames = 0;
  while (ValueOrThrow(sources[0]->ReadNext())) ++frames;
  EXPECT_GE(frames, ReadCompleteLines().size());
  EXPECT_THAT(track.out() + track.err() + ReadFile(results_) + ReadFile(video),
              Not(HasSubstr(MediaMtxProcess::kPassword)));
}

TEST_F(LiveTrack, StartsWithCameraDownAndSurvivesLossOfAll) {
  for (const int camera : {0, 1}) cameras_.StartPublishing(camera);
  Process track(MakeCommand());
  ASSERT_TRUE(WaitForVisibility({true, true, false})) << track.err();
  EXPECT_THAT(track.err(), HasSubstr("warning: camera 'cam3'"));

  cameras_.server().Stop(SIGKILL);
  ASSERT_TRUE(WaitForStderr(track, "warning: camera 'cam1'"));
  const size_t before = ReadCompleteLines().size();
  ASSERT_TRUE(WaitUntil([&] { return ReadCompleteLines().size() > before + 3; })) << track.err();
  cameras_.server().Start();
  for (int camera = 0; camera < 3; ++camera) cameras_.StartPublishing(camera);
  EXPECT_TRUE(WaitForVisibility({true, true, true})) << track.err();
}

TEST_F(LiveTrack, ContinuesWithoutCameraWhileItsSizeIsWrong) {
  for (int camera = 0; camera < 3; ++camera) cameras_.StartPublishing(camera);
  Process track(MakeCommand());
  ASSERT_TRUE(WaitForVisibility({true, true, true})) << track.err();

  cameras_.StopPublishing(0);
  cameras_.StartPublishing(0, /*stride=*/1, "-vf scale=160:90");
  ASSERT_TRUE(WaitForStderr(track, "its frames are now 160x90")) << track.err();
  cameras_.SelectFrame(1);
  const size_t line_count = ReadCompleteLines().size();
  ASSERT_TRUE(WaitUntil([&] { return ReadCompleteLines().size() > line_count + 3; }));
  ASSERT_TRUE(WaitForVisibility({false, true, true})) << track.err();

  cameras_.StopPublishing(0);
  cameras_.StartPublishing(0);
  ASSERT_TRUE(WaitForVisibility({true, true, true})) << track.err();
  track.SendSignal(SIGINT);
  EXPECT_EQ(track.Wait(), 0) << track.err();
}

TEST_F(LiveTrack, RedactsPasswordsInSourceErrors) {
  cameras_.StartPublishing(0);
  const auto get_rejection = [](std::vector<std::string> inputs) {
    inputs.insert(inputs.begin(), {"track", "--box", "a=9,9,20,20"});
    const ProcessResult result = RunEpipole(inputs);
    EXPECT_EQ(result.status, 2) << result.err;
    EXPECT_THAT(result.out + result.err, Not(testing::ContainsRegex("Sesame|guess")));
    return result.err;
  };
  const std::string valid_url = cameras_.GetUrl(0);
  EXPECT_THAT(get_rejection({"a=" + cameras_.server().GetUrl("cam1", "guess")}),
              AllOf(HasSubstr("camera 'a'"), HasSubstr("password")));
  EXPECT_THAT(get_rejection({"a=rtsp://me:guess@" + AllocateLoopbackAddress() + "/?pwd=guess"}),
              HasSubstr("Connection refused"));
  EXPECT_THAT(get_rejection({"a=rtps://me:guess@" + AllocateLoopbackAddress()}),
              HasSubstr("protocol is unknown"));
  EXPECT_THAT(get_rejection({"a=/dev/video987"}), HasSubstr("No such file"));
  EXPECT_THAT(get_rejection({"a=" + valid_url, "a=" + valid_url}), HasSubstr("'a'"));
  EXPECT_THAT(get_rejection({"a=" + valid_url, "--people=" + valid_url}), HasSubstr("--people"));
  const TempDirectory scene;
  WriteScene(scene, 1);
  EXPECT_THAT(get_rejection({"a=" + valid_url, "b=" + scene / "cam1"}), HasSubstr("live cameras"));
}

}  // namespace
}  // namespace epipole
