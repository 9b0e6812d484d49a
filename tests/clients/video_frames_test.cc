#include "clients/cpp/video_frames.h"

#include <gmock/gmock.h>

#include "tests/clients/video_model.h"

namespace epipole::client {
namespace {

using testing::ElementsAre;

v1::VideoPacket MakeVideoPacket(int64_t pts, bool key_frame = false) {
  v1::VideoPacket packet;
  packet.set_data("data");
  packet.set_pts(pts);
  packet.set_key_frame(key_frame);
  return packet;
}

std::vector<int64_t> PopDisplayTimestamps(VideoFrameQueue& queue) {
  std::vector<int64_t> timestamps;
  for (const v1::Video& video : PopAllVideos(queue)) timestamps.push_back(video.display_pts());
  return timestamps;
}

TEST(VideoFrameQueue, EachDisplayedPictureIsReleasedByItsOwnFrame) {
  for (int seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const ModelVideo video = MakeModelVideo(1 + seed, random);
    const int64_t first_displayed = seed % 3 == 0 ? seed / 2 : 0;
    VideoFrameQueue queue(v1::VIDEO_CODEC_H265, video.reorder_depth);
    std::vector<v1::Video> frames;
    for (const v1::VideoPacket& packet : video.packets) {
      if (seed % 2 == 0) frames.append_range(PopAllVideos(queue));
      queue.Push(packet, packet.pts() >= first_displayed);
    }
    if (seed % 4 == 0) frames.append_range(PopAllVideos(queue));
    queue.Finish();
    frames.append_range(PopAllVideos(queue));

    ModelDecoder decoder(video.reorder_depth);
    int64_t pts = first_displayed;
    int packet_count = 0;
    for (const v1::Video& frame : frames) {
      ASSERT_EQ(frame.codec(), v1::VIDEO_CODEC_H265);
      ASSERT_EQ(frame.display_pts(), pts++);
      ASSERT_TRUE(decoder.Decode(frame));
      packet_count += frame.packets_size();
      ASSERT_LE(packet_count, pts + video.reorder_depth);
    }
    EXPECT_EQ(pts, std::ssize(video.packets));
    EXPECT_FALSE(decoder.has_undeclared_gap());
  }
}

TEST(VideoFrameQueue, DepthGrowsAndOnlyLatePicturesAreOmitted) {
  VideoFrameQueue queue(v1::VIDEO_CODEC_H264, 0);
  for (const int pts : {0, 4, 2, 1, 3, 8, 6, 5, 7}) queue.Push(MakeVideoPacket(pts, pts == 0));
  queue.Finish();
  EXPECT_EQ(queue.reorder_depth(), 2);
  EXPECT_THAT(PopDisplayTimestamps(queue), ElementsAre(0, 4, 5, 6, 7, 8));
}

TEST(VideoFrameQueue, RepeatedTimestampGetsFrameAndContinuesVideo) {
  for (const bool key_frame : {false, true}) {
    VideoFrameQueue queue(v1::VIDEO_CODEC_H264, 0);
    for (const int pts : {0, 1, 1, 3}) queue.Push(MakeVideoPacket(pts, key_frame));
    std::vector<int64_t> timestamps;
    for (const v1::Video& video : PopAllVideos(queue)) {
      timestamps.push_back(video.display_pts());
      ASSERT_EQ(video.packets_size(), 1);
      EXPECT_FALSE(video.packets(0).end_of_stream());
    }
    EXPECT_THAT(timestamps, ElementsAre(0, 1, 1, 3));
  }
}

TEST(VideoFrameQueue, KeyFrameWithEarlierTimestampStartsNewVideo) {
  VideoFrameQueue queue(v1::VIDEO_CODEC_H264, 1);
  for (const int pts : {10, 12, 11, 0, 2, 1}) queue.Push(MakeVideoPacket(pts, pts % 10 == 0));
  const std::vector<v1::Video> frames = PopAllVideos(queue);
  ASSERT_EQ(frames.size(), 5);
  EXPECT_TRUE(frames[1].packets().rbegin()->end_of_stream());
  EXPECT_EQ(frames[2].display_pts(), 12);
  EXPECT_THAT(frames[2].packets(), testing::IsEmpty());
  EXPECT_EQ(frames[3].display_pts(), 0);
  EXPECT_EQ(queue.reorder_depth(), 1);
}

TEST(VideoFrameQueue, ContinuesAfterTimestampsRestartWithoutKeyFrame) {
  VideoFrameQueue queue(v1::VIDEO_CODEC_H264, 0);
  for (int index = 0; index < 200; ++index) queue.Push(MakeVideoPacket(index % 100));
  EXPECT_EQ(PopDisplayTimestamps(queue).size(), 200);
  EXPECT_EQ(queue.reorder_depth(), 0);
}

TEST(MergeDroppedVideo, KeptPicturesStayDecodable) {
  for (int seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const ModelVideo video = MakeModelVideo(600, random);
    ModelDecoder decoder(video.reorder_depth);
    v1::Video dropped;
    for (v1::Video& frame : SplitIntoFrames(video)) {
      MergeDroppedVideo(std::exchange(dropped, {}), frame);
      if (random() % (1 + 2 * seed) != 0) {
        dropped = std::move(frame);
      } else {
        ASSERT_TRUE(decoder.Decode(frame)) << frame.display_pts();
      }
    }
    EXPECT_FALSE(decoder.has_undeclared_gap());
  }
}

TEST(MergeDroppedVideo, IsBoundedWithoutKeyFrames) {
  for (const size_t max_bytes : {size_t{500}, kMaxRetainedVideoBytes}) {
    v1::Video merged;
    for (int pts = 0; pts < 2200; ++pts) {
      v1::Video next;
      next.set_codec(v1::VIDEO_CODEC_H264);
      *next.add_packets() = MakeVideoPacket(pts);
      if (pts == 0) next.mutable_packets(0)->set_configuration("parameter sets");
      MergeDroppedVideo(std::move(merged), next, max_bytes);
      merged = std::move(next);
      ASSERT_LE(merged.packets_size(), kMaxRetainedPackets);
      ASSERT_LE(merged.ByteSizeLong(), max_bytes);
    }
    EXPECT_TRUE(merged.packets(0).follows_loss());
    EXPECT_EQ(merged.packets(0).configuration(), "parameter sets");
    EXPECT_EQ(merged.packets().rbegin()->pts(), 2199);
  }
}

TEST(MergeDroppedVideo, DiscardsPacketsOfAnotherCodec) {
  v1::Video dropped;
  dropped.set_codec(v1::VIDEO_CODEC_H264);
  *dropped.add_packets() = MakeVideoPacket(0);
  v1::Video next;
  next.set_codec(v1::VIDEO_CODEC_H265);
  MergeDroppedVideo(dropped, next);
  EXPECT_THAT(next.packets(), testing::IsEmpty());
}

}  // namespace
}  // namespace epipole::client
