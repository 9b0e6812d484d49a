// Tests PacketLog through the ReplayLog that drives it.
#include "clients/cpp/packet_log.h"

#include "clients/cpp/replay_log.h"
#include "tests/clients/video_model.h"
#include "tests/support/expect.h"

namespace epipole::client {
namespace {

void AddVideoFrame(int camera, v1::Video video, v1::TrackRequest& request) {
  v1::Frame& frame = *request.mutable_frames()->add_frames();
  frame.set_camera(std::to_string(camera));
  *frame.mutable_video() = std::move(video);
}

// Each camera has one packet. A `key_frame_interval` of 0 means no key frames.
v1::TrackRequest MakeVideoRequest(int number, int key_frame_interval, int camera_count = 1,
                                  size_t packet_bytes = 10) {
  v1::Video video;
  video.set_codec(v1::VIDEO_CODEC_H264);
  video.set_display_pts(number);
  v1::VideoPacket& packet = *video.add_packets();
  packet.mutable_data()->resize(packet_bytes);
  packet.set_pts(number);
  packet.set_key_frame(key_frame_interval > 0 && number % key_frame_interval == 0);
  v1::TrackRequest request;
  request.mutable_frames()->set_number(number);
  for (int camera = 0; camera < camera_count; ++camera) AddVideoFrame(camera, video, request);
  return request;
}

// Returns what was sent.
v1::FrameSet TrackAndCheckpoint(v1::TrackRequest request, ReplayLog& log) {
  log.AddRequest(std::move(request));
  v1::FrameSet sent = log.TakeNextRequest()->frames();
  v1::TrackResponse response;
  response.mutable_result()->set_frame(sent.number());
  ValueOrThrow(log.RecordResponse(response));
  log.Checkpoint();
  return sent;
}

TEST(PacketLog, EveryPictureIsDecodableDespiteFailuresSkipsAndRejections) {
  constexpr size_t kWindow = 4;
  constexpr int kFrameCount = 300;
  constexpr int kCameraCount = 3;
  for (int seed = 0; seed < 180; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const bool live = seed % 2 == 1;
    const bool failover = seed % 9 > 1;
    std::vector<std::deque<v1::Video>> frames;
    std::vector<ModelDecoder> new_decoders;
    for (int camera = 0; camera < kCameraCount; ++camera) {
      const ModelVideo video = MakeModelVideo(kFrameCount / (1 + camera), random);
      frames.emplace_back(std::from_range, SplitIntoFrames(video));
      new_decoders.emplace_back(video.reorder_depth);
    }
    ReplayLog log({.live = live,
                   .keeps_requests = failover,
                   .max_live_bytes = seed % 5 == 0 ? 400U : 1U << 20});
    std::vector<ModelDecoder> decoders = new_decoders;
    std::deque<v1::FrameSet> queue;
    int added_count = 0;
    const auto add_request = [&] {
      v1::TrackRequest request;
      request.mutable_frames()->set_number(added_count);
      if (added_count++ % 97 == 50) request.mutable_frames()->add_remove("target");
      for (int camera = 0; camera < kCameraCount; ++camera) {
        if (frames[camera].empty() || random() % (1 + camera) != 0) continue;
        AddVideoFrame(camera, frames[camera].front(), request);
        frames[camera].pop_front();
      }
      log.AddRequest(std::move(request));
    };

    while (log.responses().size() < kFrameCount) {
      const auto event = random() % 40;
      if (event == 0 && failover) {
        if (random() % 3 == 0) log.Checkpoint();  // A handoff.
        log.Rewind();
        queue.clear();
        decoders = new_decoders;
        for (auto outage = random() % 4 == 0 ? random() % 100 : 0; outage > 0; --outage) {
          if (added_count < kFrameCount && log.HasCapacity(kWindow)) add_request();
        }
        if (random() % 2 == 0) log.Checkpoint();  // The one that comes with `opened`.
      } else if (event < 10 && added_count < kFrameCount && log.HasCapacity(kWindow)) {
        add_request();
      } else if (event < 24 && log.HasNext(kWindow)) {
        queue.push_back(log.TakeNextRequest()->frames());
      } else if (!queue.empty()) {
        const v1::FrameSet& received = queue.front();
        for (const v1::Frame& frame : received.frames()) {
          ModelDecoder& decoder = decoders[std::stoi(frame.camera())];
          ASSERT_TRUE(decoder.Decode(frame.video())) << received.number();
          ASSERT_FALSE(decoder.has_undeclared_gap()) << received.number();
        }
        v1::TrackResponse response;
        if (live && queue.size() > 1 && received.remove().empty()) {
          response.mutable_skipped()->set_frame(received.number());
        } else if (received.number() % 11 == 3) {
          response.mutable_rejected()->set_frame(received.number());
        } else {
          response.mutable_result()->set_frame(received.number());
        }
        queue.pop_front();
        ValueOrThrow(log.RecordResponse(response));
        if (failover && random() % 8 == 0) log.Checkpoint();
      }
    }
  }
}

TEST(PacketLog, ReplayStartsAtPenultimateKeyFrameAndOtherRequestsAreUnchanged) {
  ReplayLog log({});
  for (int number = 0; number < 25; ++number) {
    const v1::FrameSet sent = TrackAndCheckpoint(MakeVideoRequest(number, 10), log);
    ASSERT_EQ(sent.frames(0).video().packets_size(), 1);
  }
  log.Rewind();
  const v1::Video video = TrackAndCheckpoint(MakeVideoRequest(25, 10), log).frames(0).video();
  EXPECT_EQ(video.packets_size(), 16);
  EXPECT_EQ(video.packets(0).pts(), 10);
  EXPECT_FALSE(video.packets(0).follows_loss());
}

TEST(PacketLog, ReplayStartsAtLastKeyFrameIfPenultimateExceedsByteLimit) {
  ReplayLog log({.max_packet_bytes = 13'500});
  for (int number = 0; number < 40; ++number) {
    log.Rewind();
    const v1::FrameSet sent = TrackAndCheckpoint(MakeVideoRequest(number, 10, 1, 1000), log);
    const int key_frame_pts = number / 10 * 10 - (number >= 10 && number % 10 < 3 ? 10 : 0);
    ASSERT_EQ(sent.frames(0).video().packets(0).pts(), key_frame_pts) << number;
  }
}

TEST(PacketLog, WithoutDisplayTimestampsKeepsKeyFrameThatHasBeenReleased) {
  ReplayLog log({});
  v1::FrameSet sent;
  for (int number = 0; number <= 155; ++number) {
    v1::TrackRequest request = MakeVideoRequest(number, 50);
    request.mutable_frames()->mutable_frames(0)->mutable_video()->clear_display_pts();
    if (number == 155) log.Rewind();
    sent = TrackAndCheckpoint(request, log);
  }
  EXPECT_EQ(sent.frames(0).video().packets(0).pts(), 50);
}

TEST(PacketLog, PacketCountIsBoundedWithoutKeyFrames) {
  ReplayLog log({});
  for (int number = 0; number < 2100; ++number)
    TrackAndCheckpoint(MakeVideoRequest(number, 0), log);
  log.Rewind();
  const v1::Video video = TrackAndCheckpoint(MakeVideoRequest(2100, 0), log).frames(0).video();
  EXPECT_LE(video.packets_size(), kMaxRetainedPackets);
  EXPECT_TRUE(video.packets(0).follows_loss());
}

TEST(PacketLog, CamerasShareTheByteLimit) {
  constexpr size_t kMaxBytes = 320'000;
  for (const bool is_outage : {false, true}) {
    ReplayLog log({.live = true, .max_packet_bytes = kMaxBytes});
    for (int number = 0; number < 100; ++number) {
      const v1::TrackRequest request = MakeVideoRequest(number, 0, 32, 1000);
      if (is_outage) {
        log.AddRequest(request);
      } else {
        log.Rewind();
        ASSERT_LE(TrackAndCheckpoint(request, log).ByteSizeLong(), kMaxBytes);
      }
      ASSERT_LE(log.packets().CountBytes(), kMaxBytes);
    }
  }
}

TEST(PacketLog, LongOutageResumesAtPenultimateKeyFrame) {
  ReplayLog log({.live = true});
  for (int number = 0; number < 1000; ++number) log.AddRequest(MakeVideoRequest(number, 100));
  const v1::Video video = log.TakeNextRequest()->frames().frames(0).video();
  EXPECT_EQ(video.packets(0).pts(), 800);
  EXPECT_EQ(video.packets_size(), 200);
}

TEST(PacketLog, ForgetsCamerasThatLeaveTheRig) {
  ReplayLog log({});
  TrackAndCheckpoint(MakeVideoRequest(0, 10, 2, 1000), log);
  EXPECT_GT(log.packets().CountBytes(), 2000);
  v1::TrackRequest request = MakeVideoRequest(1, 10);
  request.mutable_frames()->mutable_rig()->add_cameras()->set_id("0");
  TrackAndCheckpoint(request, log);
  EXPECT_THAT(log.packets().CountBytes(), testing::AllOf(testing::Gt(1000), testing::Lt(2000)));
}

TEST(PacketLog, ExplainsRejectionByServerWithoutVideoSupport) {
  for (const bool has_empty_frame : {false, true}) {
    ReplayLog log({});
    v1::TrackRequest request = MakeVideoRequest(0, 10);
    if (has_empty_frame) request.mutable_frames()->add_frames();
    log.AddRequest(request);
    log.TakeNextRequest();
    v1::TrackResponse response;
    response.mutable_rejected()->set_message("camera '0': the frame has no image");
    ValueOrThrow(log.RecordResponse(response));
    EXPECT_THAT(log.responses().front().rejected().message(),
                testing::HasSubstr(has_empty_frame ? "no image" : "too old"));
  }
}

}  // namespace
}  // namespace epipole::client
