#include "cli/bench/bench_clip.h"

#include "cli/bench/synthetic_source.h"
#include "cli/bench/video_encoder.h"
#include "cli/common/console.h"
#include "cli/common/encoded_frames.h"
#include "cli/track/frame_set_source.h"
#include "clients/cpp/video_frames.h"
#include "core/base/thread_pool.h"
#include "core/datasets/targets_file.h"
#include "core/media/sources/scene_reader.h"
#include "core/nn/runtime/cpu_limit.h"
#include "server/conversion/frames.h"
#include "server/conversion/rig.h"

namespace epipole::cli {
namespace {

constexpr int kImageFrameCount = 24;
constexpr int kDetectionFrameCount = 100;
constexpr double kPeopleFps = 10;
constexpr double kPeopleVideoFps = 30;
constexpr double kAreaPerPersonM2 = 5;

std::vector<v1::FrameSet> RenderInParallel(const std::function<v1::FrameSet(int64_t)>& render) {
  std::vector<v1::FrameSet> frames(kImageFrameCount);
  ParallelFor(kImageFrameCount, nn::CountAvailableCpus(), [&](int64_t number) {
    frames[number] = render(number);
    return absl::OkStatus();
  }).IgnoreError();
  return frames;
}

}  // namespace

absl::StatusOr<BenchClip> BenchClip::Create(Options options, bool regions) {
  BenchClip clip;
  clip.is_copy_ = options.video == "copy";
  if (clip.is_copy_ && !options.scene) return InvalidArgument("--video copy needs a scene");
  clip.regions_ = regions && !options.detections;
  if (clip.regions_)
    clip.jpeg_encoder_ = MakeJpegEncoder(std::exchange(options.jpeg_quality, std::nullopt));
  clip.open_request_.set_no_consensus(options.no_consensus);
  clip.open_request_.set_views_per_step(options.views_per_step);
  if (options.scene) {
    RETURN_IF_ERROR(clip.ReadScene(options));
  } else {
    options.people > 0 ? clip.SimulatePeople(options) : clip.RenderBalls(options);
  }
  if (clip.is_copy_) return clip;
  for (v1::FrameSet& frames : clip.frames_) {
    for (v1::Frame& frame : *frames.mutable_frames()) frame.clear_capture_time_us();
  }
  if (!options.video.empty()) {
    RETURN_IF_ERROR(
        clip.EncodeVideo(options.video == "h264" ? v1::VIDEO_CODEC_H264 : v1::VIDEO_CODEC_H265));
  }
  return clip;
}

absl::Status BenchClip::ReadScene(const Options& options) {
  ASSIGN_OR_RETURN(const Scene scene, FindScene({&*options.scene, 1}, std::nullopt));
  if (!scene.targets_file)
    return InvalidArgument(*options.scene, " needs an init.json, with initial boxes");
  std::vector<std::string> warnings;
  ASSIGN_OR_RETURN(const auto targets, ReadTargetsFile(*scene.targets_file, &warnings));
  PrintWarnings(warnings);
  ASSIGN_OR_RETURN(SceneReader reader, SceneReader::Open(scene, is_copy_ ? VideoOutput::kPackets
                                                                         : VideoOutput::kPixels));
  *open_request_.mutable_rig() = conversion::ToProto(reader.rig());
  while (std::ssize(frames_) <
         (is_copy_ ? std::max<int64_t>(2, options.max_copied_frames) : kImageFrameCount)) {
    ASSIGN_OR_RETURN(const auto images, reader.ReadNext());
    if (!images) break;
    v1::FrameSet& frames = frames_.emplace_back();
    for (size_t view = 0; view < images->size(); ++view) {
      const auto& image = (*images)[view];
      if (!image) continue;
      const std::string& camera = reader.rig().cameras[view].id;
      if (is_copy_ && !image->encoded) {
        return InvalidArgument("camera '", camera,
                               "': --video copy needs a progressive H.264 or H.265 video");
      }
      *frames.add_frames() =
          is_copy_ ? MakeVideoFrame(camera, *image->encoded, image->time_s)
                   : conversion::ToProto(camera, image->pixels, 0, options.jpeg_quality);
    }
  }
  if (frames_.size() < 2) return InvalidArgument(*options.scene, " needs at least two frames");
  for (const TargetSpec& target : targets) {
    if (target.first_frame == 0) *frames_.front().add_add() = conversion::ToProto(target.init);
  }
  return absl::OkStatus();
}

void BenchClip::RenderBalls(const Options& options) {
  const synth::Renderer renderer(
      synth::MakeRingRig(options.cameras, options.size.first, options.size.second),
      synth::MakeOpenWorld(options.targets));
  *open_request_.mutable_rig() = conversion::ToProto(renderer.rig());
  frames_ = RenderInParallel([&](int64_t number) {
    return ToFrameSet(renderer, renderer.Render(static_cast<double>(number) / renderer.rig().fps),
                      number, options.targets, options.jpeg_quality);
  });
}

void BenchClip::SimulatePeople(const Options& options) {
  const double side_m = std::max(5.0, std::sqrt(kAreaPerPersonM2 * options.people));
  Rig rig = options.ceiling ? synth::MakeCeilingRig(options.cameras, side_m, 3 + side_m / 16,
                                                    /*fisheyes=*/false)
                            : synth::MakePerimeterRig(options.cameras, side_m, 2 + side_m / 5);
  rig.fps = options.video.empty() ? kPeopleFps : kPeopleVideoFps;
  for (Camera& camera : rig.cameras)
    synth::ResizeCamera(options.size.first, options.size.second, camera);
  *open_request_.mutable_rig() = conversion::ToProto(rig);
  open_request_.set_mode(v1::MODE_PEOPLE);
  synth::CrowdSimulator simulator({.people = options.people, .side_m = side_m});
  if (options.detections) {
    for (int i = 0; i < kDetectionFrameCount; ++i)
      frames_.push_back(SimulateNextFrameSet(simulator, rig, i, /*send_images=*/false));
    return;
  }
  frames_ = RenderInParallel([&](int64_t number) {
    synth::CrowdSimulator copy = simulator;
    for (int64_t i = 0; i < number; ++i) copy.Advance(1 / rig.fps);
    return SimulateNextFrameSet(copy, rig, number, /*send_images=*/true, options.jpeg_quality);
  });
}

absl::Status BenchClip::EncodeVideo(v1::VideoCodec codec) {
  const int camera_count = open_request_.rig().cameras_size();
  if (std::ranges::any_of(frames_,
                          [&](const auto& set) { return set.frames_size() != camera_count; }))
    return InvalidArgument("--video needs an image from every camera in each of the first frames");
  codec_ = codec;
  packets_.resize(camera_count);
  const int thread_count = nn::CountAvailableCpus();
  RETURN_IF_ERROR(ParallelFor(camera_count, thread_count, [&](int64_t camera) -> absl::Status {
    std::vector<cv::Mat> images;
    for (int64_t number = 0; number < GetLoopLength(); ++number) {
      const v1::RawImage& raw = GetLoopFrameSet(number).frames(static_cast<int>(camera)).raw();
      images.emplace_back(raw.height(), raw.width(),
                          raw.format() == v1::PIXEL_FORMAT_GREY ? CV_8UC1 : CV_8UC3,
                          const_cast<char*>(raw.data().data()));
    }
    ASSIGN_OR_RETURN(
        packets_[camera],
        EncodeGroupOfPictures(images, codec, std::max(1, thread_count / camera_count)));
    return absl::OkStatus();
  }));
  for (v1::FrameSet& frames : frames_) {
    for (v1::Frame& frame : *frames.mutable_frames()) frame.clear_raw();
  }
  return absl::OkStatus();
}

const v1::FrameSet& BenchClip::GetLoopFrameSet(int64_t number) const {
  const int64_t last = std::ssize(frames_) - 1;
  return frames_[last - std::abs(number % GetLoopLength() - last)];
}

void BenchClip::AddCopiedFrames(int64_t number, int stride, v1::FrameSet& frames) const {
  auto& added = *frames.mutable_frames();
  for (int64_t index = std::max<int64_t>(0, number - stride + 1); index <= number; ++index) {
    for (v1::Frame frame : frames_[index].frames()) {
      const auto earlier = std::ranges::find(added, frame.camera(), &v1::Frame::camera);
      if (earlier != added.end()) {
        client::MergeDroppedVideo(std::move(*earlier->mutable_video()), *frame.mutable_video());
        added.erase(earlier);
      }
      added.Add(std::move(frame));
    }
  }
}

void BenchClip::AddEncodedFrames(int64_t number, int stride, v1::FrameSet& frames) const {
  for (int camera = 0; camera < std::ssize(packets_); ++camera) {
    v1::Frame& frame = *frames.add_frames();
    frame.set_camera(open_request_.rig().cameras(camera).id());
    v1::Video& video = *frame.mutable_video();
    video.set_codec(codec_);
    video.set_display_pts(number);
    for (int64_t pts = std::max<int64_t>(0, number - stride + 1); pts <= number; ++pts) {
      v1::VideoPacket& packet = *video.add_packets();
      packet = packets_[camera][pts % GetLoopLength()];
      packet.set_pts(pts);
    }
  }
}

v1::FrameSet BenchClip::MakeFrameSet(int64_t number, int stride, client::Session& session) const {
  const v1::FrameSet& source = GetLoopFrameSet(number);
  v1::FrameSet frames;
  frames.set_number(number);
  if (number == 0) *frames.mutable_add() = source.add();
  if (is_copy_ || !packets_.empty()) {
    is_copy_ ? AddCopiedFrames(number, stride, frames) : AddEncodedFrames(number, stride, frames);
    return frames;
  }
  if (!regions_) {
    *frames.mutable_frames() = source.frames();
    return frames;
  }
  client::Pictures images;
  for (const v1::Frame& frame : source.frames()) {
    const v1::RawImage& raw = frame.raw();
    images[frame.camera()] = {reinterpret_cast<const uint8_t*>(raw.data().data()), raw.width(),
                              raw.height(), raw.format()};
  }
  session.AddRegions(images, frames, jpeg_encoder_);
  return frames;
}

}  // namespace epipole::cli
