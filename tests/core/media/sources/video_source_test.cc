// ReadRecording also checks each of these recordings as packets.
#include <random>

#include "core/media/sources/scene_reader.h"
#include "tests/core/media/sources/video_files.h"

namespace epipole {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

TEST_F(VideoFiles, ReadsEveryFrameOfCommonFormatsAtItsTime) {
  WriteClip("a.mp4", kH264);
  for (const char* name : {"a.mkv", "a.ts", "a.flv", "a.avi", "a.h264", "a.mov"})
    RunFfmpeg(absl::StrCat("-i a.mp4 -c copy ", name));
  RunFfmpeg("-i a.mp4 -c copy -movflags frag_keyframe+empty_moov fragments.mp4");
  RunFfmpeg("-i a.mp4 -c copy -output_ts_offset 5 offset.mkv");
  RunFfmpeg("-framerate 30 -i a.h264 -c copy remuxed.mp4");
  RunFfmpeg(absl::StrCat("-i a.mp4", kH264, "-x264-params open-gop=1 b_frames.avi",
                         " -q:v 1 -bf 2 mpeg4.avi -q:v 1 a.wmv -q:v 1 -bf 2 a.mpg a.y4m",
                         " -c:v libx265 -x265-params qp=8:log-level=none a.hevc"));
  for (const char* name : {"a.mp4", "a.mkv", "a.ts", "a.flv", "a.avi", "a.h264", "a.mov",
                           "fragments.mp4", "offset.mkv", "remuxed.mp4", "b_frames.avi",
                           "mpeg4.avi", "a.wmv", "a.mpg", "a.y4m", "a.hevc"}) {
    SCOPED_TRACE(name);
    const Recording recording = ReadRecording(name);
    EXPECT_EQ(recording.indices, MakeIndices(0));
    ExpectTrueTimes(recording, 30);
    EXPECT_THAT(recording.warnings, IsEmpty());
  }
}

TEST_F(VideoFiles, BareStreamTakesItsOwnRateOrElseTheRigs) {
  WriteClip("stated.h264", kH264, 60);
  WriteClip("clock_rate.h264", kH264, 1000);
  WriteClip("unstated.hevc", "-c:v libx265 -x265-params qp=8:vui-timing-info=0:log-level=none");
  WriteClip("a.mjpeg", "-q:v 1");
  ExpectTrueTimes(ReadRecording("stated.h264"), 60);
  for (const char* name : {"clock_rate.h264", "unstated.hevc", "a.mjpeg"}) {
    SCOPED_TRACE(name);
    const Recording recording = ReadRecording(name);
    EXPECT_EQ(recording.indices, MakeIndices(0));
    ExpectTrueTimes(recording, 50);
  }
}

TEST_F(VideoFiles, KeepsTimesOfVariableFrameRate) {
  for (const char* name : {"a.mp4", "a.mkv"}) {
    SCOPED_TRACE(name);
    WriteClip(name,
              absl::StrCat("-vf \"select='lt(n,20)+gt(n,40)*mod(n,3)'\" -fps_mode vfr", kH264));
    const Recording recording = ReadRecording(name);
    EXPECT_EQ(recording.images.size(), 33);
    ExpectTrueTimes(recording, 30);
    EXPECT_THAT(recording.warnings, IsEmpty());
  }
}

TEST_F(VideoFiles, EditListHidesFramesWithoutWarning) {
  for (const char* codec : {kH264, " -c:v mpeg4 -q:v 1 -g 15 "}) {
    SCOPED_TRACE(codec);
    WriteClip("a.mp4", codec);
    RunFfmpeg("-ss 0.8 -i a.mp4 -c copy trimmed.mp4");
    const Recording recording = ReadRecording("trimmed.mp4");
    EXPECT_EQ(recording.indices, MakeIndices(24));
    ExpectTrueTimes(recording, 30, 24);
    EXPECT_THAT(recording.warnings, IsEmpty());
  }
}

TEST_F(VideoFiles, StartBetweenKeyFramesKeepsTimes) {
  const std::pair<const char*, std::string> clips[] = {
      {"h264.ts", kH264},
      {"a.h264", kH264},
      {"mpeg2.ts", "-q:v 1 -g 15"},
      {"mpeg4.ts", "-c:v mpeg4 -q:v 1 -g 15"},
      {"hevc.ts", "-c:v libx265 -x265-params qp=8:keyint=15:scenecut=0:bframes=0:log-level=none"}};
  for (const auto& [name, options] : clips) {
    SCOPED_TRACE(name);
    WriteClip(name, options);
    directory_.Write(name, ReadFile(directory_ / name).substr(GetPacketOffset(name, 4)));
    const Recording recording = ReadRecording(name);
    EXPECT_EQ(recording.indices, MakeIndices(15));
    ExpectTrueTimes(recording, 30, 4);
    EXPECT_EQ(recording.images.at(0).lost_frame_count, 11);
    EXPECT_THAT(recording.warnings, IsEmpty());
  }
}

TEST_F(VideoFiles, StartAtOpenGroupOfPicturesIsNotCorruption) {
  WriteClip("a.ts", absl::StrCat(kH264, "-x264-params open-gop=1"));
  directory_.Write("a.ts", ReadFile(directory_ / "a.ts").substr(GetPacketOffset("a.ts", 13)));
  const Recording recording = ReadRecording("a.ts");
  EXPECT_EQ(recording.indices, MakeIndices(15));
  ExpectTrueTimes(recording, 30, 15);
  EXPECT_THAT(recording.warnings, IsEmpty());
}

TEST_F(VideoFiles, AudioGivesTheStartOfVideoThatWasCutAtKeyFrame) {
  WriteClip("a.mov",
            absl::StrCat("-f lavfi -i sine=d=2:samples_per_frame=147 -c:a pcm_s16le -bf 0", kH264));
  RunFfmpeg("-i a.mov -ss 0.1 -c copy cut.mkv");
  const Recording recording = ReadRecording("cut.mkv");
  EXPECT_EQ(recording.indices, MakeIndices(15));
  ExpectTrueTimes(recording, 30, 3);
  EXPECT_THAT(recording.warnings,
              testing::Contains(AllOf(HasSubstr("s before its video"), HasSubstr("--offset"))));
}

TEST_F(VideoFiles, JoinedTransportStreamsContinueInTime) {
  WriteClip("a.ts", absl::StrCat("-frames:v 30", kH264));
  WriteClip("b.ts", absl::StrCat("-ss 1", kH264));
  RunShell("cat a.ts b.ts > joined.ts");
  const Recording recording = ReadRecording("joined.ts");
  EXPECT_EQ(recording.indices, MakeIndices(0));
  ExpectTrueTimes(recording, 30);
  EXPECT_THAT(recording.warnings, ElementsAre(HasSubstr("go backwards")));
}

TEST_F(VideoFiles, CorruptTimestampDoesNotShiftLaterFrames) {
  WriteClip("a.ts", absl::StrCat(kH264, "-bf 0"));
  std::string bytes = ReadFile(directory_ / "a.ts");
  // The second byte of the PES header's timestamp.
  bytes[bytes.find(std::string_view("\0\0\1\xe0", 4), GetPacketOffset("a.ts", 20)) + 10] = 1;
  directory_.Write("a.ts", bytes);
  const Recording recording = ReadRecording("a.ts");
  EXPECT_EQ(recording.indices, MakeIndices(0));
  ExpectTrueTimes(recording, 30);
}

TEST_F(VideoFiles, CorruptPacketCostsFramesUpToNextKeyFrame) {
  WriteClip("clean.mp4", kH264);
  // Packets also give the two intact frames that a decoder confuses with those of a lost key frame.
  const std::array outputs = {VideoOutput::kPixels, VideoOutput::kPackets};
  const std::array packets = {0, 1, 7, 14, 15, 16, 29, 44, 55, 59};
  for (const auto [output, packet] : std::views::cartesian_product(outputs, packets)) {
    SCOPED_TRACE(absl::StrCat(output, " ", packet));
    const Recording clean = ReadVideo("clean.mp4", output);
    RunShell("cp clean.mp4 a.mp4");
    CorruptPacket("a.mp4", packet, 0, 4);
    const Recording recording = ReadVideo("a.mp4", output);
    ExpectTrueTimes(recording, 30);
    EXPECT_THAT(recording.warnings, ElementsAre(AllOf(HasSubstr("a.mp4"), HasSubstr("corrupt"))));
    // Decoding and display order differ by up to 2 frames.
    EXPECT_THAT(recording.indices, testing::IsSupersetOf(MakeIndices(0, std::max(packet - 2, 0))));
    EXPECT_THAT(recording.indices, testing::IsSupersetOf(MakeIndices((packet / 15 + 1) * 15)));
    for (size_t i = 0; i < recording.images.size(); ++i)
      EXPECT_EQ(cv::norm(recording.images[i].pixels, clean.images.at(recording.indices[i]).pixels),
                0)
          << i;
  }
}

TEST_F(VideoFiles, LostBytesCostFramesUpToNextKeyFrame) {
  const std::pair<const char*, std::string> clips[] = {
      {"a.ts", absl::StrCat(kH264, "-bf 0")},
      {"a.mkv", absl::StrCat(kH264, "-bf 0 -cluster_time_limit 200")}};
  for (const auto& [name, options] : clips) {
    SCOPED_TRACE(name);
    WriteClip(name, options);
    const size_t offset = GetPacketOffset(name, 19);
    const size_t length = GetPacketOffset(name, 22) - offset;
    directory_.Write(name, ReadFile(directory_ / name).replace(offset, length, length, '\0'));
    const Recording recording = ReadRecording(name);
    std::vector<int> expected = MakeIndices(0, 19);
    expected.append_range(MakeIndices(30));
    EXPECT_EQ(recording.indices, expected);
    ExpectTrueTimes(recording, 30);
    EXPECT_THAT(recording.warnings, ElementsAre(HasSubstr("from 0.63 s to 1.00 s")));
  }
}

TEST_F(VideoFiles, CorruptMotionJpegFrameCostsOnlyItself) {
  WriteClip("a.avi", "-c:v mjpeg -q:v 1");
  CorruptPacket("a.avi", 20, 0, 400);
  const Recording recording = ReadRecording("a.avi");
  EXPECT_EQ(recording.images.size(), kClipFrameCount - 1);
  ExpectTrueTimes(recording, 30);
  EXPECT_THAT(recording.warnings, ElementsAre(HasSubstr("from 0.67 s to 0.70 s")));
}

TEST_F(VideoFiles, LostFramesKeepTheirNumbersAndWarningNamesTheCamera) {
  WriteClip("a.mp4", absl::StrCat(kH264, "-bf 0"));
  CorruptPacket("a.mp4", 7, 0, 4);
  SceneReader reader = ValueOrThrow(
      SceneReader::Open({.rig = {.cameras = {{"door"}}}, .sources = {directory_ / "a.mp4"}}));
  for (int frame = 0; frame < kClipFrameCount; ++frame) {
    const auto image = ValueOrThrow(reader.ReadNext()).value()[0];
    ASSERT_EQ(image.has_value(), frame < 7 || frame >= 15) << frame;
    if (image) {
      EXPECT_NEAR(image->time_s * 30, frame, 0.01);
    }
  }
  EXPECT_FALSE(ValueOrThrow(reader.ReadNext()));
  EXPECT_THAT(reader.TakeWarnings(), ElementsAre(testing::StartsWith("camera 'door': ")));
}

TEST_F(VideoFiles, WarnsOfTruncationOnlyIfTruncated) {
  for (const char* name : {"a.mp4", "a.mkv", "a.avi", "a.flv"}) {
    SCOPED_TRACE(name);
    // The audio is longer than the video.
    WriteClip(name, absl::StrCat("-f lavfi -i sine=d=4 -movflags faststart", kH264));
    EXPECT_THAT(ReadRecording(name).warnings, IsEmpty());
    const std::string bytes = ReadFile(directory_ / name);
    const size_t offset = GetPacketOffset(name, 40);
    for (const size_t size : {offset, offset + 20}) {
      directory_.Write(name, bytes.substr(0, size));
      const Recording recording = ReadRecording(name);
      EXPECT_GE(recording.images.size(), 38);
      EXPECT_THAT(recording.warnings, ElementsAre(HasSubstr("is truncated")));
    }
  }
}

TEST_F(VideoFiles, PixelsEqualFfmpegs) {
  for (const char* options :
       {"-pix_fmt yuv420p", "-pix_fmt yuv420p -vf scale=70:38", "-pix_fmt yuv444p -vf scale=67:37",
        "-colorspace bt709 -color_primaries bt709 -color_trc bt709", "-color_range pc",
        "-pix_fmt gray",
        "-pix_fmt yuv420p10le -colorspace bt2020nc -color_primaries bt2020 -color_trc smpte2084",
        "-c:v mjpeg", "-c:v png"}) {
    WriteClip("a.mov", absl::StrCat("-frames:v 3 ", options));
    EXPECT_EQ(CompareWithFfmpeg(ReadRecording("a.mov"), "a.mov"), 0) << options;
  }
}

TEST_F(VideoFiles, DeinterlacesOneFramePerFrame) {
  for (const char* options : {",interlace=tff -c:v libx264", ",interlace=bff -c:v mpeg2video"}) {
    SCOPED_TRACE(options);
    WriteClip("a.ts", absl::StrCat("-flags +ildct+ilme -vf null", options), 60);
    const Recording recording = ReadRecording("a.ts");
    EXPECT_EQ(recording.fps, 30);
    EXPECT_NEAR(recording.images.back().time_s, 29 / 30.0, 1e-6);
    EXPECT_EQ(CompareWithFfmpeg(recording, "a.ts", "bwdif=send_frame"), 0);
    EXPECT_THAT(recording.warnings, IsEmpty());
  }
}

TEST_F(VideoFiles, AppliesRotationAndFlipsUnlessCalibratedAsStored) {
  WriteClip("a.mp4", "-frames:v 2 -pix_fmt yuv444p");
  for (const int degrees : {0, 90, 180, 270}) {
    for (const char* flip : {"", "-display_hflip"}) {
      SCOPED_TRACE(absl::StrCat(degrees, flip));
      RunFfmpeg(absl::StrCat("-display_rotation ", degrees, " ", flip, " -i a.mp4 -c copy b.mp4"));
      EXPECT_EQ(CompareWithFfmpeg(ReadRecording("b.mp4"), "b.mp4"), 0);
      EXPECT_EQ(
          CompareWithFfmpeg(ReadRecording("b.mp4", {}, /*calibrated_as_stored=*/true), "a.mp4"), 0);
    }
  }
}

TEST_F(VideoFiles, AnamorphicVideoTakesTheCamerasSize) {
  WriteClip("a.mp4", "-frames:v 2 -vf setsar=3/2");
  const auto read_size = [&](const std::string& name, int width, int height) {
    const Recording recording = ReadRecording(name, {{"cam", width, height}});
    EXPECT_EQ(recording.warnings.size(), width == 0 ? 1 : 0);
    return recording.images.at(0).pixels.size();
  };
  EXPECT_EQ(read_size("a.mp4", 64, 48), cv::Size(64, 48));
  EXPECT_EQ(read_size("a.mp4", 96, 48), cv::Size(96, 48));
  EXPECT_EQ(read_size("a.mp4", 64, 32), cv::Size(64, 32));
  EXPECT_EQ(read_size("a.mp4", 128, 48), cv::Size(64, 48));
  EXPECT_EQ(read_size("a.mp4", 0, 0), cv::Size(96, 48));
  EXPECT_EQ(CompareWithFfmpeg(ReadRecording("a.mp4", {{"cam", 96, 48}}), "a.mp4",
                              "scale=96:48:in_chroma_loc=left"),
            0);
  EXPECT_EQ(ValueOrThrow(ReadFirstFrame(directory_ / "a.mp4")).size(), cv::Size(64, 48));

  RunFfmpeg("-display_rotation 90 -i a.mp4 -c copy rotated.mp4");
  EXPECT_EQ(read_size("rotated.mp4", 48, 96), cv::Size(48, 96));
  RunFfmpeg("-i a.mp4 -c copy -aspect 8:3 container.mkv");
  EXPECT_EQ(read_size("container.mkv", 128, 48), cv::Size(128, 48));
}

TEST_F(VideoFiles, FramesKeepTheirOwnSizeWhenItChanges) {
  WriteClip("a.h264", absl::StrCat("-frames:v 30", kH264));
  WriteClip("b.h264", absl::StrCat("-ss 1 -vf crop=48:48:0:0", kH264));
  RunShell("cat a.h264 b.h264 > joined.h264");
  const Recording recording = ReadRecording("joined.h264");
  ASSERT_EQ(recording.indices, MakeIndices(0));
  EXPECT_EQ(recording.images[29].pixels.size(), cv::Size(64, 48));
  EXPECT_EQ(recording.images[30].pixels.size(), cv::Size(48, 48));
}

TEST_F(VideoFiles, DoesNotOpenOtherFiles) {
  WriteClip("a.ts", kH264);
  const std::string playlist =
      "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n" + directory_ / "a.ts" + "\n#EXT-X-ENDLIST\n";
  EXPECT_TRUE(IsInvalidArgumentWith(ReadFirstFrame(directory_.Write("list.m3u8", playlist)),
                                    {"list.m3u8", "playlists"}));
  // A concat list accepts only relative names.
  const std::filesystem::path working_directory = std::filesystem::current_path();
  std::filesystem::current_path(directory_.path());
  const auto frame =
      ReadFirstFrame(directory_.Write("list.mp4", "ffconcat version 1.0\nfile a.ts\n"));
  std::filesystem::current_path(working_directory);
  EXPECT_TRUE(IsInvalidArgumentWith(frame, {"list.mp4", "playlists"}));
}

TEST_F(VideoFiles, RejectsOversizedFramesFromHeader) {
  const std::string file = directory_.Write("a.y4m", "YUV4MPEG2 W12000 H9000 F30:1 C420\nFRAME\n");
  EXPECT_TRUE(IsInvalidArgumentWith(ReadFirstFrame(file), {"a.y4m", "12000x9000"}));
}

TEST_F(VideoFiles, RandomCorruptionGivesErrorOrIncreasingTimes) {
  std::mt19937 random(15);
  int frame_count = 0;
  for (const char* name : {"a.mp4", "a.mkv", "a.ts", "a.avi", "a.h264"}) {
    WriteClip(name, kH264);
    const std::string clean = ReadFile(directory_ / name);
    for (int trial = 0; trial < 20; ++trial) {
      std::string bytes = clean;
      for (int i = 0; i < 10; ++i) bytes[random() % bytes.size()] = static_cast<char>(random());
      const std::filesystem::path file = directory_.Write(name, bytes);
      for (const VideoOutput output : {VideoOutput::kPixels, VideoOutput::kPackets}) {
        const auto sources =
            OpenSources({&file, 1}, /*fps=*/30, {}, /*calibrated_as_stored=*/false, output);
        for (double last_s = -1; sources.ok(); ++frame_count) {
          const auto image = sources->front()->ReadNext().value_or(std::nullopt);
          if (!image) break;
          ASSERT_GT(image->time_s, std::exchange(last_s, image->time_s)) << name << trial;
        }
      }
    }
  }
  EXPECT_GT(frame_count, 2000);
}

}  // namespace
}  // namespace epipole
