#include "core/media/video/stream_decoder.h"

#include <filesystem>
#include <opencv2/core.hpp>
#include <random>
#include <ranges>

#include "core/media/image/device_image.h"
#include "tests/support/encoded_clip.h"
#include "tests/support/expect.h"

namespace epipole {
namespace {

constexpr int kStreamFrameCount = 36;  // With key frames at 0, 12 and 24.

// Every image differs from the others, and is cheap to predict from them.
EncodedClip EncodePattern(const EncodedClip::Options& options, cv::Size size = {96, 66}) {
  std::vector<cv::Mat> images;
  for (int index = 0; index < kStreamFrameCount; ++index) {
    cv::Mat_<cv::Vec3b> image(size);
    for (int y = 0; y < size.height; ++y) {
      for (int x = 0; x < size.width; ++x) {
        const double level = 100 + index + 60 * std::sin((x + index) / 5.0) * std::cos(y / 7.0);
        image(y, x) = cv::Vec3d(level + x / 3.0, level, level + 40 - y);
      }
    }
    images.push_back(image);
  }
  return EncodedClip::Encode(images, options);
}

// Sends a clip's packets to a decoder, as a client does.
class ClipSender {
 public:
  explicit ClipSender(const EncodedClip& clip, size_t max_bytes = SIZE_MAX, bool use_gpu = false)
      : clip_(&clip),
        decoder_({clip.is_h265 ? VideoCodec::kH265 : VideoCodec::kH264, use_gpu,
                  [this, max_bytes](size_t bytes) -> absl::StatusOr<std::shared_ptr<const void>> {
                    if (reserved_bytes + bytes > max_bytes) return InvalidArgument("no memory");
                    reserved_bytes += bytes;
                    return std::shared_ptr<const void>(
                        this, [this, bytes](const void*) { reserved_bytes -= bytes; });
                  }}) {}

  void SetClip(const EncodedClip& clip) { clip_ = &clip; }
  StreamDecoder& decoder() { return decoder_; }

  void Send(const EncodedClip::Packet& packet, const PictureRequest& request,
            bool follows_loss = false) {
    decoder_.DecodePacket({packet.data, packet.pts, packet.is_key,
                           packet.is_key ? clip_->configuration : "", follows_loss},
                          request);
  }

  // Returns the index of the clip's picture that equals the requested one, or -1 if there is none.
  int TakeIndex(const PictureRequest& request) {
    const auto image = decoder_.TakePicture(request);
    if (!image.ok()) last_error = image.status().message();
    if (!image.ok() || !*image) return -1;
    EXPECT_EQ((*image)->format, PixelFormat::kI420);
    const cv::Mat luma = (*image)->pixels();
    for (size_t i = 0; i < clip_->luma.size(); ++i) {
      if (luma.size() == clip_->luma[i].size() && cv::norm(luma, clip_->luma[i]) == 0)
        return static_cast<int>(i);
    }
    ADD_FAILURE() << "the picture is corrupt";
    return -1;
  }

  // Requests the pictures from `first` to before `end`, and returns those that are missing.
  std::vector<int> FindMissing(int first = 0, int end = kStreamFrameCount) {
    std::vector<int> missing;
    for (int pts = first; pts < end; ++pts) {
      for (const EncodedClip::Packet& packet : clip_->GetPacketsFor(pts)) Send(packet, {pts});
      const int index = TakeIndex({pts});
      if (index < 0) missing.push_back(pts);
      EXPECT_TRUE(index < 0 || index == pts) << pts;
    }
    return missing;
  }

  size_t reserved_bytes = 0;
  std::string last_error;

 private:
  const EncodedClip* clip_;
  StreamDecoder decoder_;
};

std::vector<int> MakeIndexRange(int first, int end) {
  return {std::from_range, std::views::iota(first, end)};
}

class StreamDecoderCodings : public testing::TestWithParam<EncodedClip::Options> {
 protected:
  EncodedClip clip_ = EncodePattern(GetParam());
};

INSTANTIATE_TEST_SUITE_P(
    , StreamDecoderCodings,
    testing::Values(EncodedClip::Options{.is_annex_b = true},
                    EncodedClip::Options{.b_frame_count = 3},
                    EncodedClip::Options{.b_frame_count = 3, .is_open_gop = true},
                    EncodedClip::Options{.is_h265 = true, .is_annex_b = true},
                    EncodedClip::Options{.is_h265 = true, .b_frame_count = 3},
                    EncodedClip::Options{.is_h265 = true, .b_frame_count = 3, .is_open_gop = true}),
    [](const auto& info) {
      return absl::StrCat(info.param.is_h265 ? "H265" : "H264",
                          info.param.b_frame_count > 0 ? "WithBFrames" : "",
                          info.param.is_open_gop ? "OpenGop" : "");
    });

TEST_P(StreamDecoderCodings, ReturnsEachRequestedPictureForAnyLookahead) {
  EXPECT_THAT(ClipSender(clip_).FindMissing(), testing::IsEmpty());
  // Without a usable GPU, this falls back to the CPU.
  EXPECT_THAT(ClipSender(clip_, SIZE_MAX, /*use_gpu=*/!std::filesystem::exists("/dev/nvidiactl"))
                  .FindMissing(),
              testing::IsEmpty());
  for (const size_t lookahead : {0, 1, 16}) {
    ClipSender sender(clip_);
    size_t next = 0;
    for (int pts = 0; pts < kStreamFrameCount; ++pts) {
      const size_t end = std::min(clip_.FindPacket(pts) + 1 + lookahead, clip_.packets.size());
      for (; next < end; ++next) sender.Send(clip_.packets[next], {pts});
      if (pts % 5 == 4) continue;  // As if an edit list hid it.
      EXPECT_EQ(sender.TakeIndex({pts}), pts) << lookahead;
      EXPECT_EQ(sender.TakeIndex({pts}), pts) << "a second request";
    }
  }
}

TEST_P(StreamDecoderCodings, ReleasesPicturesInDisplayOrderWithoutTimestamps) {
  ClipSender sender(clip_);
  std::vector<int> indices;
  for (EncodedClip::Packet packet : clip_.packets) {
    packet.pts = 0;
    sender.Send(packet, {});
    if (const int index = sender.TakeIndex({}); index >= 0) indices.push_back(index);
  }
  const int delay = GetParam().b_frame_count > 0 ? 2 : 0;
  EXPECT_EQ(indices, MakeIndexRange(0, kStreamFrameCount - delay));
  EXPECT_EQ(sender.last_error.contains("B-frames"), delay > 0);
  sender.decoder().DecodePacket({.ends_stream = true}, {});
  EXPECT_EQ(sender.TakeIndex({}), delay > 0 ? kStreamFrameCount - 1 : -1);
}

TEST_P(StreamDecoderCodings, StartsAtTheNextKeyFrame) {
  for (int first = 1; first < 8; first += 2) {
    ClipSender sender(clip_);
    EXPECT_EQ(sender.FindMissing(first), MakeIndexRange(first, 12));
    EXPECT_THAT(sender.last_error, testing::HasSubstr("no key frame"));
  }
}

TEST_P(StreamDecoderCodings, DetectsEveryUnreportedLossAndRecoversAtAKeyFrame) {
  for (size_t lost = 1; lost < clip_.FindPacket(24); ++lost) {
    SCOPED_TRACE(lost);
    EncodedClip damaged = clip_;
    const int lost_pts = static_cast<int>(clip_.packets[lost].pts);
    damaged.packets.erase(damaged.packets.begin() + static_cast<ptrdiff_t>(lost));
    const std::vector<int> missing = ClipSender(damaged).FindMissing();
    ASSERT_THAT(missing, testing::Contains(lost_pts));
    EXPECT_GE(missing.front(), lost_pts - GetParam().b_frame_count);
    EXPECT_LT(missing.back(), lost < clip_.FindPacket(12) ? 12 : 24);
  }
}

TEST_P(StreamDecoderCodings, ContinuesAtAKeyFrameAfterAGapOrRestart) {
  for (const bool is_reported : {false, true}) {
    for (const int key_pts : {0, 24}) {
      ClipSender sender(clip_);
      ASSERT_THAT(sender.FindMissing(0, 6), testing::IsEmpty());
      const size_t key_index = clip_.FindPacket(key_pts);
      for (size_t i = key_index; i < key_index + 10; ++i)
        sender.Send(clip_.packets[i], {key_pts}, is_reported && i == key_index);
      for (int pts = key_pts; pts < key_pts + 5; ++pts) EXPECT_EQ(sender.TakeIndex({pts}), pts);
    }
  }
}

TEST_P(StreamDecoderCodings, OmitsPicturesFromACorruptPacketToTheNextKeyFrame) {
  // A truncated H.265 slice may decode without an error, so its header is damaged instead.
  std::string& data = clip_.packets[1].data;
  const size_t offset = !clip_.is_h265 ? data.size() / 2 : GetParam().is_annex_b ? 13 : 6;
  data.replace(offset, std::string::npos, data.size() - offset, '\x7f');
  ClipSender sender(clip_);
  EXPECT_EQ(sender.FindMissing(), MakeIndexRange(1, 12));
  EXPECT_THAT(sender.last_error, testing::HasSubstr("cannot be decoded"));
}

TEST_P(StreamDecoderCodings, FollowsAChangeOfSize) {
  const EncodedClip larger = EncodePattern(GetParam(), {160, 98});
  ClipSender sender(clip_);
  EXPECT_THAT(sender.FindMissing(0, 8), testing::IsEmpty());
  sender.SetClip(larger);
  EXPECT_THAT(sender.FindMissing(), testing::IsEmpty());
}

TEST_P(StreamDecoderCodings, RecoversFromRandomDamageInBoundedMemory) {
  std::mt19937 random(5);
  for (int trial = 0; trial < 60; ++trial) {
    ClipSender sender(clip_, /*max_bytes=*/64 << 20);
    for (EncodedClip::Packet packet : clip_.packets) {
      for (int count = static_cast<int>(random() % 6) - 3; count > 0; --count)
        packet.data[random() % std::min<size_t>(packet.data.size(), 90)] ^= 1 << random() % 8;
      sender.Send(packet, {packet.pts - 3});
      sender.decoder().TakePicture({packet.pts - 3}).IgnoreError();
    }
    sender.decoder().DecodePacket({.ends_stream = true}, {});
    EXPECT_THAT(sender.FindMissing(), testing::IsEmpty()) << trial;
  }
}

TEST(StreamDecoder, KeepsEveryPictureIfTheStreamStatesNoReorderDepth) {
  EncodedClip clip = EncodePattern({.b_frame_count = 3, .is_annex_b = true});
  for (EncodedClip::Packet& packet : clip.packets) {
    if (!packet.is_key) continue;
    // The depth is among the last fields of the SPS, which precedes the PPS.
    packet.data.erase(packet.data.find(std::string_view("\0\0\0\1\x68", 5)) - 3, 3);
  }
  ASSERT_EQ(ValueOrThrow(BitstreamParser(VideoCodec::kH264).ParsePacket(clip.packets[0].data))
                ->reorder_depth,
            0);
  EXPECT_THAT(ClipSender(clip).FindMissing(), testing::IsEmpty());

  ClipSender sender(clip);
  std::vector<int> indices;
  for (const EncodedClip::Packet& packet : clip.packets) {
    sender.Send(packet, {});
    if (const int index = sender.TakeIndex({}); index >= 0) indices.push_back(index);
  }
  EXPECT_TRUE(std::ranges::is_sorted(indices));
  EXPECT_THAT(indices, testing::IsSupersetOf(MakeIndexRange(4, kStreamFrameCount - 2)));
}

TEST(StreamDecoder, AcceptsSlicesWeightsAndScalingListsWithoutReportingALoss) {
  for (const char* parameters :
       {"slices=3:ref=8:weightp=2:cqm=jvt:bframes=5:b-pyramid=strict",
        "nal-hrd=vbr:vbv-maxrate=900:vbv-bufsize=900:bitrate=500:cabac=0:bframes=2:sar=7/5",
        "keyint=1", "intra-refresh=1:keyint=6:bframes=0:ref=1"}) {
    const EncodedClip clip = EncodePattern({.ffmpeg_arguments = {"-x264-params", parameters}});
    EXPECT_THAT(ClipSender(clip).FindMissing(), testing::IsEmpty()) << parameters;
  }
  const EncodedClip clip = EncodePattern(
      {.is_h265 = true,
       .ffmpeg_arguments = {"-x265-params", "temporal-layers=3:slices=2:ctu=16:log-level=error"}});
  EXPECT_THAT(ClipSender(clip).FindMissing(), testing::IsEmpty());
}

TEST(StreamDecoder, GivesTheColoursOfARecordingInEveryFormat) {
  const std::vector<std::pair<EncodedClip::Options, PixelFormat>> cases = {
      {{.ffmpeg_arguments = {"-colorspace", "bt709"}}, PixelFormat::kI420},
      {{.ffmpeg_arguments = {"-color_range", "pc"}}, PixelFormat::kI420},
      {{.ffmpeg_arguments = {"-colorspace", "smpte240m"}}, PixelFormat::kBgr},
      {{.ffmpeg_arguments = {"-pix_fmt", "yuv422p"}}, PixelFormat::kBgr},
      {{.ffmpeg_arguments = {"-pix_fmt", "yuv444p"}}, PixelFormat::kBgr},
      {{.ffmpeg_arguments = {"-flags", "+ildct"}}, PixelFormat::kBgr},
      {{.is_h265 = true, .ffmpeg_arguments = {"-pix_fmt", "yuv420p10le"}}, PixelFormat::kBgr},
      {{.is_h265 = true, .ffmpeg_arguments = {"-pix_fmt", "gray"}}, PixelFormat::kBgr}};
  for (const auto& [options, format] : cases) {
    SCOPED_TRACE(options.ffmpeg_arguments[1]);
    const EncodedClip clip = EncodePattern(options, {96, 68});
    ClipSender sender(clip);
    for (int pts = 0; pts < 3; ++pts) {
      sender.Send(clip.packets[pts], {pts});
      const Image image = ValueOrThrow(sender.decoder().TakePicture({pts})).value();
      EXPECT_EQ(image.format, format);
      const cv::Mat bgr = ValueOrThrow(ConvertToBgr(image));
      EXPECT_LT(cv::norm(bgr, clip.bgr[pts], cv::NORM_L1) / (3.0 * bgr.total()), 1.5);
    }
  }
}

TEST(StreamDecoder, AppliesTheGeometry) {
  const EncodedClip clip = EncodePattern({});
  ClipSender sender(clip);
  sender.Send(clip.packets[0], {0});
  const auto take_pixels = [&](const PictureRequest& request) {
    return ValueOrThrow(sender.decoder().TakePicture(request))->pixels();
  };
  cv::Mat rotated;
  cv::rotate(clip.bgr[0], rotated, cv::ROTATE_90_CLOCKWISE);
  EXPECT_EQ(cv::norm(take_pixels({.pts = 0, .orientation = {true, true}}), rotated), 0);
  EXPECT_EQ(take_pixels({.pts = 0, .scaled_size = {128, 66}, .orientation = {true}}).size(),
            cv::Size(66, 128));
  EXPECT_EQ(take_pixels({.pts = 0, .scaled_size = {96, 66}}).channels(), 1) << "not converted";
}

TEST(StreamDecoder, ReservesMemoryBeforeDecodingAndBoundsHeldPictures) {
  const EncodedClip clip = EncodePattern({});
  ClipSender refused(clip, /*max_bytes=*/1 << 20);
  EXPECT_EQ(refused.FindMissing(), MakeIndexRange(0, kStreamFrameCount));
  EXPECT_THAT(refused.last_error, testing::HasSubstr("its decoder needs 4 MiB: no memory"));
  EXPECT_EQ(refused.reserved_bytes, 0);
  EXPECT_EQ(refused.decoder().IsOnGpu(), std::nullopt);

  ClipSender sender(clip);
  std::vector<size_t> reserved_bytes;
  for (int round = 0; round < 3; ++round) {
    for (const EncodedClip::Packet& packet : clip.packets)
      sender.Send(packet, {.is_decode_only = true});
    reserved_bytes.push_back(sender.reserved_bytes);
  }
  EXPECT_EQ(reserved_bytes[0], reserved_bytes[2]);
  EXPECT_EQ(sender.TakeIndex({20}), 20);
  EXPECT_EQ(sender.TakeIndex({5}), -1);
  EXPECT_THAT(sender.last_error, testing::HasSubstr("no picture has display_pts 5"));
}

TEST(StreamDecoder, KeepsDecodingIfItsReservationCannotGrow) {
  const EncodedClip clip = EncodePattern({.b_frame_count = 3});
  ClipSender unlimited(clip);
  unlimited.Send(clip.packets[0], {0});
  ClipSender sender(clip, /*max_bytes=*/unlimited.reserved_bytes);
  EXPECT_THAT(sender.FindMissing(), testing::IsEmpty());
  // Only the pictures that are sent too far ahead are dropped.
  for (size_t i = 0; i < clip.FindPacket(12); ++i) sender.Send(clip.packets[i], {0});
  for (int pts = 0; pts < 4; ++pts) EXPECT_EQ(sender.TakeIndex({pts}), pts < 3 ? pts : -1);
  EXPECT_EQ(sender.decoder().IsOnGpu(), false);
}

TEST(StreamDecoder, LimitsOrReservesMetadataParameterSetsAndPackets) {
  const EncodedClip clip = EncodePattern({.is_annex_b = true});
  const std::string& key_frame = clip.packets[0].data;
  const std::string start_code("\0\0\1", 3);
  BitstreamParser parser(VideoCodec::kH264);
  const auto with_metadata =
      ValueOrThrow(parser.ParsePacket(start_code + "\6" + std::string(100'000, 'x') + key_frame));
  EXPECT_LT(with_metadata->annex_b.size(), key_frame.size());
  std::string sets;
  for (int i = 0; i < 20; ++i) sets += start_code + "\7" + std::string(4000, 'x');
  EXPECT_TRUE(IsInvalidArgumentWith(parser.ParsePacket(sets), {"over 65536 bytes"}));
  EXPECT_TRUE(IsInvalidArgumentWith(parser.Configure(sets), {"over 65536 bytes"}));

  ClipSender sender(clip, /*max_bytes=*/8 << 20);
  sender.Send({key_frame + std::string(1 << 20, 'x'), 0, 0, true}, {0});
  EXPECT_EQ(sender.TakeIndex({0}), -1);
  EXPECT_THAT(sender.last_error, testing::HasSubstr("no memory"));

  size_t reserved_bytes = 0;
  DecoderMemory memory([&](size_t bytes) {
    reserved_bytes += bytes;
    return std::shared_ptr<const void>();
  });
  CodedPicture picture{.format = {.width = 1920, .height = 1088, .reference_count = 1}};
  ValueOrThrow(memory.Open(picture, /*use_gpu=*/true, /*held_bytes=*/0));
  EXPECT_GT(reserved_bytes, (1 + 5 + 1 + 5) * size_t{1920 * 1088 * 3 / 2});
  reserved_bytes = 0;
  picture.picture_parameter_ids.set();
  ValueOrThrow(memory.ReserveForPacket(picture));
  EXPECT_GT(reserved_bytes, 256 * 176'000);
}

// `bits` has a character for each bit, and is padded with zeros.
std::string MakeNalUnit(char header, std::string bits) {
  std::erase(bits, ' ');
  bits.resize((bits.size() + 7) / 8 * 8, '0');
  std::string nal_unit = {0, 0, 1, header};
  for (size_t i = 0; i < bits.size(); i += 8)
    nal_unit += static_cast<char>(std::stoi(bits.substr(i, 8), nullptr, 2));
  return nal_unit;
}

TEST(StreamDecoder, GivesAFrameThePtsOfItsFirstField) {
  // A 16 x 32 frame whose fields are one uncompressed macroblock each; x264 codes no fields.
  const std::string macroblock = std::string(256, 100) + std::string(129, '\x80');
  const std::string top_field =
      MakeNalUnit(0x67, "01001101 00000000 00011110 1 1 011 010 0 1 1 0 0 1 0 0 1") +
      MakeNalUnit(0x68, "1 1 0 0 1 1 1 0 00 1 1 1 0 0 0 1") +
      MakeNalUnit(0x65, "1 0001000 1 0000 1 0 1 0 0 1 000011010") + macroblock;
  const std::string bottom_field =
      MakeNalUnit(0x61, "1 0001000 1 0000 1 1 0 1 000011010") + macroblock;
  const EncodedClip clip = {};
  ClipSender sender(clip);
  sender.Send({top_field, 10, 10, true}, {10});
  sender.Send({bottom_field, 11, 11}, {10});
  const cv::Mat pixels = ValueOrThrow(sender.decoder().TakePicture({10}))->pixels();
  EXPECT_EQ(pixels.size(), cv::Size(16, 32));
  EXPECT_NEAR(cv::mean(pixels)[0], 98, 3);
}

TEST(StreamDecoder, RefusesAnOversizedPictureBeforeAllocatingIt) {
  EncodedClip clip = {};
  // A baseline SPS of 1024 x 1024 macroblocks, a PPS, and the start of an IDR slice.
  using std::string_literals::operator""s;
  clip.packets = {
      {"\0\0\1\x67\x42\0\x1e\xda\0\x10\0\0\x80\x19\0\0\1\x68\xce\x38\x80"
       "\0\0\1\x65\x88\x84\x21\xa0"s,
       0, 0, true}};
  ClipSender sender(clip);
  EXPECT_THAT(sender.FindMissing(0, 1), testing::ElementsAre(0));
  EXPECT_THAT(sender.last_error, testing::HasSubstr("the size is 16384x16384"));
  EXPECT_EQ(sender.reserved_bytes, 0);
}

}  // namespace
}  // namespace epipole
