// Sessions whose frames are H.264 and H.265 packets. Raw streams keep the clients' logic out.
#include <opencv2/core.hpp>

#include "server/dashboard/preview_frame.h"
#include "tests/support/clip_video.h"
#include "tests/support/expect.h"
#include "tests/support/process.h"
#include "tests/support/raw_stream.h"
#include "tests/support/test_server.h"

namespace epipole {
namespace {

constexpr int kVideoFrameCount = 36;  // With key frames at 0, 12 and 24.
constexpr char kCpuDecoders[] = "video_decoders{device=\"cpu\"}";

// Two cameras: cam1 sends H.264, and cam2 H.265.
class VideoSource {
 public:
  explicit VideoSource(EncodedClip::Options options = {.b_frame_count = 3, .is_open_gop = true},
                       int width = 160, int height = 96)
      : stream(2, width, height) {
    for (int i = 0; i < kVideoFrameCount; ++i) raw_sets.push_back(stream.MakeFrameSet(i));
    for (int camera = 0; camera < 2; ++camera) {
      std::vector<cv::Mat> images;
      images.reserve(raw_sets.size());
      for (v1::FrameSet& set : raw_sets) {
        images.emplace_back(height, width, CV_8UC3,
                            set.mutable_frames(camera)->mutable_raw()->mutable_data()->data());
      }
      options.is_h265 = camera == 1;
      clips.push_back(EncodedClip::Encode(images, options));
    }
  }

  v1::FrameSet MakeFrameSet(int number) const {
    v1::FrameSet set = raw_sets[number];
    for (int camera = 0; camera < 2; ++camera)
      *set.mutable_frames(camera)->mutable_video() = MakeClipVideo(clips[camera], number);
    return set;
  }

  SyntheticStream stream;
  std::vector<v1::FrameSet> raw_sets;
  std::vector<EncodedClip> clips;
};

class VideoStream : public RawStream {
 public:
  VideoStream(const TestServer& server, const VideoSource& source,
              v1::Delivery delivery = v1::DELIVERY_LOSSLESS)
      : RawStream(server.address()) {
    Open(source.stream.MakeOpenRequest(delivery));
    EXPECT_TRUE(Read()->has_opened());
  }

  v1::TrackResponse Track(const v1::FrameSet& frames) {
    Send(frames);
    return Read().value();
  }
};

bool IsVisibleInBothViews(const v1::TrackResponse& response) {
  const auto is_visible = [](const v1::ViewResult& view) {
    return view.visibility() == v1::VISIBILITY_VISIBLE;
  };
  return response.result().targets_size() == 1 &&
         std::ranges::all_of(response.result().targets(0).views(), is_visible);
}

TEST(VideoSessions, TracksLikeTheSamePicturesAsRawImages) {
  // The fake model's boxes move by whole cells when a colour is rounded differently.
  const TestServer server({}, GetDefaultModel());
  const VideoSource source({.b_frame_count = 3, .is_open_gop = true}, 320, 180);
  VideoStream video(server, source);
  VideoStream raw(server, source);
  for (int number = 0; number < 14; ++number) {
    v1::FrameSet decoded = source.raw_sets[number];
    for (int camera = 0; camera < 2; ++camera) {
      const cv::Mat& bgr = source.clips[camera].bgr[number];
      decoded.mutable_frames(camera)->mutable_raw()->set_data(
          std::string_view(bgr.ptr<char>(), 3 * bgr.total()));
    }
    const v1::TrackResponse expected = raw.Track(decoded);
    const v1::TrackResponse response = video.Track(source.MakeFrameSet(number));
    ASSERT_TRUE(IsVisibleInBothViews(response)) << response.DebugString();
    EXPECT_THAT(response.result().warnings(), testing::IsEmpty());
    for (int view = 0; view < 2; ++view) {
      const v1::Box& box = response.result().targets(0).views(view).box();
      EXPECT_NEAR(box.x(), expected.result().targets(0).views(view).box().x(), 1);
      EXPECT_NEAR(box.y(), expected.result().targets(0).views(view).box().y(), 1);
    }
  }
  EXPECT_EQ(server.GetMetric(kCpuDecoders), 2);
  video.Cancel();
  EXPECT_TRUE(WaitUntil([&] { return server.GetMetric(kCpuDecoders) == 0; }));
}

TEST(VideoSessions, AnswersEachFrameSetBeforeTheFirstKeyFrame) {
  const TestServer server;
  const VideoSource source;
  VideoStream stream(server, source);
  std::vector<std::string> warnings;
  for (int number = 3; number < 16; ++number) {
    v1::FrameSet frames = source.MakeFrameSet(number);
    for (v1::Frame& frame : *frames.mutable_frames())
      frame.set_capture_time_us(frame.capture_time_us() + 1'800'000'000'000'000);
    if (number == 5) *frames.mutable_add() = source.raw_sets[0].add();
    const v1::TrackResponse response = stream.Track(frames);
    EXPECT_EQ(response.has_result(), number != 5);
    EXPECT_EQ(response.rejected().message(),
              number != 5
                  ? ""
                  : "camera 'cam1' has a box but no picture: its video has had no key frame yet");
    warnings.append_range(response.result().warnings());
  }
  EXPECT_THAT(warnings, testing::ElementsAre(
                            "camera 'cam1' has no picture: its video has had no key frame yet",
                            "camera 'cam2' has no picture: its video has had no key frame yet"));
}

TEST(VideoSessions, RejectedFrameSetsAdvanceTheDecoders) {
  const TestServer server;
  const VideoSource source;
  VideoStream stream(server, source);
  const std::vector<std::pair<std::string, std::function<void(v1::FrameSet&)>>> faults = {
      {"frame number", [](v1::FrameSet& set) { set.set_number(-1); }},
      {"no target", [](v1::FrameSet& set) { set.add_remove("nobody"); }},
      {"cameras", [](v1::FrameSet& set) { set.mutable_rig(); }},
      {"camera id", [](v1::FrameSet& set) { set.add_frames()->set_jpeg("x"); }},
      {"two frames", [](v1::FrameSet& set) { *set.add_frames() = v1::Frame(set.frames(0)); }},
      {"two frames",
       [](v1::FrameSet& set) {
         (*set.add_frames() = v1::Frame(set.frames(0))).mutable_video()->set_decode_only(true);
       }},
      {"geometry",
       [](v1::FrameSet& set) {
         set.mutable_frames(0)->mutable_video()->mutable_geometry()->set_width(-1);
       }},
      {"cam9",
       [](v1::FrameSet& set) {
         (*set.add_frames() = v1::Frame(set.frames(0))).set_camera("cam9");
       }},
      {"codec", [](v1::FrameSet& set) {
         v1::Frame& frame = *set.add_frames();
         frame.set_camera("cam3");
         frame.mutable_video();
       }}};
  for (size_t number = 0; number < 12; ++number) {
    v1::FrameSet frames = source.MakeFrameSet(static_cast<int>(number));
    if (number >= 1 && number <= faults.size()) {
      faults[number - 1].second(frames);
      EXPECT_THAT(stream.Track(frames).rejected().message(),
                  testing::HasSubstr(faults[number - 1].first));
    } else {
      const v1::TrackResponse response = stream.Track(frames);
      EXPECT_TRUE(response.has_result());
      EXPECT_THAT(response.result().warnings(), testing::IsEmpty());
    }
  }
  v1::FrameSet frames = source.MakeFrameSet(12);
  for (int i = 0; i < 8192; ++i) frames.mutable_frames(0)->mutable_video()->add_packets();
  EXPECT_THAT(stream.Track(frames).rejected().message(), testing::HasSubstr("the limit is 8192"));
  EXPECT_THAT(
      stream.Track(source.MakeFrameSet(13)).result().warnings(),
      testing::ElementsAre(testing::HasSubstr("'cam1' has no picture: the server rejected")));
}

TEST(VideoSessions, ChangesSizeOnlyWithARig) {
  const TestServer server;
  const VideoSource small({});
  const VideoSource large({}, 320, 192);
  VideoStream stream(server, small);
  for (int number = 0; number < 12; ++number)
    ASSERT_TRUE(stream.Track(small.MakeFrameSet(number)).has_result());
  EXPECT_THAT(stream.Track(large.MakeFrameSet(12)).rejected().message(),
              testing::AllOf(testing::HasSubstr("320x192"), testing::HasSubstr("160x96")));
  v1::FrameSet frames = large.MakeFrameSet(13);
  *frames.mutable_rig() = large.stream.MakeOpenRequest().rig();
  EXPECT_TRUE(IsVisibleInBothViews(stream.Track(frames)));

  // A decode-only frame may name a camera that has left the rig.
  frames = large.MakeFrameSet(14);
  *frames.mutable_rig() = large.stream.MakeOpenRequest().rig();
  frames.mutable_rig()->mutable_cameras()->RemoveLast();
  frames.mutable_frames(1)->mutable_video()->set_decode_only(true);
  EXPECT_TRUE(stream.Track(frames).has_result());
  frames = large.MakeFrameSet(15);
  frames.mutable_frames()->RemoveLast();
  EXPECT_THAT(stream.Track(frames).result().warnings(), testing::IsEmpty());
  EXPECT_TRUE(WaitUntil([&] { return server.GetMetric(kCpuDecoders) == 1; }));
}

TEST(VideoSessions, ResumesBitIdenticallyAtEveryFrameDespiteALoss) {
  const TestServer server;
  VideoSource source;
  // Each camera loses a reference picture.
  for (const auto& [camera, pts] : {std::pair(0, 16), std::pair(1, 8)}) {
    EncodedClip& clip = source.clips[camera];
    clip.packets.erase(clip.packets.begin() + static_cast<ptrdiff_t>(clip.FindPacket(pts)));
  }
  VideoStream unbroken(server, source);
  std::vector<v1::FrameResult> expected;
  std::vector<v1::Snapshot> snapshots;
  std::vector<std::string> warnings;
  for (int number = 0; number < kVideoFrameCount; ++number) {
    expected.push_back(unbroken.Track(source.MakeFrameSet(number)).result());
    warnings.append_range(expected.back().warnings());
    unbroken.RequestSnapshot();
    snapshots.push_back(unbroken.Read()->snapshot());
  }
  EXPECT_THAT(warnings, testing::ElementsAre(testing::HasSubstr("'cam2' has no picture"),
                                             testing::HasSubstr("'cam1' has no picture")));

  for (int first = 1; first < kVideoFrameCount; ++first) {
    RawStream resumed(server.address());
    v1::TrackRequest request;
    *request.mutable_resume()->mutable_snapshot() = snapshots[first - 1];
    resumed.Write(request);
    ASSERT_TRUE(resumed.Read()->has_opened());
    for (int number = first; number < std::min(first + 14, kVideoFrameCount); ++number) {
      v1::FrameSet frames = source.MakeFrameSet(number);
      for (int camera = 0; number == first && camera < 2; ++camera) {
        auto& packets = *frames.mutable_frames(camera)->mutable_video()->mutable_packets();
        packets.Clear();
        for (int earlier = 0; earlier <= first; ++earlier) {
          for (const auto& packet : MakeClipVideo(source.clips[camera], earlier).packets()) {
            if (packet.key_frame() && packet.pts() <= first) packets.Clear();
            *packets.Add() = packet;
          }
        }
      }
      resumed.Send(frames);
      const v1::FrameResult result = resumed.Read()->result();
      ASSERT_TRUE(AreResultsEqual(result, expected[number]))
          << first << ", " << result.DebugString() << expected[number].DebugString();
    }
  }
}

TEST(VideoSessions, LiveSessionDecodesSkippedFrameSetsAndTracksTheNewest) {
  TestServer server;
  const VideoSource source;
  VideoStream stream(server, source, v1::DELIVERY_LIVE);
  server.SetModelBlocked(true);
  for (int number = 0; number < 10; ++number) {
    stream.Send(source.MakeFrameSet(number));
    if (number == 0) server.WaitUntilModelIsCalled();
  }
  ASSERT_TRUE(WaitUntil(
      [&] { return server.GetMetric("skipped_frames_total{reason=\"superseded\"}") == 8; }));
  server.SetModelBlocked(false);
  for (int number = 0; number < 10; ++number) {
    const v1::TrackResponse response = stream.Read().value();
    EXPECT_EQ(response.has_result() ? response.result().frame() : response.skipped().frame(),
              number);
    EXPECT_EQ(response.has_result(), number == 0 || number == 9);
    EXPECT_THAT(response.result().warnings(), testing::IsEmpty());
  }
}

TEST(VideoSessions, LiveSessionDropsALateBacklogUpToAKeyFrame) {
  TestServer server({.hang_timeout = absl::Hours(1)});
  const VideoSource source({});
  VideoStream stream(server, source, v1::DELIVERY_LIVE);
  server.SetModelBlocked(true);
  for (int number = 0; number < 27; ++number) {
    v1::FrameSet frames = source.MakeFrameSet(number);
    // A new rig holds back the decoders until its step has finished.
    if (number == 0) *frames.mutable_rig() = source.stream.MakeOpenRequest().rig();
    stream.Send(frames);
  }
  ASSERT_TRUE(WaitUntil([&] {
    return server.GetMetric("queue_depth") == 27 &&
           server.GetMetric("stage_seconds_count{stage=\"decode\"}") == 1;
  }));
  server.AdvanceClock(absl::Seconds(1));
  server.SetModelBlocked(false);
  for (int number = 0; number < 27; ++number) {
    const v1::TrackResponse response = stream.Read().value();
    EXPECT_TRUE(number >= 1 && number < 24 ? response.has_skipped()
                                           : response.has_result() || number == 24 || number == 25)
        << number;
    EXPECT_THAT(response.result().warnings(), testing::IsEmpty());
  }
}

TEST(VideoSessions, DecodersShareAMemoryBudget) {
  const VideoSource source({});
  const TestServer small_server({.decoder_memory_mib = 10});  // A decoder takes 3 to 4 MiB.
  EXPECT_THAT(VideoStream(small_server, source).Track(source.MakeFrameSet(0)).rejected().message(),
              testing::HasSubstr("would exceed half of --decoder-memory-mib 10"));

  const TestServer server({.decoder_memory_mib = 16});
  VideoStream first(server, source);
  VideoStream second(server, source);
  VideoStream third(server, source);
  ASSERT_TRUE(IsVisibleInBothViews(first.Track(source.MakeFrameSet(0))));
  ASSERT_TRUE(IsVisibleInBothViews(second.Track(source.MakeFrameSet(0))));
  EXPECT_THAT(third.Track(source.MakeFrameSet(0)).rejected().message(),
              testing::HasSubstr("would exceed --decoder-memory-mib 16"));
  EXPECT_EQ(third.Track(source.MakeFrameSet(1)).result().warnings_size(), 2);
  EXPECT_TRUE(IsVisibleInBothViews(first.Track(source.MakeFrameSet(1))));
  first.Cancel();
  ASSERT_TRUE(WaitUntil([&] { return server.GetMetric(kCpuDecoders) == 2; }));
  v1::FrameSet frames = source.MakeFrameSet(0);
  frames.set_number(2);
  EXPECT_TRUE(IsVisibleInBothViews(third.Track(frames)));
}

TEST(VideoSessions, CameraThatLeavesTheRigLosesItsDecoderWhateverIsQueued) {
  TestServer server;
  const VideoSource source({});
  VideoStream stream(server, source);
  server.SetModelBlocked(true);
  for (int number = 0; number < 3; ++number) {
    v1::FrameSet frames = source.MakeFrameSet(number);
    if (number > 0) *frames.mutable_rig() = source.stream.MakeOpenRequest().rig();
    if (number == 1) {
      frames.mutable_rig()->mutable_cameras()->RemoveLast();
      frames.mutable_frames(1)->mutable_video()->set_decode_only(true);
    }
    stream.Send(frames);
  }
  ASSERT_TRUE(WaitUntil([&] { return server.GetMetric("queue_depth") == 3; }));
  server.SetModelBlocked(false);
  stream.Read();
  stream.Read();
  EXPECT_THAT(
      stream.Read()->result().warnings(),
      testing::Contains("camera 'cam2' has no picture: its video has had no key frame yet"));
}

TEST(VideoSessions, EachPacketCountsAgainstTheFrameRate) {
  const TempDirectory directory;
  const std::string token(16, 'a');
  TestServer server(
      {.tenants = directory.Write(
           "tenants.json", absl::StrCat(R"({"tenants": [{"name": "lab", "tokens": [")", token,
                                        R"("], "max_frames_per_s": 10}]})"))});
  const VideoSource source({});
  client::Options options{.token_file = directory.Write("token", token)};
  options.insecure = true;
  const auto session = ValueOrThrow(server.client(options).Open(source.stream.MakeOpenRequest()));
  v1::FrameSet frames = source.MakeFrameSet(0);
  for (int number = 1; number < 24; ++number) {
    frames.mutable_frames(0)->mutable_video()->mutable_packets()->MergeFrom(
        MakeClipVideo(source.clips[0], number).packets());
  }
  ValueOrThrow(session->Track(frames));  // 25 packets: 1.5 s beyond the burst.
  const double decode_count = server.GetMetric("stage_seconds_count{stage=\"decode\"}");
  frames = source.MakeFrameSet(1);
  frames.mutable_frames(0)->mutable_video()->clear_packets();
  ValueOrThrow(session->Send(frames));
  ASSERT_TRUE(WaitUntil([&] { return server.GetMetric("queue_depth") == 1; }));
  server.AdvanceClock(absl::Seconds(1));
  EXPECT_EQ(server.GetMetric("stage_seconds_count{stage=\"decode\"}"), decode_count);
  server.AdvanceClock(absl::Seconds(1));
  EXPECT_TRUE(IsVisibleInBothViews(ValueOrThrow(session->Receive()).value()));
}

TEST(VideoSessions, RejectedVideoCountsTowardsACheckpoint) {
  const TestServer server;
  const VideoSource source({});
  RawStream stream(server.address());
  v1::TrackRequest open;
  *open.mutable_open() = source.stream.MakeOpenRequest();
  open.mutable_failover();
  stream.Write(open);
  ASSERT_TRUE(stream.Read()->has_checkpoint());
  v1::FrameSet frames = source.MakeFrameSet(0);
  frames.set_number(-1);
  for (int count = 1; count <= 64; ++count) {
    stream.Send(frames);
    v1::TrackResponse response = stream.Read().value();
    while (response.has_heartbeat()) response = stream.Read().value();
    EXPECT_TRUE(response.has_rejected());
    EXPECT_EQ(response.has_checkpoint(), count == 64);
  }
}

TEST(VideoSessions, DashboardPreviewsYuvFramesAndOmitsMissingOnes) {
  Image red;
  red.format = PixelFormat::kI420;
  red.data =
      HostBuffer{{cv::Mat(48, 64, CV_8U, cv::Scalar(81)), cv::Mat(24, 32, CV_8U, cv::Scalar(90)),
                  cv::Mat(24, 32, CV_8U, cv::Scalar(240))}};
  const auto state = std::make_shared<SessionState>();
  state->rig.cameras = {{"cam1", 64, 48}, {"cam2", 64, 48}};
  server::StepSnapshot snapshot{
      .frames = std::make_shared<FrameSet>(0, std::vector<CameraFrame>{{"cam1", {red}}, {"cam2"}})};
  snapshot.record.state = state;
  const auto preview = server::PreviewFrame::Create(snapshot, [](auto&) { return 32; });
  ASSERT_EQ(preview.images.size(), 1);
  const cv::Mat bgr = ValueOrThrow(preview.images[0].DecodeAtOriginalSize()).frame.image.pixels();
  EXPECT_EQ(bgr.size(), cv::Size(64, 48));
  EXPECT_LT(cv::norm(cv::mean(bgr) - cv::Scalar(0, 0, 255)), 6);
}

}  // namespace
}  // namespace epipole
