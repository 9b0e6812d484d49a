#include "core/media/video/connection.h"

#include <chrono>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "core/media/video/source_url.h"

namespace epipole::live {
namespace {

constexpr double kOpenTimeoutSeconds = 10;
constexpr double kReadTimeoutSeconds = 5;

}  // namespace

Connection::Connection(const std::string& source, const std::string& trusted_pem,
                       std::function<bool()> is_cancelled)
    : verifier_(GetUrlHost(source), trusted_pem), is_cancelled_(std::move(is_cancelled)) {}

absl::Status Connection::ConvertError(int error) const {
  if (!verifier_.failure().empty()) {
    return InvalidArgument("its certificate is not trusted (", verifier_.failure(),
                           "); to trust the camera's own, pass --camera-cert FILE");
  }
  switch (error) {
    case AVERROR_HTTP_UNAUTHORIZED:
    case AVERROR_HTTP_FORBIDDEN:
      return InvalidArgument("the camera rejected the user name or password");
    case AVERROR_PROTOCOL_NOT_FOUND:
      return InvalidArgument(
          "the protocol is unknown; use rtsp, rtsps, rtmp, http, https, tcp or udp");
    case AVERROR_EXIT:
      return absl::UnavailableError("the camera does not respond");
    case AVERROR_EOF:
      return absl::UnavailableError("the stream ended");
    default:
      return absl::UnavailableError(FormatAvError(error));
  }
}

double GetNowSeconds() {
  // Unix time at the first call, advanced by the monotonic clock.
  static const auto start = std::pair(absl::Now(), std::chrono::steady_clock::now());
  return absl::ToDoubleSeconds(start.first - absl::UnixEpoch()) +
         std::chrono::duration<double>(std::chrono::steady_clock::now() - start.second).count();
}

absl::StatusOr<std::unique_ptr<Connection>> Connection::Open(const std::string& source,
                                                             const std::string& trusted_pem,
                                                             std::function<bool()> is_cancelled) {
  InitialiseFfmpeg();
  std::unique_ptr<Connection> connection(
      new Connection(source, trusted_pem, std::move(is_cancelled)));
  connection->deadline_s_ = GetNowSeconds() + kOpenTimeoutSeconds;
  AVFormatContext* format = avformat_alloc_context();
  const auto should_interrupt = [](void* opaque) -> int {
    const auto& self = *static_cast<Connection*>(opaque);
    return self.is_cancelled_() || GetNowSeconds() > self.deadline_s_;
  };
  format->interrupt_callback = {should_interrupt, connection.get()};

  const bool is_device = !IsUrl(source);
  const size_t name_end = source.find(is_device ? "?" : "://");
  AVDictionary* options = nullptr;
  std::string address = source;
  if (is_device) {
    format->flags |= AVFMT_FLAG_NONBLOCK;  // A device's read is not interrupted otherwise.
    address = source.substr(0, name_end);
    if (name_end != std::string::npos) {
      av_dict_parse_string(&options, source.c_str() + name_end + 1, "=", "&", 0);
    }
  } else {
    address = absl::AsciiStrToLower(source.substr(0, name_end)) + source.substr(name_end);
    av_dict_set(&options, "rtsp_flags", "prefer_tcp", 0);  // UDP loses parts of large frames.
    av_dict_set(&options, "allowed_media_types", "video", 0);
    av_dict_set(&options, "tls_verify", "1", 0);
    // A redirect or a playlist must not lead to an unverified connection.
    if (address.starts_with("https:")) av_dict_set(&options, "protocol_blacklist", "http", 0);
  }
  const int error = avformat_open_input(
      &format, address.c_str(), is_device ? av_find_input_format("v4l2") : nullptr, &options);
  const AVDictionaryEntry* unused = is_device ? av_dict_iterate(options, nullptr) : nullptr;
  const std::string unknown_option = unused != nullptr ? unused->key : "";
  av_dict_free(&options);
  if (error < 0) return connection->ConvertError(error);
  connection->format_.reset(format);
  if (!unknown_option.empty()) {
    return InvalidArgument("'", unknown_option,
                           "' is unknown; use video_size, framerate or input_format");
  }
  // A recording would be read at download speed, and most frames would be skipped.
  if (format->duration > 0 || (format->nb_streams > 0 && format->streams[0]->nb_frames > 0)) {
    return InvalidArgument("it is a recording, not a live stream; download it first");
  }
  return connection;
}

absl::StatusOr<AvPacketPtr> Connection::ReadPacket() {
  deadline_s_ = GetNowSeconds() + (stream_index_ < 0 ? kOpenTimeoutSeconds : kReadTimeoutSeconds);
  AvPacketPtr packet(av_packet_alloc());
  const int64_t loss_count = GetRtpLossCount();
  for (;; av_packet_unref(packet.get())) {
    if (is_cancelled_() || GetNowSeconds() > deadline_s_) return ConvertError(AVERROR_EXIT);
    const int error = av_read_frame(format_.get(), packet.get());
    if (error == AVERROR(EAGAIN)) {
      absl::SleepFor(absl::Milliseconds(2));
      continue;
    }
    if (error < 0) return ConvertError(error);
    const AVStream& stream = *format_->streams[packet->stream_index];
    if (stream_index_ < 0 && stream.codecpar->codec_type == AVMEDIA_TYPE_VIDEO)
      stream_index_ = stream.index;
    if (stream.index != stream_index_ || packet->size == 0) continue;

    // Motion JPEG over HTTP and raw streams have only timestamps that FFmpeg synthesises.
    std::optional<double> timestamp_s;
    if (packet->pts != AV_NOPTS_VALUE && (format_->iformat->flags & AVFMT_NOTIMESTAMPS) == 0) {
      timestamp_s = static_cast<double>(packet->pts) * av_q2d(stream.time_base);
    }
    // A parser emits a frame only when the next begins, so it arrived at the previous read.
    const AVCodecParserContext* parser = av_stream_get_parser(&stream);
    const bool is_delayed = parser != nullptr && (parser->flags & PARSER_FLAG_COMPLETE_FRAMES) == 0;
    const double now_s = GetNowSeconds();
    const double arrival_s = is_delayed ? last_read_s_.value_or(now_s) : now_s;
    last_read_s_ = now_s;
    packet->pts = std::llround(1e6 * clock_.EstimateCaptureTime(timestamp_s, arrival_s));
    packet->dts = AV_NOPTS_VALUE;
    if (GetRtpLossCount() != loss_count) packet->flags |= AV_PKT_FLAG_CORRUPT;
    return packet;
  }
}

}  // namespace epipole::live
