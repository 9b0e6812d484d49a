#include "core/media/sources/video_source.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <ranges>

#include "absl/strings/str_format.h"
#include "core/media/video/container.h"
#include "core/media/video/frame_converter.h"
#include "core/media/video/packet_forwarder.h"
#include "core/media/video/packet_timeline.h"
#include "core/media/video/video_decoder.h"

namespace epipole {
namespace {

constexpr int kMaxCorruptionWarnings = 10;
// Each lost frame costs the reader an empty step, and a corrupt timestamp can claim any number.
constexpr double kMaxLostFrames = 100'000;

class VideoSource final : public FrameSource {
 public:
  VideoSource(std::string name, std::unique_ptr<Container> container, VideoDecoder decoder,
              FrameGeometry geometry, int thread_count, double default_fps)
      : name_(std::move(name)),
        container_(std::move(container)),
        timeline_(*container_, default_fps),
        decoder_(std::move(decoder)),
        converter_(geometry, thread_count),
        ignores_rotation_(geometry.ignores_rotation) {}

  // Call before the first frame is read.
  void EnableForwarding() {
    forwarder_.emplace(/*is_live=*/false);
    const absl::Status status = forwarder_->StartStream(*container_->stream().codecpar);
    if (!status.ok()) StopForwarding(status);
  }

  double fps() const override { return timeline_.fps(); }

  int64_t reported_frame_count() const override {
    const AVStream& stream = container_->stream();
    const double duration_s =
        stream.duration > 0 ? static_cast<double>(stream.duration) * av_q2d(stream.time_base)
                            : static_cast<double>(container_->format().duration) / AV_TIME_BASE;
    // `nb_frames` includes hidden frames, and an AVI's empty ones.
    const double max_count = stream.nb_frames > 0 ? static_cast<double>(stream.nb_frames) : 1e12;
    return std::llround(std::clamp(duration_s * fps(), 0.0, std::min(max_count, 1e12)));
  }

  absl::StatusOr<std::optional<TimedImage>> ReadNext() override {
    while (std::optional<ForwardedPicture> next = ReadNextPicture()) {
      auto& [picture, encoded] = *next;
      const double time_s = timeline_.AssignTime(picture);
      if (encoded) carried_packets_.append_range(encoded->packets | std::views::as_rvalue);
      if (!IsIntact(picture, time_s)) continue;
      const AVRational stated_ratio = container_->stream().sample_aspect_ratio;
      if (stated_ratio.num > 0) picture.frame->sample_aspect_ratio = stated_ratio;
      TimedImage image{.time_s = time_s, .encoded = std::move(encoded)};
      if (image.encoded) {
        image.encoded->packets = std::exchange(carried_packets_, {});
        SetDisplayGeometry(picture, converter_.GetOutputSize(picture), ignores_rotation_,
                           *image.encoded);
      } else {
        ASSIGN_OR_RETURN(image.pixels, AnnotateStatus(name_, converter_.Convert(picture)));
        image.decoding_reason = decoding_reason_;
      }
      if (is_dropping_ || !last_image_s_) {
        image.lost_frame_count =
            std::llround(std::clamp((time_s - GetExpectedTime()) * fps(), 0.0, kMaxLostFrames));
      }
      if (!last_image_s_) {
        if (const auto warning = converter_.GetAspectWarning(picture))
          warnings_.push_back(*warning);
        if (const double lead_s = timeline_.video_start_s(); lead_s > 0) {
          warnings_.push_back(
              absl::StrFormat("the audio of %s starts %.2f s before its video, and is taken as "
                              "time 0; if the video "
                              "starts with the other cameras, give --offset CAMERA=%.3f",
                              name_, lead_s, -lead_s));
        }
      }
      if (std::exchange(is_dropping_, false)) ReportCorruption(absl::StrFormat("%.2f s", time_s));
      last_image_s_ = time_s;
      return image;
    }
    if (!std::exchange(has_ended_, true)) ReportEnd();
    return std::nullopt;
  }

  std::vector<std::string> TakeWarnings() override { return std::exchange(warnings_, {}); }

  std::optional<ForwardedPicture> ReadNextPicture() {
    while (pictures_.empty() && !is_flushed_) {
      const int64_t restart_count = timeline_.restart_count();
      const AvPacketPtr packet = timeline_.ReadPacket();
      if (restart_count == 0 && timeline_.restart_count() > 0) {
        warnings_.push_back(absl::StrFormat(
            "the timestamps of %s go backwards after %.2f s; assuming that no time passed there",
            name_, GetExpectedTime()));
      }
      is_flushed_ = !packet;
      if (forwarder_) ForwardPacket(packet.get());
      if (forwarder_) continue;
      for (Picture& picture : packet ? decoder_.Decode(*packet) : decoder_.Flush()) {
        picture.packet_index += forwarded_count_;
        pictures_.push_back({std::move(picture)});
      }
    }
    if (pictures_.empty()) return std::nullopt;
    ForwardedPicture picture = std::move(pictures_.front());
    pictures_.pop_front();
    return picture;
  }

 private:
  // `packet` is null at the end. If it cannot be forwarded, the decoder takes over.
  void ForwardPacket(const AVPacket* packet) {
    std::vector<ForwardedPicture> pictures;
    const absl::Status status =
        packet != nullptr ? forwarder_->AddPacket(*packet, pictures) : absl::OkStatus();
    if (packet == nullptr || !status.ok()) forwarder_->Flush(pictures);
    pictures_.append_range(pictures | std::views::as_rvalue);
    if (status.ok()) {
      ++forwarded_count_;
      return;
    }
    // The decoder has no reference pictures, so the frames up to a key frame are lost.
    resumes_after_loss_ = forwarder_->has_corrupt_packets() ||
                          (last_image_s_ && (packet->flags & AV_PKT_FLAG_KEY) == 0);
    StopForwarding(status);
  }

  void StopForwarding(const absl::Status& cause) {
    decoding_reason_ = cause.message();
    forwarder_.reset();
  }

  bool IsIntact(const Picture& picture, double time_s) {
    // The decoder cannot detect packets that the demuxer skipped.
    const double interval_s = time_s - std::exchange(last_picture_s_, time_s).value_or(time_s);
    const bool follows_gap =
        interval_s * fps() > 1.5 && container_->HasFaultNear(picture.packet_index);
    if (follows_gap) key_frame_timeout_ = kMaxKeyFrameInterval;
    key_frame_timeout_ = picture.is_key ? 0 : std::max(key_frame_timeout_ - 1, 0);
    if (picture.packet_index >= forwarded_count_)
      is_dropping_ |= std::exchange(resumes_after_loss_, false);
    is_dropping_ |= follows_gap || picture.is_corrupt || picture.is_recovered;
    return !picture.is_corrupt && key_frame_timeout_ == 0;
  }

  // The time of the frame after the last one returned.
  double GetExpectedTime() const {
    return last_image_s_ ? *last_image_s_ + 1 / fps() : timeline_.video_start_s();
  }

  void ReportCorruption(std::string_view end) {
    if (++corruption_count_ > kMaxCorruptionWarnings) return;
    warnings_.push_back(
        absl::StrFormat("%s has corrupt data; its frames from %.2f s to %s are lost", name_,
                        GetExpectedTime(), end));
  }

  void ReportEnd() {
    if (const auto cause = container_->FindEarlyEnd(1 / fps())) {
      warnings_.push_back(
          absl::StrFormat("%s %s; its frames end at %.2f s", name_, *cause, GetExpectedTime()));
    } else if (is_dropping_ || decoder_.has_corrupt_packets() ||
               (forwarder_ && forwarder_->has_corrupt_packets())) {
      ReportCorruption("the end");
    }
    if (corruption_count_ <= kMaxCorruptionWarnings) return;
    warnings_.push_back(absl::StrCat(name_, " has ", corruption_count_, " corrupt sections"));
  }

  std::string name_;
  std::unique_ptr<Container> container_;
  PacketTimeline timeline_;
  VideoDecoder decoder_;
  FrameConverter converter_;
  bool ignores_rotation_;
  std::optional<PacketForwarder> forwarder_;    // While it is set, `decoder_` is not used.
  int64_t forwarded_count_ = 0;                 // The packets before the decoder's first.
  std::vector<EncodedPacket> carried_packets_;  // Of the pictures that were dropped.
  std::string decoding_reason_;
  bool resumes_after_loss_ = false;
  std::deque<ForwardedPicture> pictures_;
  std::optional<double> last_picture_s_;
  std::optional<double> last_image_s_;  // Of the last intact picture.
  int key_frame_timeout_ = 0;           // In pictures; 0 unless waiting for a key frame.
  bool is_dropping_ = false;
  bool is_flushed_ = false;
  bool has_ended_ = false;
  int64_t corruption_count_ = 0;
  std::vector<std::string> warnings_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<FrameSource>> OpenVideo(const std::filesystem::path& file,
                                                       double default_fps, FrameGeometry geometry,
                                                       int thread_count, VideoOutput output) {
  ASSIGN_OR_RETURN(auto container, AnnotateStatus(file.string(), Container::Open(file)));
  const AVCodecParameters& codec = *container->stream().codecpar;
  ASSIGN_OR_RETURN(VideoDecoder decoder,
                   AnnotateStatus(file.string(), VideoDecoder::Open(codec, thread_count)));
  auto source = std::make_unique<VideoSource>(
      file.string(), std::move(container), std::move(decoder), geometry, thread_count, default_fps);
  if (output == VideoOutput::kPackets) source->EnableForwarding();
  return source;
}

std::optional<int> ReadQuarterTurns(const std::filesystem::path& file) {
  const auto source =
      OpenVideo(file, /*default_fps=*/1, {}, /*thread_count=*/1, VideoOutput::kPixels);
  if (!source.ok()) return std::nullopt;
  const auto first = static_cast<VideoSource&>(**source).ReadNextPicture();
  if (!first) return std::nullopt;
  const auto [is_transposed, is_flipped_x, is_flipped_y] = first->picture.orientation;
  if (is_transposed != (is_flipped_x != is_flipped_y)) return std::nullopt;
  return (is_transposed ? 1 : 0) + (is_flipped_y ? 2 : 0);
}

}  // namespace epipole
