#include "core/media/video/packet_backlog.h"

#include <gmock/gmock.h>

#include <random>

namespace epipole {
namespace {

EncodedPicture MakeBacklogPicture(int64_t pts, bool is_key) {
  return {.packets = {{.data = "x", .pts = pts, .is_key = is_key, .is_intra = is_key}}, .pts = pts};
}

TEST(PacketBacklog, OutputIsContinuousOrRestartsAtAKeyFrame) {
  std::mt19937 random(16);
  int restart_count = 0;
  for (int trial = 0; trial < 100; ++trial) {
    const int64_t key_interval = 1 + static_cast<int64_t>(random() % 60);
    PacketBacklog backlog;
    int64_t last_pts = -1;
    for (int64_t pts = 0; pts < 500; ++pts) {
      backlog.AddPicture(MakeBacklogPicture(pts, pts % key_interval == 0));
      if (random() % (1 + trial) != 0) continue;
      const EncodedPicture picture = backlog.TakePicture().value();
      ASSERT_LE(std::ssize(picture.packets), key_interval + 16);
      for (const EncodedPacket& packet : picture.packets) {
        const bool follows_gap = packet.pts != last_pts + 1;
        ASSERT_TRUE(packet.is_key || !follows_gap);
        ASSERT_EQ(packet.follows_loss, follows_gap && last_pts >= 0);
        restart_count += packet.follows_loss ? 1 : 0;
        last_pts = packet.pts;
      }
      ASSERT_EQ(last_pts, pts);
      ASSERT_EQ(picture.pts, pts);
    }
  }
  EXPECT_GT(restart_count, 100);
}

TEST(PacketBacklog, ResumesAtAKeyFrameAfterTheLimit) {
  PacketBacklog backlog;
  backlog.AddPicture(MakeBacklogPicture(0, /*is_key=*/true));
  ASSERT_TRUE(backlog.TakePicture());
  int64_t pts = 1;
  while (std::cmp_less(pts, PacketBacklog::kMaxPackets + 10))
    backlog.AddPicture(MakeBacklogPicture(pts++, /*is_key=*/false));
  EXPECT_FALSE(backlog.TakePicture());
  backlog.AddPicture(MakeBacklogPicture(pts, /*is_key=*/true));
  const EncodedPicture picture = backlog.TakePicture().value();
  ASSERT_EQ(picture.packets.size(), 1);
  EXPECT_TRUE(picture.packets[0].follows_loss);
}

}  // namespace
}  // namespace epipole
