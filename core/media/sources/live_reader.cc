#include "core/media/sources/live_reader.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <thread>

#include "absl/status/status.h"
#include "absl/synchronization/notification.h"
#include "core/media/video/connection.h"
#include "core/media/video/decoder_thread.h"
#include "core/media/video/packet_forwarder.h"
#include "core/media/video/source_url.h"

namespace epipole::live {
namespace {

constexpr absl::Duration kRetryDelay = absl::Seconds(1);
// Cameras lock an account after repeated failed logins.
constexpr absl::Duration kRejectedRetryDelay = absl::Seconds(30);

constexpr absl::Duration kFirstFramesTimeout = absl::Seconds(20);  // Key frames may be far apart.
constexpr double kEmptyStepSeconds = 1;

}  // namespace

// Receives one camera's frames until it is destroyed, and reconnects after every failure.
class CameraStream {
 public:
  struct Options {
    std::string source;
    std::string trusted_pem;
    FrameGeometry geometry;
    VideoOutput output;
  };
  // The callbacks run on the stream's threads.
  struct Listener {
    FrameEmitter::Listener frames;
    std::function<void(const absl::Status&)> on_failure;
  };

  CameraStream(Options options, Listener listener);
  ~CameraStream();

  // Does not block, so that several streams can stop concurrently.
  void Stop();

 private:
  absl::Status ReceiveFrames();
  void Run();

  Options options_;
  Listener listener_;
  PacketForwarder forwarder_{/*is_live=*/true};  // Its pts continue across connections.
  absl::Notification stopping_;
  std::thread thread_;
};

CameraStream::CameraStream(Options options, Listener listener)
    : options_(std::move(options)),
      listener_(std::move(listener)),
      thread_(&CameraStream::Run, this) {}

CameraStream::~CameraStream() {
  Stop();
  thread_.join();
}

void CameraStream::Stop() {
  if (!stopping_.HasBeenNotified()) stopping_.Notify();
}

absl::Status CameraStream::ReceiveFrames() {
  ASSIGN_OR_RETURN(const auto connection,
                   Connection::Open(options_.source, options_.trusted_pem,
                                    [this] { return stopping_.HasBeenNotified(); }));
  ASSIGN_OR_RETURN(AvPacketPtr packet, connection->ReadPacket());
  FrameEmitter emitter(options_.geometry, listener_.frames);
  if (options_.output == VideoOutput::kPackets) {
    absl::Status status = forwarder_.StartStream(connection->codec());
    while (status.ok()) {
      std::vector<ForwardedPicture> pictures;
      status = forwarder_.AddPacket(*packet, pictures);
      if (!status.ok()) break;
      for (auto& [picture, encoded] : pictures)
        emitter.EmitPicture(picture, packet->pts, std::move(encoded));
      ASSIGN_OR_RETURN(packet, connection->ReadPacket());
    }
    emitter.set_decoding_reason(status.message());
  }
  // More threads would add latency.
  ASSIGN_OR_RETURN(VideoDecoder decoder,
                   VideoDecoder::Open(connection->codec(), /*thread_count=*/1));
  DecoderThread decoder_thread(std::move(decoder), std::move(emitter));
  while (true) {
    decoder_thread.Push(std::move(packet));
    ASSIGN_OR_RETURN(packet, connection->ReadPacket());
  }
}

void CameraStream::Run() {
  while (true) {
    const absl::Status failure = ReceiveFrames();
    if (stopping_.HasBeenNotified()) return;
    listener_.on_failure(failure);
    const bool rejected = absl::IsInvalidArgument(failure);
    if (stopping_.WaitForNotificationWithTimeout(rejected ? kRejectedRetryDelay : kRetryDelay))
      return;
  }
}

void LiveReader::CameraPackets::QueuePicture(EncodedPicture picture) {
  queued.push_back(std::move(picture));
  if (queued.size() <= FrameSynchroniser::kMaxQueuedFrames) return;
  backlog.AddPicture(std::move(queued.front()));
  queued.pop_front();
}

std::optional<EncodedPicture> LiveReader::CameraPackets::TakePicture(int64_t pts) {
  if (queued.empty() || queued.front().pts > pts) return std::nullopt;
  for (; !queued.empty() && queued.front().pts <= pts; queued.pop_front())
    backlog.AddPicture(std::move(queued.front()));
  return backlog.TakePicture();
}

LiveReader::LiveReader(const Scene& scene, std::span<const std::string> trusted_pems,
                       VideoOutput output)
    : rig_(scene.rig),
      camera_packets_(rig_.cameras.size()),
      synchroniser_(
          {std::from_range, rig_.cameras | std::views::transform(&Camera::time_offset_s)}) {
  for (size_t i = 0; i < scene.sources.size(); ++i) {
    camera_statuses_.push_back({absl::StrCat("camera '", rig_.cameras[i].id, "' (",
                                             RedactUrl(scene.sources[i].string()), ")")});
    BypassProxyIfLoopback(scene.sources[i].string());
  }
  for (size_t i = 0; i < scene.sources.size(); ++i) {
    const auto on_frame = [this, i](LiveFrame frame) { OnFrame(i, std::move(frame)); };
    const auto on_failure = [this, i](const absl::Status& failure) {
      const absl::MutexLock lock(mutex_);
      RecordFailure(i, failure);
    };
    const auto on_warning = [this, i](const std::string& warning) {
      const absl::MutexLock lock(mutex_);
      warnings_.push_back(absl::StrCat("warning: ", camera_statuses_[i].name, ": ", warning));
    };
    const Camera& camera = rig_.cameras[i];
    streams_.push_back(std::make_unique<CameraStream>(
        CameraStream::Options{scene.sources[i].string(),
                              trusted_pems.empty() ? "" : trusted_pems[i],
                              {cv::Size(camera.width, camera.height), scene.calibrated_as_stored},
                              output},
        CameraStream::Listener{{on_frame, on_warning}, on_failure}));
  }
}

LiveReader::~LiveReader() {
  for (const auto& stream : streams_) stream->Stop();
}

absl::StatusOr<std::unique_ptr<LiveReader>> LiveReader::Open(
    const Scene& scene, std::span<const std::string> trusted_pems, VideoOutput output) {
  std::unique_ptr<LiveReader> reader(new LiveReader(scene, trusted_pems, output));
  RETURN_IF_ERROR(reader->AwaitFirstFrames());
  return reader;
}

bool LiveReader::AllCamerasResponded() const {
  for (size_t i = 0; i < camera_statuses_.size(); ++i) {
    if (camera_statuses_[i].failure.ok() && !synchroniser_.GetPeriod(i)) return false;
  }
  return true;
}

absl::Status LiveReader::AwaitFirstFrames() {
  const absl::MutexLock lock(mutex_);
  mutex_.AwaitWithTimeout(absl::Condition(this, &LiveReader::AllCamerasResponded),
                          kFirstFramesTimeout);
  is_open_ = true;
  std::optional<double> period_s;
  for (size_t i = 0; i < camera_statuses_.size(); ++i) {
    const auto camera_period_s = synchroniser_.GetPeriod(i);
    if (camera_period_s) period_s = std::min(period_s.value_or(INFINITY), *camera_period_s);
  }
  for (size_t i = 0; i < camera_statuses_.size(); ++i) {
    CameraStatus& camera_status = camera_statuses_[i];
    if (camera_status.size) {
      RETURN_IF_ERROR(
          AnnotateStatus(camera_status.name, ApplyFrameSize(*camera_status.size, rig_.cameras[i])));
    } else if (camera_status.failure.ok()) {
      camera_status.failure = absl::UnavailableError("it sends no frame that can be decoded");
    }
    if (camera_status.failure.ok()) continue;
    if (absl::IsInvalidArgument(camera_status.failure) || !period_s || rig_.cameras[i].width == 0) {
      return InvalidArgument(camera_status.name, ": ", camera_status.failure.message());
    }
    RecordFailure(i, std::exchange(camera_status.failure, absl::OkStatus()));
  }
  rig_.fps = std::clamp(1 / period_s.value_or(1), 1e-3, 1e3);
  last_step_s_ = GetNowSeconds();
  return absl::OkStatus();
}

void LiveReader::OnFrame(size_t camera, LiveFrame frame) {
  const absl::MutexLock lock(mutex_);
  CameraStatus& camera_status = camera_statuses_[camera];
  camera_status.size = frame.size;
  if (frame.encoded) {
    camera_packets_[camera].QueuePicture(
        std::exchange(*frame.encoded, {.pts = frame.encoded->pts}));
  }
  if (is_open_) {
    // A frame of the wrong size would make the step fail for all cameras.
    const Camera& rig_camera = rig_.cameras[camera];
    if (frame.size != cv::Size(rig_camera.width, rig_camera.height)) {
      RecordFailure(camera,
                    InvalidArgument("its frames are now ", frame.size.width, "x", frame.size.height,
                                    ", not ", rig_camera.width, "x", rig_camera.height));
      return;
    }
    if (!camera_status.failure.ok())
      warnings_.push_back(absl::StrCat(camera_status.name, " is back"));
  }
  camera_status.failure = absl::OkStatus();
  synchroniser_.AddFrame(camera, std::move(frame), GetNowSeconds());
  if (is_reading_ && !ready_group_) ready_group_ = synchroniser_.PopFrames(GetNowSeconds());
}

void LiveReader::RecordFailure(size_t camera, const absl::Status& failure) {
  CameraStatus& camera_status = camera_statuses_[camera];
  // Warn once per outage, and again if the status code changes, as for a rejected password.
  if (is_open_ && failure.code() != camera_status.failure.code()) {
    warnings_.push_back(absl::StrCat("warning: ", camera_status.name, ": ", failure.message(),
                                     "; continuing without it until it reconnects"));
  }
  camera_status.failure = failure;
}

bool LiveReader::IsUp(size_t camera) const {
  const absl::MutexLock lock(mutex_);
  return camera_statuses_[camera].failure.ok();
}

int64_t LiveReader::AdvanceFrameNumber(double time_s) {
  const int64_t periods = std::llround((time_s - frame_time_s_) * rig_.fps);
  frame_number_ += frame_number_ < 0 ? 1 : std::max<int64_t>(periods, 1);
  frame_time_s_ = time_s;
  last_step_s_ = GetNowSeconds();
  return frame_number_;
}

std::optional<TimedImage> LiveReader::MakeImage(size_t camera, const LiveFrame& frame) {
  if (!frame.encoded) {
    return TimedImage{.pixels = frame.convert_to_bgr(),
                      .time_s = frame.time_s,
                      .decoding_reason = frame.decoding_reason};
  }
  const absl::MutexLock lock(mutex_);
  std::optional<EncodedPicture> encoded = camera_packets_[camera].TakePicture(frame.encoded->pts);
  if (!encoded) return std::nullopt;
  return TimedImage{.time_s = frame.time_s, .encoded = std::move(encoded)};
}

std::optional<LiveReader::Step> LiveReader::ReadNext(absl::Duration timeout) {
  std::optional<FrameSynchroniser::SynchronisedFrames> group;
  {
    const absl::MutexLock lock(mutex_);
    ready_group_ = synchroniser_.PopFrames(GetNowSeconds());
    is_reading_ = true;
    mutex_.AwaitWithTimeout(absl::Condition(this, &LiveReader::CanEndRead), timeout);
    is_reading_ = is_interrupted_ = false;
    group = std::exchange(ready_group_, std::nullopt);
  }
  SceneReader::Images images(rig_.cameras.size());
  if (!group) {
    const double silent_s = GetNowSeconds() - last_step_s_;
    if (frame_number_ < 0 || silent_s < kEmptyStepSeconds + 1 / rig_.fps) return std::nullopt;
    return Step{AdvanceFrameNumber(frame_time_s_ + silent_s), images};
  }
  for (size_t i = 0; i < images.size(); ++i) {
    if (const auto& frame = group->frames[i]) images[i] = MakeImage(i, *frame);
  }
  return Step{AdvanceFrameNumber(group->time_s), std::move(images)};
}

void LiveReader::InterruptRead() {
  const absl::MutexLock lock(mutex_);
  is_interrupted_ = true;
}

std::vector<std::string> LiveReader::TakeWarnings() {
  const absl::MutexLock lock(mutex_);
  return std::exchange(warnings_, {});
}

}  // namespace epipole::live
