#include "cli/track/frame_set_source.h"

#include <algorithm>
#include <cmath>
#include <future>

#include "cli/common/encoded_frames.h"
#include "core/media/image/codec.h"
#include "core/media/sources/live_reader.h"
#include "core/media/video/certificate_verifier.h"
#include "core/media/video/source_url.h"
#include "server/conversion/frames.h"

namespace epipole::cli {
namespace {

class RecordedSource final : public FrameSetSource {
 public:
  RecordedSource(SceneReader reader, const TrackJob& job, std::string decoding_reason)
      : reader_(std::move(reader)),
        job_(job),
        next_frame_(job.first_frame),
        decoding_reason_(std::move(decoding_reason)) {}

  const Rig& rig() const override { return reader_.rig(); }
  bool is_live() const override { return false; }
  int64_t expected_steps() const override {
    return std::min(reader_.reported_frame_count() - 1, job_.last_frame) + 1 - job_.first_frame;
  }

  absl::StatusOr<std::optional<Step>> ReadNext() override {
    const auto has_data = [](const std::optional<TimedImage>& image) {
      return image && (image->detections || !image->size().empty());
    };
    // Detection files may omit frames.
    while (next_frame_ <= job_.last_frame) {
      ASSIGN_OR_RETURN(auto images, reader_.ReadNext());
      if (!images) break;
      const int64_t number = next_frame_++;
      for (std::optional<TimedImage>& image : *images) {
        if (image && !decoding_reason_.empty()) image->decoding_reason = decoding_reason_;
      }
      if (std::ranges::any_of(*images, has_data)) return Step{number, *std::move(images)};
    }
    return std::nullopt;
  }

  std::vector<std::string> TakeWarnings() override {
    std::vector<std::string> warnings;
    for (const std::string& line : reader_.TakeWarnings()) warnings.push_back("warning: " + line);
    return warnings;
  }

 private:
  SceneReader reader_;
  const TrackJob& job_;
  int64_t next_frame_;
  std::string decoding_reason_;  // Set if every video is decoded, although packets were requested.
};

class LiveSource final : public FrameSetSource {
 public:
  explicit LiveSource(std::unique_ptr<live::LiveReader> reader) : reader_(std::move(reader)) {}

  const Rig& rig() const override { return reader_->rig(); }
  bool is_live() const override { return true; }
  bool IsCameraConnected(size_t camera) const override { return reader_->IsUp(camera); }

  absl::StatusOr<std::optional<Step>> ReadNext() override {
    // The timeout bounds the delay of warnings and of Ctrl-C while no frame arrives.
    auto step = reader_->ReadNext(absl::Milliseconds(100));
    return step ? Step{step->number, std::move(step->images)} : Step();
  }

  void InterruptRead() override { reader_->InterruptRead(); }

  std::vector<std::string> TakeWarnings() override { return reader_->TakeWarnings(); }

 private:
  std::unique_ptr<live::LiveReader> reader_;
};

// Returns each camera's trusted certificates, from arguments of the form [CAMERA=]FILE.
absl::StatusOr<std::vector<std::string>> ReadCameraCertificates(
    std::span<const std::string> arguments, const Rig& rig) {
  std::vector<std::string> pems(rig.cameras.size());
  for (const std::string& argument : arguments) {
    const size_t separator = argument.find('=');
    const auto camera = separator == std::string::npos
                            ? std::nullopt
                            : rig.FindCamera(argument.substr(0, separator));
    ASSIGN_OR_RETURN(const std::string pem,
                     live::ReadCertificateFile(camera ? argument.substr(separator + 1) : argument));
    for (size_t i = 0; i < pems.size(); ++i) {
      if (!camera || std::cmp_equal(*camera, i)) pems[i] += pem;
    }
  }
  return pems;
}

absl::StatusOr<std::unique_ptr<FrameSetSource>> OpenRecordings(const TrackJob& job,
                                                               VideoOutput output,
                                                               std::string decoding_reason = "") {
  ASSIGN_OR_RETURN(SceneReader reader, SceneReader::Open(job.labelled.scene, output));
  const absl::Status status = reader.SkipTo(job.first_frame);
  if (absl::IsResourceExhausted(status) && output == VideoOutput::kPackets)
    return OpenRecordings(job, VideoOutput::kPixels, std::string(status.message()));
  RETURN_IF_ERROR(status);
  return std::make_unique<RecordedSource>(std::move(reader), job, std::move(decoding_reason));
}

}  // namespace

absl::StatusOr<std::unique_ptr<FrameSetSource>> FrameSetSource::Open(const TrackJob& job,
                                                                     const TrackFlags& flags) {
  const Scene& scene = job.labelled.scene;
  // A local run gets packets too, so that its results equal a server's.
  const VideoOutput output =
      flags.jpeg_quality || flags.servers.regions ? VideoOutput::kPixels : VideoOutput::kPackets;
  const auto is_live = [](const auto& source) { return IsLiveSource(source.string()); };
  if (std::ranges::all_of(scene.sources, is_live)) {
    ASSIGN_OR_RETURN(const auto pems,
                     AnnotateStatus("--camera-cert",
                                    ReadCameraCertificates(flags.camera_certificates, scene.rig)));
    ASSIGN_OR_RETURN(auto reader, live::LiveReader::Open(scene, pems, output));
    return std::make_unique<LiveSource>(std::move(reader));
  }
  if (std::ranges::any_of(scene.sources, is_live)) {
    return InvalidArgument(std::ranges::find_if_not(scene.sources, is_live)->string(),
                           ": a recording cannot be tracked together with live cameras");
  }
  return OpenRecordings(job, output);
}

v1::FrameSet EncodeFrames(const FrameSetSource::Step& step, const Rig& rig,
                          const TrackFlags& flags) {
  v1::FrameSet frames;
  frames.set_number(step.number);
  for (size_t view = 0; view < step.images.size(); ++view) {
    const auto& image = step.images[view];
    if (!image || (!image->detections && image->size().empty())) continue;
    const std::string& camera = rig.cameras[view].id;
    v1::Frame& frame = *frames.add_frames();
    if (image->detections) {
      frame = conversion::ToProto(camera, *image->detections, image->time_s);
    } else if (image->encoded) {
      frame = MakeVideoFrame(camera, *image->encoded, image->time_s);
    } else if (flags.servers.regions) {
      frame.set_camera(camera);
      frame.set_capture_time_us(std::llround(image->time_s * 1e6));
    } else {
      frame = conversion::ToProto(camera, image->pixels, image->time_s, flags.jpeg_quality);
    }
  }
  return frames;
}

void EncodeRegions(const FrameSetSource::Step& step, const Rig& rig, const TrackFlags& flags,
                   client::Session& session, v1::FrameSet& frames) {
  if (!flags.servers.regions) return;
  client::Pictures images;
  for (size_t view = 0; view < step.images.size(); ++view) {
    const auto& image = step.images[view];
    if (!image || image->pixels.empty()) continue;
    const cv::Mat& pixels = image->pixels;
    images[rig.cameras[view].id] = {
        pixels.data, pixels.cols, pixels.rows,
        pixels.channels() == 1 ? v1::PIXEL_FORMAT_GREY : v1::PIXEL_FORMAT_BGR, pixels.step[0]};
  }
  session.AddRegions(images, frames, MakeJpegEncoder(flags.jpeg_quality));
}

std::vector<cv::Mat> DecodePreviews(const FrameSetSource::Step& step,
                                    std::span<PreviewDecoder> decoders) {
  std::vector<cv::Mat> previews(step.images.size());
  std::vector<std::future<void>> tasks;
  for (size_t view = 0; view < step.images.size(); ++view) {
    const auto& image = step.images[view];
    if (image) previews[view] = image->pixels;
    if (!image || !image->encoded) continue;
    tasks.push_back(std::async(std::launch::async, [&, view] {
      previews[view] = decoders[view].DecodePicture(*step.images[view]->encoded);
    }));
  }
  for (std::future<void>& task : tasks) task.get();
  return previews;
}

client::JpegEncoder MakeJpegEncoder(std::optional<int> quality) {
  if (!quality) return nullptr;
  return [quality = *quality](const client::Picture& image) {
    const int type = CV_8UC(static_cast<int>(image.channels()));
    return EncodeJpeg(cv::Mat(image.height, image.width, type, const_cast<uint8_t*>(image.pixels),
                              image.stride()),
                      quality);
  };
}

}  // namespace epipole::cli
