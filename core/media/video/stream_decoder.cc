#include "core/media/video/stream_decoder.h"

#include <bit>

#include "core/media/video/picture_image.h"

namespace epipole {
namespace {

std::string DescribePacketError(int64_t pts, const absl::Status& status) {
  if (absl::IsResourceExhausted(status)) return std::string(status.message());
  return absl::StrCat("the packet with pts ", pts, " cannot be decoded: ", status.message());
}

}  // namespace

absl::StatusOr<std::optional<CodedPicture>> StreamDecoder::ParsePacket(const StreamPacket& packet) {
  if (has_ended_ && !packet.data.empty()) {
    has_ended_ = false;
    pictures_.Clear();
    outage_ = Outage{"its new video has had no key frame yet", /*is_start=*/true};
  }
  if (!packet.configuration.empty()) RETURN_IF_ERROR(parser_.Configure(packet.configuration));
  return parser_.ParsePacket(packet.data);
}

void StreamDecoder::RecordLostPicture(int64_t pts, std::string_view cause) {
  if (!outage_ || !needs_key_frame_ || (outage_->is_start && !cause.empty()))
    outage_ = Outage{std::string(cause)};
  ++outage_->packet_count;
  outage_->min_pts = std::min(outage_->min_pts, pts);
}

void StreamDecoder::DropPacket(const StreamPacket& packet, std::string_view cause) {
  ParsePacket(packet).IgnoreError();
  RecordLostPicture(packet.pts, cause);
  needs_key_frame_ = true;
  has_ended_ |= packet.ends_stream;
}

void StreamDecoder::DecodePacket(const StreamPacket& packet, const PictureRequest& request) {
  if (packet.follows_loss) {
    constexpr std::string_view kCause = "the client reported a lost or corrupt packet";
    if (!packet.is_key) return DropPacket(packet, kCause);
    if (!needs_key_frame_) outage_ = Outage{std::string(kCause)};
    needs_key_frame_ = true;
  }
  const auto parsed = ParsePacket(packet);
  absl::Status status = parsed.status();
  const bool has_picture = status.ok() && parsed->has_value();
  const bool is_key = packet.is_key || (has_picture && (*parsed)->is_random_access);
  if (needs_key_frame_ && !is_key) {
    if (!packet.data.empty()) RecordLostPicture(packet.pts, /*cause=*/"");
  } else {
    if (has_picture) status = DecodePicture(**parsed, is_key, packet.pts, request);
    if (!status.ok()) {
      RecordLostPicture(packet.pts, DescribePacketError(packet.pts, status));
      needs_key_frame_ = true;
    }
  }
  has_ended_ |= packet.ends_stream;
  needs_key_frame_ |= packet.ends_stream;
}

absl::Status StreamDecoder::DecodePicture(const CodedPicture& picture, bool is_key, int64_t pts,
                                          const PictureRequest& request) {
  const bool is_continuous = !needs_key_frame_ && !picture.follows_gap && picture.format == format_;
  if (!is_continuous && !is_key) return InvalidArgument("a packet before it was lost");
  if (is_continuous && !picture.is_idr) pts = first_field_pts_.value_or(pts);
  first_field_pts_ = picture.lacks_second_field ? std::optional(pts) : std::nullopt;
  if (ShouldRetryGpu(picture)) decoder_.reset();
  auto frame = is_continuous && decoder_ ? DecodeWithinBudget(picture) : absl::UnknownError("");
  const bool restarts = is_key && (!frame.ok() || decoder_->has_substituted_references());
  if (restarts) {
    frame = RestartAt(picture);
    RETURN_IF_ERROR(frame.status());
  }
  if (absl::IsResourceExhausted(frame.status())) return frame.status();
  if (restarts || picture.is_idr || picture.resets_references) ++period_index_;
  if (restarts) restart_period_index_ = period_index_;

  const int order_count = picture.resets_references ? 0 : decoder_->order_count();
  if (is_key || picture.resets_references) {
    key_order_count_ = order_count;
    drops_leading_pictures_ = restarts && !picture.is_idr;
  }
  if (drops_leading_pictures_ && order_count < key_order_count_) {
    if (!outage_) outage_ = Outage{"pictures before its latest key frame were lost"};
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(frame.status());
  if (*frame) {
    HoldPicture({{period_index_, order_count}, pts, *std::move(frame), memory_.GetPictureBytes()},
                request);
  }
  return absl::OkStatus();
}

void StreamDecoder::HoldPicture(PictureQueue::Entry entry, const PictureRequest& request) {
  pictures_.Insert(std::move(entry), request.pts);
  if (request.pts) {
    pictures_.SeekToPts(*request.pts);
  } else if (!request.is_decode_only) {
    pictures_.DiscardReleased(/*has_ended=*/false);
  }
  while (!pictures_.empty() && !memory_.ReserveForHeldPictures(pictures_.GetByteSize()).ok())
    pictures_.DropOne(/*is_sent_ahead=*/request.pts.has_value());
}

bool StreamDecoder::ShouldRetryGpu(const CodedPicture& picture) {
  return options_.use_gpu && picture.is_idr && IsOnGpu() == false &&
         std::has_single_bit(++cpu_idr_count_);
}

absl::StatusOr<AvFramePtr> StreamDecoder::DecodeWithinBudget(const CodedPicture& picture) {
  RETURN_IF_ERROR(memory_.ReserveForPacket(picture));
  auto frame = decoder_->Decode(picture);
  if (!decoder_->fallback_cause().empty()) fallback_cause_ = decoder_->fallback_cause();
  absl::Status status =
      memory_.ReserveForPools(decoder_->allocated_bytes(), decoder_->GetGpuSurfaceCount());
  if (status.ok()) return frame;
  // The memory is already allocated, so only closing the decoder frees it.
  pictures_.Clear();
  CloseDecoder();
  return status;
}

absl::StatusOr<AvFramePtr> StreamDecoder::RestartAt(const CodedPicture& picture) {
  absl::StatusOr<AvFramePtr> frame;
  if (needs_key_frame_) pictures_.SkipUnreleased();
  if (decoder_ && picture.format == format_) {
    decoder_->Reset();
    frame = DecodeWithinBudget(picture);
  } else {
    frame = ReopenAt(picture, options_.use_gpu);
  }
  if (!frame.ok() && !absl::IsResourceExhausted(frame.status()) && IsOnGpu() == true) {
    fallback_cause_ = absl::StrCat("NVDEC fails on a key frame: ", frame.status().message());
    frame = ReopenAt(picture, /*use_gpu=*/false);
  }
  if (!frame.ok()) CloseDecoder();
  needs_key_frame_ &= !frame.ok();
  return frame;
}

absl::StatusOr<AvFramePtr> StreamDecoder::ReopenAt(const CodedPicture& picture, bool use_gpu) {
  decoder_.reset();
  if (std::exchange(format_, picture.format) != picture.format) CloseDecoder();
  pictures_.SetStatedReorderDepth(picture.reorder_depth);
  RETURN_IF_ERROR(memory_.Open(picture, use_gpu, pictures_.GetByteSize()));
  ASSIGN_OR_RETURN(decoder_, PacketDecoder::Open(options_.codec, use_gpu));
  return DecodeWithinBudget(picture);
}

void StreamDecoder::CloseDecoder() {
  decoder_.reset();
  if (pictures_.empty()) memory_.Release();
}

absl::StatusOr<std::optional<Image>> StreamDecoder::TakePicture(const PictureRequest& request) {
  std::optional<PictureQueue::Entry> entry;
  if (!request.pts) {
    entry = pictures_.TakeReleased(has_ended_);
  } else if (const PictureQueue::Entry* found = pictures_.SeekToPts(*request.pts)) {
    entry = *found;
  }
  if (!entry) {
    if (!request.pts && !needs_key_frame_ && outage_ && !pictures_.empty()) {
      return InvalidArgument("its video has B-frames, which delay the first picture by ",
                             pictures_.reorder_depth(), " packets unless display_pts is set");
    }
    if (outage_) return InvalidArgument(outage_->cause);
    if (!request.pts) return std::nullopt;
    return InvalidArgument("no picture has display_pts ", *request.pts,
                           "; its packet was lost, is yet to be sent, or was sent over ",
                           PictureQueue::kMaxSize - 1, " pictures ahead");
  }
  const bool is_waiting = needs_key_frame_ && !has_ended_;
  if (!is_waiting && entry->order.first >= restart_period_index_) outage_.reset();

  const cv::Size size =
      request.scaled_size.empty() ? GetCroppedSize(*entry->frame) : request.scaled_size;
  if (!CanSharePixels(*entry->frame, size, request.orientation))
    RETURN_IF_ERROR(memory_.ReserveForConversion(size_t{3} * size.area()));
  return ConvertFrameToImage(entry->frame, size, request.orientation, converter_);
}

bool StreamDecoder::IsOutageOlderThan(const PictureRequest& request) const {
  if (!outage_ || outage_->is_start) return false;
  return request.pts ? outage_->min_pts < *request.pts : outage_->packet_count > 1;
}

std::optional<bool> StreamDecoder::IsOnGpu() const {
  return decoder_ ? std::optional(decoder_->on_gpu()) : std::nullopt;
}

}  // namespace epipole
