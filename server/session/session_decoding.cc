// The decoding stages of a Session: a request's video packets, and then its images and changes.
#include "core/calibration/checks/calibration_check.h"
#include "server/conversion/frames.h"
#include "server/conversion/video.h"
#include "server/session/session.h"

namespace epipole::server {
namespace {

// Live video that has waited this long for its decoder is dropped even if no key frame is queued.
constexpr absl::Duration kMaxVideoDelay = absl::Seconds(2);

}  // namespace

void Session::StartVideoDecode(QueuedRequest& request) {
  request.phase = QueuedRequest::Phase::kDecodingVideo;
  video_decoders_.SetCameras(record_->state->rig, request.encoded->rig());
  const absl::Duration delay = options_.now() - request.queued_time;
  std::set<std::string> dropped_cameras;
  if (delay > options_.overload_latency)
    dropped_cameras = queue_.FindDroppableCameras(request, delay < kMaxVideoDelay);
  const std::vector<const v1::Frame*> videos = conversion::FindVideoFrames(*request.encoded);
  const bool is_dropped = request.has_only_video && dropped_cameras.size() == videos.size();
  int packet_count = 0;
  for (const v1::Frame* frame : videos) {
    if (dropped_cameras.contains(frame->camera())) continue;
    packet_count += std::clamp(frame->video().packets_size(), 1, conversion::kMaxVideoPackets);
  }
  next_allowed_time_ = caller_.tenant->ConsumeTokens(packet_count, options_.now());

  auto finish = [this, self = shared_from_this(), &request, is_dropped,
                 start = absl::Now()](VideoPictures pictures) {
    const absl::MutexLock lock(mutex_);
    if (ended_) return;  // `request` is gone.
    metrics_.RecordLatency(Stage::kDecode, absl::ToDoubleSeconds(absl::Now() - start));
    metrics_.skipped_frames.Increment(queue_.FinishVideo(request, std::move(pictures), is_dropped));
    DispatchPendingWork();
  };
  video_decoders_.Decode(request.encoded, dropped_cameras, std::move(finish));
}

void Session::DecodeNext() {
  QueuedRequest* request = nullptr;
  std::shared_ptr<const v1::FrameSet> encoded;
  conversion::JpegDecoding decoding{.on_gpu = options_.decode_on_gpu};
  bool needs_floor = false;
  bool has_only_video = false;
  {
    const absl::MutexLock lock(mutex_);
    request = queue_.FindNextToDecode();
    decoding_ = request != nullptr;
    if (request == nullptr) return;
    request->phase = QueuedRequest::Phase::kDecoding;
    encoded = request->encoded;
    needs_floor = record_->tracker->model().mode() == TrackingMode::kPeople;
    decoding.is_deferred = record_->tracker->DecodesRegions();
    has_only_video = request->has_only_video;
    if (!has_only_video) {
      const auto image_count =
          std::ranges::count_if(encoded->frames(), std::not_fn(&v1::Frame::has_video));
      next_allowed_time_ = caller_.tenant->ConsumeTokens(
          static_cast<int>(std::clamp<int64_t>(image_count, 1, kMaxCameras)), options_.now());
    }
  }
  auto parsed = conversion::ParseTargetUpdates(*encoded, needs_floor);
  const auto bytes = parsed.ok() ? conversion::ComputeDecodedBytes(*encoded) : parsed.status();
  MemoryBudget::Reservation reservation = dependencies_.decoded_memory.Reserve(bytes.value_or(0));
  const absl::Time start = absl::Now();
  auto frames = bytes.ok() ? conversion::DecodeFrames(encoded, decoding) : bytes.status();
  if (!has_only_video)
    metrics_.RecordLatency(Stage::kDecode, absl::ToDoubleSeconds(absl::Now() - start));
  std::vector<std::string> warnings;
  if (parsed.ok() && parsed->rig)
    warnings = CollectCalibrationWarnings(*parsed->rig, needs_floor).value_or(warnings);

  const absl::MutexLock lock(mutex_);
  if (ended_) return;
  decoding_ = false;
  absl::Status outcome = frames.status();
  if (outcome.ok()) {
    parsed->frames = *std::move(frames);
    outcome = AttachPictures(request->pictures, *parsed);
  }
  if (outcome.ok()) {
    request->frames = std::make_shared<FrameSet>(*std::move(parsed));
    request->decoded_reservation = std::move(reservation);
    request->warnings = std::move(warnings);
    request->phase = QueuedRequest::Phase::kReady;
    request->ready_time = absl::Now();
  } else {
    RejectRequest(*request,
                  parsed.ok() ? v1::REJECTION_REASON_BAD_IMAGE : v1::REJECTION_REASON_BAD_REQUEST,
                  outcome);
  }
  DispatchPendingWork();
}

}  // namespace epipole::server
