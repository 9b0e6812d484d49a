#include "core/media/video/packet_timeline.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>
#include <string_view>

#include "core/media/video/frame_rate.h"

namespace epipole {
namespace {

constexpr size_t kProbePacketCount = 64;
constexpr int64_t kProbeBytes = 16 << 20;
constexpr size_t kMaxUnassignedTimestamps = 1024;
constexpr double kMinRecordingFps = 1e-3;
constexpr double kMaxRecordingFps = 1e5;
// Encoders that expect a variable rate state their clock rate, 1000 or 90000, in the bitstream.
constexpr double kMaxBareFps = 999;
// Audio that starts earlier by less is an encoder's delay, and by more is on another clock.
constexpr double kMinAudioLeadSeconds = 0.1;
constexpr double kMaxAudioLeadSeconds = 10;
// A timestamp further than the sum of these from both of its neighbours is corrupt.
constexpr double kMinOutlierSeconds = 0.5;
constexpr double kMinOutlierFrames = 20;
constexpr double kMinStepFrames = 1e-3;
constexpr double kMaxCatchUpFrames = 3;
// Timestamps pass through the decoder as integers in this unit.
constexpr double kDecoderTickSeconds = 1e-9;
constexpr double kMaxTimestampSeconds = 4e9;

bool HasPacketFlag(const AVPacket& packet, int flag) { return (packet.flags & flag) != 0; }

double ToRate(AVRational rate) { return rate.den > 0 ? av_q2d(rate) : 0; }

std::optional<double> GetStreamStart(const AVStream& stream) {
  if (stream.start_time == AV_NOPTS_VALUE) return std::nullopt;
  return static_cast<double>(stream.start_time) * av_q2d(stream.time_base);
}

}  // namespace

PacketTimeline::PacketTimeline(Container& container, double default_fps)
    : container_(container),
      tick_s_(av_q2d(container.stream().time_base)),
      // The demuxers of concatenated images count them at 25 fps.
      is_bare_((container.format().iformat->flags & AVFMT_NOTIMESTAMPS) != 0 ||
               std::string_view(container.format().iformat->name).ends_with("_pipe")) {
  ReadAhead(kProbePacketCount);
  const auto pts = packets_ | std::views::transform([](const auto& packet) { return packet->pts; });
  // AVI has no presentation timestamps, and remuxed bare streams have copies of the decoding ones.
  has_decode_order_ = is_bare_ || container.IsFormat("avi") ||
                      (!pts.empty() && pts.front() == AV_NOPTS_VALUE) ||
                      (container.stream().codecpar->video_delay > 0 && std::ranges::is_sorted(pts));
  DetermineFrameRate(default_fps);

  if (packets_.empty()) return;
  // A remuxer mistakes the reordering delay for frames to hide, and hides the wrong ones.
  const auto is_hidden = [](const AvPacketPtr& packet) {
    return HasPacketFlag(*packet, AV_PKT_FLAG_DISCARD);
  };
  if (has_decode_order_ &&
      std::ranges::count_if(packets_, is_hidden) <= container.stream().codecpar->video_delay + 1) {
    for (const AvPacketPtr& packet : packets_) packet->flags &= ~AV_PKT_FLAG_DISCARD;
  }
  if (is_bare_) {
    first_packet_s_ = 0;
  } else if (is_hidden(packets_.front())) {
    first_packet_s_ = GetStreamStart(container.stream());
  } else {
    // The leading B-frames of a first key frame count only if they can be decoded.
    const bool starts_with_key = HasPacketFlag(*packets_.front(), AV_PKT_FLAG_KEY);
    for (const AvPacketPtr& packet : packets_ | std::views::take(starts_with_key ? 1 : 8)) {
      if (const auto timestamp_s = GetTimestamp(*packet))
        first_packet_s_ = std::min(first_packet_s_.value_or(INFINITY), *timestamp_s);
    }
  }
}

void PacketTimeline::ReadAhead(size_t packet_count) {
  for (int64_t byte_count = 0;
       packets_.size() < packet_count && (byte_count < kProbeBytes || packets_.size() < 3);) {
    AvPacketPtr packet = container_.ReadPacket();
    if (!packet) return;
    byte_count += packet->size;
    packets_.push_back(std::move(packet));
  }
}

void PacketTimeline::DetermineFrameRate(double default_fps) {
  const AVStream& stream = container_.stream();
  if (is_bare_) {
    // The stream's other rates are FFmpeg's default of 25.
    const double stated_fps = ToRate(stream.codecpar->framerate);
    const bool is_stated = stream.codecpar->codec_id != AV_CODEC_ID_MJPEG && stated_fps > 0 &&
                           stated_fps <= kMaxBareFps;
    fps_ = is_stated ? stated_fps : default_fps;
  } else {
    std::vector<double> timestamps_s;
    for (const AvPacketPtr& packet : packets_) {
      if (const auto timestamp_s = GetTimestamp(*packet)) timestamps_s.push_back(*timestamp_s);
    }
    const std::array stated_rates = {ToRate(stream.avg_frame_rate), ToRate(stream.r_frame_rate)};
    fps_ = EstimateFrameRate(timestamps_s, stated_rates).value_or(default_fps);
    // An MP4's average is computed from its whole index, so it shows if the start is slower.
    if (container_.IsFormat("mp4")) fps_ = std::max(fps_, stated_rates[0]);
  }
  fps_ = std::clamp(fps_, kMinRecordingFps, kMaxRecordingFps);
}

std::optional<double> PacketTimeline::GetTimestamp(const AVPacket& packet) const {
  const bool uses_dts =
      has_decode_order_ && (packet.pts == AV_NOPTS_VALUE || container_.IsFormat("avi"));
  const int64_t timestamp = uses_dts ? packet.dts : packet.pts;
  const double timestamp_s = static_cast<double>(timestamp) * tick_s_ + offset_s_;
  if (timestamp == AV_NOPTS_VALUE || !(std::abs(timestamp_s) < kMaxTimestampSeconds))
    return std::nullopt;
  return timestamp_s;
}

double PacketTimeline::CountBareTimestamp(const AVPacket& packet) {
  // H.264 may code each field of an interlaced frame as a packet, of half the duration.
  const AVCodecParameters& codec = *container_.stream().codecpar;
  const bool is_field =
      codec.field_order > AV_FIELD_PROGRESSIVE &&
      std::abs(static_cast<double>(packet.duration) * tick_s_ * fps_ - 0.5) < 0.05;
  return std::exchange(next_bare_s_, next_bare_s_ + (is_field ? 0.5 : 1) / fps_);
}

void PacketTimeline::ClearOutlierTimestamps(AVPacket& packet) {
  const double max_step = (kMinOutlierSeconds + kMinOutlierFrames / fps_) / tick_s_;
  const auto is_outlier = [&](int64_t previous, int64_t current, int64_t next) {
    const auto get_step = [&](int64_t to) {
      return std::abs(static_cast<double>(to) - static_cast<double>(previous));
    };
    return std::min({previous, current, next}) != AV_NOPTS_VALUE && get_step(current) > max_step &&
           get_step(next) < max_step / 2;
  };
  const AVPacket& next = packets_.empty() ? packet : *packets_.front();
  if (is_outlier(previous_pts_, packet.pts, next.pts)) packet.pts = AV_NOPTS_VALUE;
  if (is_outlier(previous_dts_, packet.dts, next.dts)) packet.dts = AV_NOPTS_VALUE;
  previous_pts_ = packet.pts;
  previous_dts_ = packet.dts;
}

void PacketTimeline::RepairDiscontinuity(const AVPacket& packet) {
  if ((container_.format().iformat->flags & AVFMT_TS_DISCONT) == 0 || packet.dts == AV_NOPTS_VALUE)
    return;
  const double dts_s = static_cast<double>(packet.dts) * tick_s_;
  if (last_dts_s_ && dts_s + offset_s_ < *last_dts_s_ - 2 / fps_) {
    offset_s_ = *last_dts_s_ + 1 / fps_ - dts_s;
    ++restart_count_;
  }
  last_dts_s_ = dts_s + offset_s_;
}

AvPacketPtr PacketTimeline::ReadPacket() {
  ReadAhead(2);
  if (packets_.empty()) return nullptr;
  AvPacketPtr packet = std::move(packets_.front());
  packets_.pop_front();
  ClearOutlierTimestamps(*packet);
  RepairDiscontinuity(*packet);
  const std::optional<double> timestamp_s =
      is_bare_ ? CountBareTimestamp(*packet) : GetTimestamp(*packet);
  packet->pts = timestamp_s ? std::llround(*timestamp_s / kDecoderTickSeconds) : AV_NOPTS_VALUE;
  packet->dts = AV_NOPTS_VALUE;
  if (!has_decode_order_ || !timestamp_s || HasPacketFlag(*packet, AV_PKT_FLAG_DISCARD))
    return packet;
  const bool is_second_field =
      is_bare_ && !unassigned_s_.empty() && *timestamp_s - *unassigned_s_.rbegin() < 0.75 / fps_;
  if (!is_second_field)
    unassigned_s_.insert(static_cast<double>(packet->pts) * kDecoderTickSeconds);
  if (unassigned_s_.size() > kMaxUnassignedTimestamps) unassigned_s_.erase(unassigned_s_.begin());
  return packet;
}

std::optional<double> PacketTimeline::PopDisplayTimestamp(const Picture& picture) {
  if (!picture.pts) return std::nullopt;
  const double packet_s = static_cast<double>(*picture.pts) * kDecoderTickSeconds;
  if (!has_decode_order_) return packet_s;
  // A picture overtakes at most `reorder_depth` others, and a key frame none, so any more
  // timestamps before its packet's are those of packets that gave no picture.
  const int reorder_depth = picture.is_key ? 0 : picture.reorder_depth;
  auto first_kept = unassigned_s_.lower_bound(packet_s);
  std::ranges::advance(first_kept, -reorder_depth, unassigned_s_.begin());
  unassigned_s_.erase(unassigned_s_.begin(), first_kept);
  if (unassigned_s_.empty()) return std::nullopt;
  return unassigned_s_.extract(unassigned_s_.begin()).value();
}

void PacketTimeline::SetOrigin(double first_picture_s) {
  const double start_s = std::min(first_packet_s_.value_or(first_picture_s), first_picture_s);
  origin_s_ = start_s;
  // A cut between key frames may remove the video before the next one, and keep the audio.
  const double min_lead_s = kMinAudioLeadSeconds + container_.stream().codecpar->video_delay / fps_;
  const AVFormatContext& format = container_.format();
  for (const AVStream* stream : std::span(format.streams, format.nb_streams)) {
    const double lead_s = start_s - GetStreamStart(*stream).value_or(start_s);
    if (stream->codecpar->codec_type == AVMEDIA_TYPE_AUDIO && lead_s > min_lead_s &&
        lead_s < kMaxAudioLeadSeconds) {
      origin_s_ = std::min(origin_s_, start_s - lead_s);
    }
  }
  video_start_s_ = start_s - origin_s_;
}

double PacketTimeline::AssignTime(const Picture& picture) {
  const std::optional<double> timestamp_s = PopDisplayTimestamp(picture);
  if (!last_time_s_) {
    const double first_s = timestamp_s.value_or(first_packet_s_.value_or(0));
    SetOrigin(first_s);
    last_timestamp_s_ = timestamp_s;
    last_time_s_ = first_s - origin_s_;
    return *last_time_s_;
  }
  if (picture.is_corrupt) return *last_time_s_;  // It may be out of order.
  const double step = timestamp_s ? (*timestamp_s - origin_s_ - *last_time_s_) * fps_ : -INFINITY;
  const bool is_clock_running = timestamp_s > std::exchange(last_timestamp_s_, timestamp_s);
  if (step > kMinStepFrames) {
    last_time_s_ = *timestamp_s - origin_s_;
  } else {
    // After a repeated timestamp, shorter steps let the later ones catch up.
    *last_time_s_ += (is_clock_running && step > -kMaxCatchUpFrames ? 0.5 : 1) / fps_;
  }
  return *last_time_s_;
}

}  // namespace epipole
