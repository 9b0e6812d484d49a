#include "core/media/sources/frame_synchroniser.h"

#include <gmock/gmock.h>

#include <map>
#include <random>

#include "core/media/video/capture_clock.h"
#include "core/media/video/source_url.h"

namespace epipole::live {
namespace {

struct SimulatedCamera {
  double fps = 30;
  double phase_s = 0;
  double delay_s = 0;
  double offset_s = 0;
  double silent_from_s = INFINITY;
  double silent_until_s = INFINITY;
};

struct PoppedGroup {
  double now_s;
  FrameSynchroniser::SynchronisedFrames frame_group;
};

// Simulates 10 s, in which the consumer is busy for `work_s` after each group that it pops.
std::vector<PoppedGroup> SimulateCameras(const std::vector<SimulatedCamera>& sources,
                                         double work_s = 0) {
  std::multimap<double, std::pair<size_t, double>> arrivals;
  std::vector<double> offsets_s;
  for (size_t camera = 0; camera < sources.size(); ++camera) {
    const SimulatedCamera& source = sources[camera];
    offsets_s.push_back(source.offset_s);
    for (int frame = 0; frame < 10 * source.fps; ++frame) {
      const double time_s = source.phase_s + frame / source.fps;
      if (time_s >= source.silent_from_s && time_s < source.silent_until_s) continue;
      arrivals.insert({time_s + source.delay_s, {camera, time_s}});
    }
  }
  FrameSynchroniser synchroniser(offsets_s);
  std::vector<PoppedGroup> popped;
  double busy_until_s = 1;
  for (const auto& [now_s, arrival] : arrivals) {
    synchroniser.AddFrame(arrival.first, {arrival.second}, now_s);
    if (now_s < busy_until_s || now_s > 9) continue;
    while (auto frame_group = synchroniser.PopFrames(now_s)) {
      popped.push_back({now_s, *std::move(frame_group)});
      busy_until_s = now_s + work_s;
      if (work_s > 0) break;
    }
  }
  return popped;
}

TEST(FrameSynchroniser, MatchesNearestFramesForAnyPhaseDelayAndOffset) {
  std::mt19937 random(4);
  std::uniform_real_distribution<double> fraction;
  for (int trial = 0; trial < 100; ++trial) {
    const double fps = 5 + 55 * fraction(random);
    std::vector<SimulatedCamera> sources(1 + random() % 6);
    for (SimulatedCamera& source : sources) {
      source = {fps, fraction(random) / fps, 0.2 * fraction(random), -0.15 * fraction(random)};
    }
    const std::vector<PoppedGroup> popped = SimulateCameras(sources);
    EXPECT_NEAR(popped.size(), 8 * fps, 3) << trial;
    for (const auto& [now_s, frame_group] : popped) {
      for (size_t i = 0; i < sources.size(); ++i) {
        ASSERT_TRUE(frame_group.frames[i]) << trial;
        ASSERT_NEAR(frame_group.frames[i]->time_s + sources[i].offset_s, frame_group.time_s,
                    0.501 / fps);
      }
    }
  }
}

TEST(FrameSynchroniser, RunsAtFastestCameraRateWithoutReusingFrames) {
  const std::vector<PoppedGroup> popped =
      SimulateCameras({{.fps = 10, .phase_s = 0.01, .delay_s = 0.1}, {.fps = 30}});
  EXPECT_NEAR(popped.size(), 240, 4);
  const auto has_slow = [](const PoppedGroup& entry) {
    return entry.frame_group.frames[0].has_value();
  };
  EXPECT_NEAR(std::ranges::count_if(popped, has_slow), 80, 2);
}

TEST(FrameSynchroniser, SlowConsumerGetsNewestFrames) {
  const std::vector<PoppedGroup> popped = SimulateCameras({{}, {.delay_s = 0.1}}, 5.0 / 30);
  EXPECT_GT(popped.size(), 35);
  for (const auto& [now_s, frame_group] : popped) {
    EXPECT_LT(now_s - frame_group.time_s, 0.15);
    EXPECT_TRUE(frame_group.frames[0] && frame_group.frames[1]);
  }
}

TEST(FrameSynchroniser, ContinuesDuringCameraOutageAndRecovers) {
  for (const size_t offline : {0, 1}) {
    std::vector<SimulatedCamera> sources(2);
    sources[offline] = {.silent_from_s = 3, .silent_until_s = 6};
    const std::vector<PoppedGroup> popped = SimulateCameras(sources);
    for (size_t i = 1; i < popped.size(); ++i) {
      const auto& [time_s, frames] = popped[i].frame_group;
      EXPECT_GT(time_s, popped[i - 1].frame_group.time_s);
      EXPECT_LT(popped[i].now_s - popped[i - 1].now_s, 0.75);
      EXPECT_TRUE(frames[1 - offline]);
      if (time_s < 3 || std::abs(time_s - 6) < 0.1) continue;
      EXPECT_EQ(frames[offline].has_value(), time_s > 6);
    }
  }
}

TEST(CaptureClock, RemovesJitterAndFollowsDrift) {
  std::mt19937 random(2);
  std::exponential_distribution<double> delay_s(1 / 0.04);
  for (const double drift : {0.0, 1e-3, -1e-3}) {
    CaptureClock clock;
    for (int frame = 0; frame < 30 * 600; ++frame) {
      const double true_s = 5000 + frame / 30.0;
      const double time_s =
          clock.EstimateCaptureTime(frame / 30.0 * (1 + drift), true_s + delay_s(random));
      ASSERT_NEAR(time_s, true_s, frame > 120 ? 0.015 : 1) << frame;
    }
  }
}

TEST(CaptureClock, HandlesClockJumpsAndMissingTimestamps) {
  CaptureClock clock;
  EXPECT_DOUBLE_EQ(clock.EstimateCaptureTime(100, 7), 7);
  EXPECT_DOUBLE_EQ(clock.EstimateCaptureTime(0, 8), 8);
  EXPECT_DOUBLE_EQ(clock.EstimateCaptureTime(9000, 9), 9);
  EXPECT_DOUBLE_EQ(clock.EstimateCaptureTime(std::nullopt, 10), 10);
}

TEST(SourceUrl, RedactsEveryPartThatMayContainPassword) {
  for (const char* url :
       {"rtsp://me:secret@cam:554/a", "rtsp://me:sec@ret@cam/a", "rtsp://me:secret/x@cam/a",
        "rtsp://me:secret#@cam", "http://cam/video?pwd=secret", "http://cam?pwd=secret",
        "rtsp://cam/user=admin&password=secret&channel=1", "http://cam/v?u=a@b&pwd=secret"}) {
    EXPECT_THAT(RedactUrl(url), testing::Not(testing::ContainsRegex("sec|ret"))) << url;
  }
  EXPECT_EQ(RedactUrl("rtsp://me:secret@cam:554/a"), "rtsp://cam:554");
}

}  // namespace
}  // namespace epipole::live
