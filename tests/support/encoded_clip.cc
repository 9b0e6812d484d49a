#include "tests/support/encoded_clip.h"

#include <ranges>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "core/media/video/frame_converter.h"
#include "core/media/video/video_decoder.h"
#include "tests/support/expect.h"
#include "tests/support/process.h"

namespace epipole {
namespace {

constexpr AVRational kClipFramePeriod = {1, 30};

void RunEncoder(std::span<const cv::Mat> images, const EncodedClip::Options& options,
                const TempDirectory& directory, const std::string& output) {
  std::string pixels;
  for (const cv::Mat& image : images) pixels.append(image.ptr<char>(), 3 * image.total());
  std::vector<std::string> arguments = absl::StrSplit(
      absl::StrFormat(
          "ffmpeg -nostdin -v error -f rawvideo -pix_fmt bgr24 -s %1$dx%2$d -r 30 -i - "
          "-pix_fmt yuv420p -c:v libx%3$d -x%3$d-params "
          "qp=16:scenecut=0:b-adapt=0:keyint=%4$d:min-keyint=%4$d:bframes=%5$d:open-gop=%6$d:%7$s",
          images[0].cols, images[0].rows, options.is_h265 ? 265 : 264, options.key_frame_interval,
          options.b_frame_count, options.is_open_gop,
          options.is_h265 ? "pools=none:frame-threads=1:log-level=error" : "threads=1"),
      ' ');
  *std::ranges::find(arguments, "-") = directory.Write("images", pixels);
  arguments.append_range(options.ffmpeg_arguments);
  arguments.push_back(output);
  Process process(arguments);
  if (process.Wait() != 0) throw std::runtime_error(process.err());
}

}  // namespace

EncodedClip EncodedClip::Encode(std::span<const cv::Mat> images, const Options& options) {
  const TempDirectory directory;
  const std::string file = directory / (options.is_annex_b ? "clip.ts" : "clip.mp4");
  RunEncoder(images, options, directory, file);

  InitialiseFfmpeg();
  AVFormatContext* opened = nullptr;
  const int result = avformat_open_input(&opened, file.c_str(), nullptr, nullptr);
  const AvInputPtr input(opened);
  if (result < 0 || avformat_find_stream_info(opened, nullptr) < 0) throw std::runtime_error(file);
  const AVStream& stream = *input->streams[0];
  EncodedClip clip{options.is_h265};
  if (!options.is_annex_b) {
    clip.configuration.assign(reinterpret_cast<const char*>(stream.codecpar->extradata),
                              stream.codecpar->extradata_size);
  }
  const auto to_index = [&](int64_t time) {
    return av_rescale_q(time - stream.start_time, stream.time_base, kClipFramePeriod);
  };
  VideoDecoder decoder = ValueOrThrow(VideoDecoder::Open(*stream.codecpar, /*thread_count=*/1));
  std::vector<Picture> pictures;
  for (const AvPacketPtr packet(av_packet_alloc()); av_read_frame(opened, packet.get()) >= 0;
       av_packet_unref(packet.get())) {
    clip.packets.push_back({std::string(reinterpret_cast<const char*>(packet->data), packet->size),
                            to_index(packet->pts), to_index(packet->dts),
                            (packet->flags & AV_PKT_FLAG_KEY) != 0});
    pictures.append_range(decoder.Decode(*packet));
  }
  pictures.append_range(decoder.Flush());
  FrameConverter converter({}, /*thread_count=*/1);
  for (const Picture& picture : pictures) {
    const AVFrame& frame = *picture.frame;
    clip.luma.push_back(
        cv::Mat(frame.height, frame.width, CV_8U, frame.data[0], frame.linesize[0]).clone());
    clip.bgr.push_back(ValueOrThrow(converter.Convert(picture)));
  }
  return clip;
}

size_t EncodedClip::FindPacket(int64_t pts) const {
  return std::ranges::find(packets, pts, &Packet::pts) - packets.begin();
}

std::vector<EncodedClip::Packet> EncodedClip::GetPacketsFor(int64_t pts) const {
  const auto is_due = [&](const Packet& packet) { return std::max<int64_t>(packet.dts, 0) == pts; };
  return {std::from_range, packets | std::views::filter(is_due)};
}

}  // namespace epipole
