#include "core/media/video/container.h"

extern "C" {
#include <libavutil/avstring.h>
}

#include <algorithm>
#include <span>
#include <vector>

namespace epipole {
namespace {

constexpr int kMaxConsecutiveReadErrors = 100;
constexpr int kMaxReorderDistance = 16;  // In packets.
// The length that FFmpeg writes to an AVI header when it cannot seek back to it.
constexpr int64_t kUnknownAviLength = 1 << 30;

int RejectNestedOpen(AVFormatContext* /*format*/, AVIOContext** /*file*/, const char* /*url*/,
                     int /*flags*/, AVDictionary** /*options*/) {
  return AVERROR(EPERM);
}

AVStream* FindVideoStream(const AVFormatContext& format) {
  for (AVStream* stream : std::span(format.streams, format.nb_streams)) {
    if (stream->codecpar->codec_type == AVMEDIA_TYPE_VIDEO &&
        (stream->disposition & AV_DISPOSITION_ATTACHED_PIC) == 0) {
      return stream;
    }
  }
  return nullptr;
}

absl::Status ValidateStatedSize(const AVStream* stream) {
  if (stream == nullptr || stream->codecpar->width == 0) return absl::OkStatus();
  return ValidateImageSize(stream->codecpar->width, stream->codecpar->height);
}

// Decodes the first frames, for the parameters that the header lacks.
void ProbeStreams(AVFormatContext& format) {
  std::vector<AVDictionary*> options(format.nb_streams);
  for (AVDictionary*& entry : options) av_dict_set_int(&entry, "max_pixels", kMaxPaddedPixels, 0);
  // A failure leaves parameters unset, which the decoder may still find.
  avformat_find_stream_info(&format, options.empty() ? nullptr : options.data());
  for (AVDictionary*& entry : options) av_dict_free(&entry);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Container>> Container::Open(const std::filesystem::path& file) {
  InitialiseFfmpeg();
  auto container = std::make_unique<Container>();
  const int open_result =
      avio_open(std::out_ptr(container->file_), ("file:" + file.string()).c_str(), AVIO_FLAG_READ);
  if (open_result < 0) return InvalidArgument("it cannot be opened: ", FormatAvError(open_result));

  AVFormatContext* format = avformat_alloc_context();
  format->pb = container->file_.get();
  // Playlists open their entries through `io_open`; concat lists and SDP files, through protocols.
  format->io_open = RejectNestedOpen;
  format->protocol_whitelist = av_strdup("none");
  // Only the extension is needed, and FFmpeg would expand a pattern in the rest of the name.
  const std::string name = "recording" + file.extension().string();
  if (avformat_open_input(&format, name.c_str(), nullptr, nullptr) < 0)
    return InvalidArgument("not a video, or a corrupt one; playlists are not read");
  container->format_.reset(format);
  RETURN_IF_ERROR(ValidateStatedSize(FindVideoStream(*format)));
  ProbeStreams(*format);
  container->stream_ = FindVideoStream(*format);
  if (container->stream_ == nullptr) return InvalidArgument("not a video: it has no video stream");
  RETURN_IF_ERROR(ValidateStatedSize(container->stream_));
  return container;
}

bool Container::IsFormat(const char* name) const {
  return av_match_name(name, format_->iformat->name) != 0;
}

AvPacketPtr Container::ReadPacket() {
  AvPacketPtr packet(av_packet_alloc());
  for (int error_count = 0; read_error_ == 0; av_packet_unref(packet.get())) {
    const int64_t logged_count = GetDemuxerErrorCount();
    const int result = av_read_frame(format_.get(), packet.get());
    if (GetDemuxerErrorCount() != logged_count || (result < 0 && result != AVERROR_EOF))
      fault_indices_.insert(packet_count_);
    if (result < 0) {
      if (format_->pb->error < 0) {
        read_error_ = format_->pb->error;
      } else if (result == AVERROR_EOF || ++error_count == kMaxConsecutiveReadErrors) {
        read_error_ = avio_feof(format_->pb) != 0 ? AVERROR_EOF : result;
      }
      continue;
    }
    RecordPacket(*packet);
    if (packet->stream_index != stream_->index || packet->size == 0) continue;
    // A parser does not recognise a corrupt key frame, which would then pass for a late start.
    const AVIndexEntry* entry =
        packet_count_++ == 0 ? avformat_index_get_entry(stream_, 0) : nullptr;
    if (entry != nullptr && entry->pos == packet->pos && (entry->flags & AVINDEX_KEYFRAME) != 0)
      packet->flags |= AV_PKT_FLAG_KEY;
    return packet;
  }
  return nullptr;
}

void Container::RecordPacket(AVPacket& packet) {
  const int64_t timestamp = std::max(packet.pts, packet.dts);
  if (timestamp != AV_NOPTS_VALUE) {
    end_s_ =
        std::max(end_s_, (static_cast<double>(timestamp) + static_cast<double>(packet.duration)) *
                             av_q2d(format_->streams[packet.stream_index]->time_base));
  }
  if ((packet.flags & AV_PKT_FLAG_CORRUPT) == 0) return;
  fault_indices_.insert(packet_count_);
  if (IsFormat("mpegts")) {
    // It flags an intact packet wherever the continuity counter restarts, as in joined files.
    packet.flags &= ~AV_PKT_FLAG_CORRUPT;
  } else if (format_->pb->eof_reached != 0) {
    has_partial_packet_ = true;
  }
}

bool Container::HasFaultNear(int64_t packet_index) const {
  const auto fault = fault_indices_.lower_bound(packet_index - kMaxReorderDistance);
  return fault != fault_indices_.end() && *fault <= packet_index + kMaxReorderDistance;
}

std::optional<double> Container::GetStatedDuration() const {
  // FFmpeg scales an AVI's duration to the size of the file, but not its length in ticks.
  if (IsFormat("avi")) {
    if (stream_->nb_frames >= kUnknownAviLength) return std::nullopt;
    return static_cast<double>(stream_->nb_frames) * av_q2d(stream_->time_base);
  }
  // An MP4's index is exact, whereas its duration depends on the edit lists.
  if (IsFormat("mp4") || format_->duration <= 0 ||
      format_->duration_estimation_method != AVFMT_DURATION_FROM_STREAM) {
    return std::nullopt;
  }
  return static_cast<double>(format_->duration) / AV_TIME_BASE;
}

std::optional<std::string> Container::FindEarlyEnd(double period_s) const {
  if (read_error_ != AVERROR_EOF)
    return absl::StrCat("cannot be read further (", FormatAvError(read_error_), ")");
  const int64_t file_size = avio_size(format_->pb);
  const AVIndexEntry* last_entry =
      avformat_index_get_entry(stream_, avformat_index_get_entries_count(stream_) - 1);
  const bool has_missing_entry = IsFormat("mp4") && last_entry != nullptr && file_size > 0 &&
                                 last_entry->pos > file_size - last_entry->size;
  // Muxers round the duration, and may count frames that were dropped at the end.
  const double duration_s = GetStatedDuration().value_or(0);
  const double tolerance_s =
      HasFaultNear(packet_count_) ? period_s : 2.5 * period_s + std::min(duration_s / 50, 1.0);
  if (has_partial_packet_ || has_missing_entry || end_s_ < duration_s - tolerance_s)
    return "is truncated";
  return std::nullopt;
}

}  // namespace epipole
