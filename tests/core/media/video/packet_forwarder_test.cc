// The rules for live cameras. The tests in ../sources cover recordings.
#include "core/media/video/packet_forwarder.h"

#include "core/media/video/container.h"
#include "tests/core/media/sources/video_files.h"

namespace epipole {
namespace {

class LiveForwarding : public VideoFiles {
 protected:
  // Forwards the packets from `first` to before `end` as one connection. The packet `lost` is
  // omitted, and the next is flagged as Connection does. Returns the frame indices that decode.
  std::vector<int> ForwardConnection(const std::string& name, int first, int end, int lost = -2) {
    const auto container = ValueOrThrow(Container::Open(directory_ / name));
    ValueOrThrow(forwarder_.StartStream(*container->stream().codecpar));
    std::vector<ForwardedPicture> pictures;
    for (int index = 0; index < end; ++index) {
      const AvPacketPtr packet = container->ReadPacket();
      if (index == lost + 1) packet->flags |= AV_PKT_FLAG_CORRUPT;
      if (index >= first && index != lost) ValueOrThrow(forwarder_.AddPacket(*packet, pictures));
    }
    std::vector<int> indices;
    for (const auto& [picture, encoded] : pictures) {
      if (!encoded) continue;
      EXPECT_GT(encoded->pts, std::exchange(last_pts_, encoded->pts));
      indices.push_back(DecodeFrameIndex(decoder_.DecodePicture(*encoded)));
    }
    return indices;
  }

  PacketForwarder forwarder_{/*is_live=*/true};
  PreviewDecoder decoder_;
  int64_t last_pts_ = INT64_MIN;
};

TEST_F(LiveForwarding, StartsAtAKeyFrameAndAddsNoDelayWithoutBFrames) {
  WriteClip("a.ts", absl::StrCat(kH264, "-bf 0"));
  EXPECT_EQ(ForwardConnection("a.ts", 4, 20), MakeIndices(15, 20));
}

TEST_F(LiveForwarding, ContinuesAfterReconnectionsThatChangeTheCodec) {
  WriteClip("h264.ts", kH264);
  WriteClip("h265.ts", "-c:v libx265 -x265-params qp=8:keyint=15:scenecut=0:log-level=none");
  // Two pictures remain in the decoder when a connection ends.
  EXPECT_EQ(ForwardConnection("h264.ts", 0, 22), MakeIndices(0, 20));
  EXPECT_EQ(ForwardConnection("h264.ts", 3, 37), MakeIndices(15, 35));
  EXPECT_EQ(ForwardConnection("h265.ts", 3, 60), MakeIndices(15, 58));
  EXPECT_EQ(ForwardConnection("h264.ts", 0, 22), MakeIndices(0, 20));
}

TEST_F(LiveForwarding, DropsFramesFromALossToTheNextKeyFrame) {
  WriteClip("a.ts", absl::StrCat(kH264, "-bf 0"));
  std::vector<int> expected = MakeIndices(0, 20);
  expected.append_range(MakeIndices(30));
  EXPECT_EQ(ForwardConnection("a.ts", 0, 60, /*lost=*/20), expected);
}

}  // namespace
}  // namespace epipole
