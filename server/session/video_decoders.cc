#include "server/session/video_decoders.h"

#include <ranges>

#include "core/media/video/stream_decoder.h"
#include "server/conversion/frames.h"
#include "server/conversion/video.h"
#include "server/monitoring/log.h"

namespace epipole::server {
namespace {

// After this time, a camera's task yields to the queued ones.
constexpr absl::Duration kVideoTimeSlice = absl::Milliseconds(2);
// A thread that uses NVDEC mostly sleeps, and the largest GPUs have seven engines to keep busy.
constexpr int kMinVideoThreadsOnGpu = 32;

static_assert(RequestQueue::kMaxDecodedVideoSets + 2 <= StreamDecoder::kMaxImagesInUse);

size_t GetDecoderMemoryBytes(const Options& options) {
  const size_t default_mib = options.decode_on_gpu ? 16384 : 4096;
  return (options.decoder_memory_mib > 0 ? options.decoder_memory_mib : default_mib) << 20;
}

StreamPacket ToStreamPacket(const v1::VideoPacket& packet) {
  return {.data = packet.data(),
          .pts = packet.pts(),
          .is_key = packet.key_frame(),
          .configuration = packet.configuration(),
          .follows_loss = packet.follows_loss(),
          .ends_stream = packet.end_of_stream()};
}

PictureRequest ToPictureRequest(const v1::Video& video) {
  const v1::VideoGeometry& geometry = video.geometry();
  return {
      .pts = video.has_display_pts() ? std::optional(video.display_pts()) : std::nullopt,
      .is_decode_only = video.decode_only() || !conversion::ValidateVideoGeometry(geometry).ok(),
      .scaled_size = {geometry.width(), geometry.height()},
      .orientation = {geometry.transpose(), geometry.flip_x(), geometry.flip_y()}};
}

}  // namespace

VideoResources::VideoResources(const Options& server_options, Metrics& server_metrics)
    : options(server_options),
      metrics(server_metrics),
      memory_bytes(GetDecoderMemoryBytes(options)),
      threads(std::max(options.decode_threads, options.decode_on_gpu ? kMinVideoThreadsOnGpu : 1)) {
}

// Only one task at a time accesses it.
struct VideoDecoders::CameraDecoder {
  CameraDecoder(std::string camera_id, VideoResources& shared_resources,
                std::shared_ptr<MemoryBudget> budget)
      : id(std::move(camera_id)), resources(shared_resources), stream_memory(std::move(budget)) {}
  ~CameraDecoder() {
    decoder.reset();  // The metric counts it until its memory is released.
    if (on_gpu) resources.metrics.video_decoders(*on_gpu).Decrement();
  }

  void SelectCodec(v1::VideoCodec new_codec) {
    if (std::exchange(codec, new_codec) == new_codec) return;
    const auto reserve_memory = [this](size_t bytes) -> absl::StatusOr<MemoryBudget::Reservation> {
      std::array reservations = {stream_memory->TryReserve(bytes), MemoryBudget::Reservation()};
      if (reservations[0]) reservations[1] = resources.memory.TryReserve(bytes);
      if (reservations[1]) return std::make_shared<decltype(reservations)>(reservations);
      return absl::ResourceExhaustedError(
          absl::StrCat(reservations[0] ? "the server's video decoders would exceed"
                                       : "the session's video decoders would exceed half of",
                       " --decoder-memory-mib ", resources.memory_bytes >> 20));
    };
    decoder.emplace(StreamDecoder::Options{
        codec == v1::VIDEO_CODEC_H264 ? VideoCodec::kH264 : VideoCodec::kH265,
        resources.options.decode_on_gpu, reserve_memory});
  }

  void SetLocation(std::optional<bool> new_on_gpu) {
    if (on_gpu == new_on_gpu) return;
    if (on_gpu) resources.metrics.video_decoders(*on_gpu).Decrement();
    on_gpu = new_on_gpu;
    if (on_gpu) resources.metrics.video_decoders(*on_gpu).Increment();
    if (on_gpu == false && resources.options.decode_on_gpu && !std::exchange(has_logged, true)) {
      Log(resources.options, LogLevel::kWarning, "video decoded on the CPU",
          {{"camera", id}, {"reason", decoder->fallback_cause()}});
    }
  }

  const std::string id;
  VideoResources& resources;
  const std::shared_ptr<MemoryBudget> stream_memory;
  v1::VideoCodec codec = v1::VIDEO_CODEC_UNSPECIFIED;
  std::optional<StreamDecoder> decoder;
  std::optional<bool> on_gpu;  // As the metrics count it.
  bool has_logged = false;
  bool has_had_video = false;
};

// One frame set. The task that finishes last calls the callback.
struct VideoDecoders::Job {
  struct Task {
    std::shared_ptr<Job> job;
    std::shared_ptr<CameraDecoder> camera;  // Null if it is not in the rig.
    const v1::Video* video = nullptr;
    VideoPicture* output = nullptr;
    bool drops_packets = false;
    int next_packet = 0;

    void operator()();
    // Returns false if packets remain after the time slice.
    bool DecodePackets(const PictureRequest& request);
    void TakePicture(const PictureRequest& request) const;
  };

  void FinishTask() {
    if (--task_count == 0) callback(std::move(pictures));
  }

  std::shared_ptr<const v1::FrameSet> frames;
  std::shared_ptr<const std::atomic<bool>> is_stopped;
  Callback callback;
  VideoPictures pictures;
  std::atomic<size_t> task_count = 0;
};

bool VideoDecoders::Job::Task::DecodePackets(const PictureRequest& request) {
  const absl::Time deadline = absl::Now() + kVideoTimeSlice;
  while (next_packet < video->packets_size()) {
    const StreamPacket packet = ToStreamPacket(video->packets(next_packet++));
    if (drops_packets) {
      camera->decoder->DropPacket(packet, "the server drops its packets, to limit the latency");
    } else {
      camera->decoder->DecodePacket(packet, request);
    }
    if (absl::Now() > deadline) break;
  }
  return next_packet == video->packets_size();
}

void VideoDecoders::Job::Task::TakePicture(const PictureRequest& request) const {
  auto image = camera->decoder->TakePicture(request);
  if (image.ok()) {
    output->image = std::move(*image).value_or(Image());
  } else {
    output->error = image.status().message();
    output->is_error_replayed =
        !camera->has_had_video && camera->decoder->IsOutageOlderThan(request);
  }
}

void VideoDecoders::Job::Task::operator()() {
  if (*job->is_stopped) return;
  if (!camera) return job->FinishTask();
  if (conversion::ValidateVideoPackets(*video).ok()) {
    camera->SelectCodec(video->codec());
    const PictureRequest request = ToPictureRequest(*video);
    if (!DecodePackets(request)) {
      ThreadPool& threads = camera->resources.threads;
      return threads.Submit(std::move(*this)).IgnoreError();  // The queue has no limit.
    }
    if (!request.is_decode_only) TakePicture(request);
    camera->SetLocation(camera->decoder->IsOnGpu());
    camera->has_had_video |= !request.is_decode_only;
  } else if (camera->decoder) {
    camera->decoder->DropPacket({}, "the server rejected some of its packets");
  }
  job->FinishTask();
}

void VideoDecoders::Decode(const std::shared_ptr<const v1::FrameSet>& frames,
                           const std::set<std::string>& dropped_cameras, Callback callback) {
  const auto job = std::make_shared<Job>(frames, is_stopped_, std::move(callback));
  std::vector<Job::Task> tasks;
  for (const v1::Frame* frame : conversion::FindVideoFrames(*frames)) {
    const auto found = cameras_.find(frame->camera());
    tasks.push_back({job, found == cameras_.end() ? nullptr : found->second, &frame->video(),
                     &job->pictures[frame->camera()], dropped_cameras.contains(frame->camera())});
  }
  job->task_count = tasks.size();
  for (Job::Task& task : tasks) resources_.threads.Submit(std::move(task)).IgnoreError();
}

void VideoDecoders::SetCameras(const Rig& rig, const v1::Rig& pending_rig) {
  auto previous = std::exchange(cameras_, {});
  const auto add_camera = [&](const std::string& id) {
    if (cameras_.contains(id) || cameras_.insert(previous.extract(id)).inserted) return;
    cameras_[id] = std::make_shared<CameraDecoder>(id, resources_, memory_);
  };
  for (const Camera& camera : rig.cameras) add_camera(camera.id);
  for (const auto& camera : pending_rig.cameras() | std::views::take(kMaxCameras)) {
    if (ValidateId("camera", camera.id()).ok()) add_camera(camera.id());
  }
  // Closing an NVDEC decoder waits for the GPU, so a video thread does it.
  if (!previous.empty()) resources_.threads.Submit([freed = std::move(previous)] {}).IgnoreError();
}

void VideoDecoders::Stop() {
  *is_stopped_ = true;
  SetCameras({});
}

}  // namespace epipole::server
