#include "clients/cpp/regions.h"

#include "server/conversion/rig.h"
#include "tests/support/expect.h"
#include "tests/support/program.h"
#include "tests/support/test_server.h"

namespace epipole::client {
namespace {

constexpr Region kFullImage{0, 0, 1000, 500};

class RegionPlannerTest : public testing::Test {
 protected:
  Region Send(RegionPlanner& planner, const v1::FrameSet& changes = {}, int width = 1000) {
    const Region region =
        planner.PlanRegions({{"a", {.width = width, .height = 500}}}, changes).at("a");
    v1::TrackRequest request;
    *request.mutable_frames() = changes;
    planner.RecordRequest(request);
    return region;
  }

  static void RespondWithHint(RegionPlanner& planner, const Box& hint) {
    v1::TrackResponse response;
    v1::CameraResult& camera = *response.mutable_result()->add_cameras();
    camera.set_camera("a");
    *camera.mutable_region_hint() = conversion::ToProto(hint);
    planner.RecordResponse(response);
  }

  RegionPlanner lossless_{false};
  RegionPlanner live_{true};
};

TEST_F(RegionPlannerTest, LosslessSessionUsesHintWithFixedLag) {
  for (int number = 0; number < 8; ++number) {
    EXPECT_EQ(Send(lossless_), (number < 3 ? kFullImage : Region{16 * (number - 3), 32, 16, 16}));
    RespondWithHint(lossless_, Box::FromXywh(16 * number + 3, 40, 10, 8));
  }
  for (int number = 0; number < 3; ++number) {
    ASSERT_TRUE(lossless_.IsReady());
    EXPECT_EQ(Send(lossless_).x, 16 * (5 + number));
  }
  EXPECT_FALSE(lossless_.IsReady());
}

TEST_F(RegionPlannerTest, SendsFullImageAfterChangeResizeOrStaleHint) {
  constexpr Region kCornerRegion{976, 480, 24, 20};
  const auto step = [&](const v1::FrameSet& changes = {}) {
    const Region region = Send(live_, changes);
    RespondWithHint(live_, Box::FromXywh(990, 490, 1e30, 10));
    return region;
  };
  EXPECT_EQ(step(), kFullImage);
  EXPECT_EQ(step(), kCornerRegion);
  v1::FrameSet correction;
  correction.add_correct();
  EXPECT_EQ(Send(live_, correction), kFullImage);
  EXPECT_EQ(step(), kFullImage);  // The correction has no response yet.
  RespondWithHint(live_, Box::FromXywh(990, 490, 10, 10));
  EXPECT_EQ(Send(live_, {}, 2000).width, 2000);
  for (int pending_count = 1; pending_count < 4; ++pending_count)
    EXPECT_EQ(Send(live_), kCornerRegion);
  EXPECT_EQ(Send(live_), kFullImage);
}

TEST_F(RegionPlannerTest, UnneededCameraSendsOneBlock) {
  Send(live_);
  RespondWithHint(live_, {});
  EXPECT_EQ(Send(live_), (Region{0, 0, 16, 16}));
}

TEST(Regions, CopiesRegionOfPaddedImageWithOrigin) {
  const std::string pixels = "abc.def.ghi.";
  const Picture image{reinterpret_cast<const uint8_t*>(pixels.data()), 3, 3, v1::PIXEL_FORMAT_GREY,
                      4};
  v1::Frame part, full;
  SetImage(image, {1, 1, 2, 2}, {}, part);
  EXPECT_EQ(part.raw().data(), "efhi");
  EXPECT_EQ(part.region().x(), 1);
  SetImage(image, {0, 0, 3, 3}, {}, full);
  EXPECT_EQ(full.raw().data(), "abcdefghi");
  EXPECT_FALSE(full.has_region());
}

// Returns `frames` with its raw images cropped to the hinted regions.
v1::FrameSet CropToRegions(const v1::FrameSet& frames, Session& session) {
  Pictures images;
  for (const v1::Frame& frame : frames.frames()) {
    const v1::RawImage& raw = frame.raw();
    images[frame.camera()] = {reinterpret_cast<const uint8_t*>(raw.data().data()), raw.width(),
                              raw.height(), raw.format()};
  }
  v1::FrameSet cropped = frames;
  session.AddRegions(images, cropped);
  return cropped;
}

TEST(Regions, FailoverWithFramesInFlightKeepsResults) {
  const SyntheticStream feed(2, 640, 360);
  std::optional<TestServer> first(
      std::in_place, server::Options{.snapshot_interval = absl::Minutes(10)}, GetDefaultModel());
  const TestServer second({}, GetDefaultModel());
  int failover_count = 0;
  const auto baseline = ValueOrThrow(second.client().Open(feed.MakeOpenRequest()));
  const auto failing_over = ValueOrThrow(
      MakeClient({&*first, &second}, {.on_move = [&](const Move&) { ++failover_count; }})
          .Open(feed.MakeOpenRequest()));
  std::vector<v1::FrameResult> expected;
  for (int number = 0; number < 12; ++number) {
    const v1::FrameSet full = feed.MakeFrameSet(number);
    expected.push_back(ValueOrThrow(baseline->Track(CropToRegions(full, *baseline))));
    const v1::FrameSet cropped = CropToRegions(full, *failing_over);
    EXPECT_EQ(2 * cropped.ByteSizeLong() < full.ByteSizeLong(), number >= 3) << number;
    ValueOrThrow(failing_over->Send(cropped));
    if (number == 7) first.reset();
  }
  const std::vector<v1::TrackResponse> responses = CloseAndDrain(*failing_over);
  ASSERT_EQ(responses.size(), 12);
  for (int number = 0; number < 12; ++number) {
    EXPECT_TRUE(AreResultsEqual(responses[number].result(), expected[number])) << number;
  }
  EXPECT_EQ(failover_count, 1);
  EXPECT_GT(ComputeIoU(conversion::FromProto(expected.back().targets(0).views(0).box()),
                       feed.GetGroundTruth(11).views[0].box),
            0.7);
}

TEST(Regions, DetectsMovedCamera) {
  const SyntheticStream feed(4, 640, 360);
  const TestServer server({}, GetDefaultModel());
  const auto session = ValueOrThrow(server.client().Open(feed.MakeOpenRequest()));
  bool excluded = false;
  for (int number = 0; number < 120 && !excluded; ++number) {
    v1::FrameSet frames = feed.MakeFrameSet(number);
    std::string& pixels = *frames.mutable_frames(0)->mutable_raw()->mutable_data();
    if (number >= 5) std::ranges::rotate(pixels, pixels.begin() + ptrdiff_t{3} * 100);
    excluded = ValueOrThrow(session->Track(CropToRegions(frames, *session)))
                   .cameras(0)
                   .health()
                   .left_out();
  }
  EXPECT_TRUE(excluded);
}

TEST(Regions, BenchSendsFewerBytes) {
  const auto measure_sent_kb = [](std::vector<std::string> flags) {
    flags.insert(flags.begin(), {"bench", "--size", "640x360", "--cameras", "2", "--frames", "12",
                                 "--jpeg", "90", "--threads", "1"});
    const ProcessResult process = RunEpipole(flags);
    EXPECT_THAT(process.out, testing::ContainsRegex("visible_views +2.00")) << process.err;
    return std::stod(process.out.substr(process.out.find("sent_kb") + 7));
  };
  EXPECT_LT(measure_sent_kb({"--regions"}), 0.8 * measure_sent_kb({}));
}

}  // namespace
}  // namespace epipole::client
