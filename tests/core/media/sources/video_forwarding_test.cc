#include "core/media/sources/scene_reader.h"
#include "tests/core/media/sources/video_files.h"

namespace epipole {
namespace {

constexpr char kOpenGopH265[] =
    " -c:v libx265 -x265-params qp=8:keyint=15:scenecut=0:b-adapt=0:bframes=3:log-level=none ";

class VideoForwarding : public VideoFiles {
 protected:
  std::vector<EncodedPacket> ReadPackets(const std::string& name) const {
    std::vector<EncodedPacket> packets;
    for (const TimedImage& image : ReadVideo(name, VideoOutput::kPackets).images)
      packets.append_range(image.encoded.value().packets);
    return packets;
  }

  SceneReader OpenScene(const std::string& name) const {
    return ValueOrThrow(SceneReader::Open(
        {.rig = {.cameras = {{"door"}}}, .sources = {directory_ / name}}, VideoOutput::kPackets));
  }
};

TEST_F(VideoForwarding, SendsEachPacketOfCommonFormatsOnce) {
  const std::pair<const char*, std::string> codecs[] = {
      {"h264", absl::StrCat(kH264, "-bf 0")},
      {"h264", absl::StrCat(kH264, "-bf 5 -x264-params open-gop=1:b-pyramid=normal")},
      {"h264", absl::StrCat(kH264, "-bf 0 -intra-refresh 1")},
      {"hevc", kOpenGopH265}};
  for (const auto& [extension, options] : codecs) {
    const std::string bare_name = absl::StrCat("a.", extension);
    WriteClip("a.mp4", absl::StrCat("-pix_fmt yuv420p ", options));
    RunFfmpeg("-i a.mp4 -c copy a.mov -c copy a.mkv -c copy a.ts -c copy " + bare_name);
    for (const std::string name : {"a.mp4", "a.mov", "a.mkv", "a.ts", bare_name.c_str()}) {
      SCOPED_TRACE(name + options);
      EXPECT_EQ(ReadRecording(name).indices, MakeIndices(0));
      const std::vector<EncodedPacket> packets = ReadPackets(name);
      ASSERT_EQ(packets.size(), kClipFrameCount);
      EXPECT_TRUE(packets.front().is_key);
      for (const EncodedPacket& packet : packets) {
        EXPECT_EQ(packet.is_last, &packet == &packets.back());
        EXPECT_FALSE(packet.follows_loss);
      }
    }
  }
}

TEST_F(VideoForwarding, H265StartAtOpenGroupOfPicturesOmitsLeadingPictures) {
  WriteClip("a.ts", kOpenGopH265);
  directory_.Write("a.ts", ReadFile(directory_ / "a.ts").substr(GetPacketOffset("a.ts", 5)));
  EXPECT_EQ(ReadRecording("a.ts").indices, MakeIndices(15));
  EXPECT_GT(ReadPackets("a.ts").size(), 45);
}

TEST_F(VideoForwarding, FollowsAnIncreaseOfTheReorderDepth) {
  WriteClip("a.h264", absl::StrCat("-frames:v 30", kH264, "-bf 0"));
  WriteClip("b.h264", absl::StrCat("-ss 1", kH264, "-bf 5"));
  RunShell("cat a.h264 b.h264 > joined.h264");
  EXPECT_EQ(ReadRecording("joined.h264").indices, MakeIndices(0));
  EXPECT_EQ(ReadPackets("joined.h264").size(), kClipFrameCount);
}

TEST_F(VideoForwarding, DecodesOtherCodecsAndInterlacedVideoAndSaysWhy) {
  WriteClip("mpeg4.mp4", "-frames:v 2 -c:v mpeg4");
  WriteClip("interlaced.ts", "-frames:v 2 -flags +ildct+ilme -vf interlace=tff -c:v libx264");
  for (const auto& [name, reason] :
       {std::pair("mpeg4.mp4", "codec is mpeg4"), std::pair("interlaced.ts", "interlaced")}) {
    const TimedImage image = ReadVideo(name, VideoOutput::kPackets).images.at(0);
    EXPECT_FALSE(image.encoded);
    EXPECT_THAT(image.decoding_reason, testing::HasSubstr(reason));
    EXPECT_EQ(ReadVideo(name, VideoOutput::kPixels).images.at(0).decoding_reason, "");
  }
}

TEST_F(VideoForwarding, DecodesFromWhereTheVideoBecomesInterlaced) {
  WriteClip("a.ts", absl::StrCat("-frames:v 30", kH264));
  WriteClip("b.ts", absl::StrCat("-ss 1 -vf setfield=tff -flags +ildct+ilme", kH264));
  RunShell("cat a.ts b.ts > joined.ts");
  const Recording recording = ReadVideo("joined.ts", VideoOutput::kPackets);
  ASSERT_EQ(recording.indices, MakeIndices(0));
  ExpectTrueTimes(recording, 30);
  EXPECT_TRUE(recording.images[29].encoded);
  EXPECT_FALSE(recording.images[30].encoded);
}

TEST_F(VideoForwarding, StatesRotationAndResamplingAsGeometry) {
  WriteClip("a.mp4", "-frames:v 2 -vf setsar=3/2");
  RunFfmpeg("-display_rotation 90 -i a.mp4 -c copy b.mp4");
  const EncodedPicture picture =
      ReadVideo("b.mp4", VideoOutput::kPackets, {{"cam", 48, 96}}).images.at(0).encoded.value();
  EXPECT_EQ(picture.size, cv::Size(48, 96));
  EXPECT_THAT(picture.geometry, testing::FieldsAre(cv::Size(96, 48), true, false, true));
}

TEST_F(VideoForwarding, SkipToSendsOnlyThePacketsFromTheLastKeyFrame) {
  for (const char* options : {kH264, kOpenGopH265}) {
    WriteClip("a.mp4", options);
    for (const int first_frame : {1, 14, 15, 29, 30, 37, 59}) {
      SCOPED_TRACE(absl::StrCat(options, first_frame));
      SceneReader reader = OpenScene("a.mp4");
      ValueOrThrow(reader.SkipTo(first_frame));
      PreviewDecoder decoder;
      std::vector<int> indices;
      int packet_count = 0;
      while (const auto images = ValueOrThrow(reader.ReadNext())) {
        const EncodedPicture& picture = images->at(0).value().encoded.value();
        indices.push_back(DecodeFrameIndex(decoder.DecodePicture(picture)));
        packet_count += static_cast<int>(picture.packets.size());
      }
      EXPECT_EQ(indices, MakeIndices(first_frame));
      // Up to 3 leading pictures follow the key frame.
      EXPECT_LE(packet_count, kClipFrameCount - first_frame / 15 * 15 + 3);
    }
  }
}

TEST_F(VideoForwarding, SkipToFailsTooFarAfterTheKeyFrame) {
  RunFfmpeg("-f lavfi -i color=s=16x16 -frames:v 2100 -preset ultrafast -g 9999 a.mp4");
  EXPECT_TRUE(OpenScene("a.mp4").SkipTo(2000).ok());
  EXPECT_TRUE(absl::IsResourceExhausted(OpenScene("a.mp4").SkipTo(2090)));
}

}  // namespace
}  // namespace epipole
