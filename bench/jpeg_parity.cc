// Sends a scene's first images to a server in people mode, in several JPEG formats, and compares
// the tracks with those from the same JPEGs decoded by libjpeg-turbo. With DEVICE `cuda`, it also
// compares nvJPEG's pixels, because a server silently falls back to the CPU's decoder.
#include <iostream>
#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>

#include "absl/strings/str_format.h"
#include "clients/cpp/client.h"
#include "core/datasets/scene.h"
#include "core/media/image/cell_means.h"
#include "core/media/image/codec.h"
#include "core/media/image/device_image.h"
#include "core/media/sources/scene_reader.h"
#include "server/conversion/frames.h"
#include "server/conversion/rig.h"

namespace epipole::bench {
namespace {

constexpr int kStepCount = 4;  // Enough to confirm a track.
constexpr double kMinMeanIou = 0.9;
constexpr double kMaxMeanPixelError = 2;  // The decoders upsample chroma differently.

struct JpegFormat {
  std::string name;
  std::vector<int> encoder_params;
  bool is_grey = false;
  bool has_odd_size = false;
};

std::string EncodeInFormat(cv::Mat image, const JpegFormat& format) {
  // Removing pixels at the right and the bottom keeps the intrinsics valid.
  if (format.has_odd_size) image = image({0, 0, (image.cols - 2) | 1, (image.rows - 2) | 1});
  if (format.is_grey && image.channels() == 3) cv::cvtColor(image, image, cv::COLOR_BGR2GRAY);
  std::vector<uint8_t> bytes;
  cv::imencode(".jpg", image, bytes, format.encoder_params);
  return {bytes.begin(), bytes.end()};
}

// Returns the mean absolute difference between nvJPEG's pixels and `expected`.
absl::StatusOr<double> ComputeNvjpegError(std::string_view jpeg, const cv::Mat& expected) {
  const std::optional<Image> image = DecodeJpegsOnGpu({{EncodedJpeg{jpeg, expected.size()}}})[0];
  if (!image || !image->on_gpu()) return absl::InternalError("nvJPEG did not decode the image");
  ASSIGN_OR_RETURN(const cv::Mat actual, ConvertToBgr(*image));
  if (std::get<DeviceBuffer>(image->data).cell_means != ComputeCellMeans(actual))
    return absl::InternalError("the GPU's cell means differ from the CPU's");
  return cv::norm(actual, expected, cv::NORM_L1) / static_cast<double>(3 * actual.total());
}

// Sends `frames` kStepCount times, and returns the last result.
absl::StatusOr<v1::FrameResult> TrackStillFrames(client::Session& session, v1::FrameSet frames) {
  v1::FrameResult result;
  for (int step = 1; step <= kStepCount; ++step) {
    frames.set_number(step);
    for (v1::Frame& frame : *frames.mutable_frames()) frame.clear_capture_time_us();
    ASSIGN_OR_RETURN(result, session.Track(frames));
  }
  return result;
}

// Averages, over the visible boxes of `expected`, the best IoU in the same view of `actual`.
// Returns NaN if there are none.
double ComputeMeanIou(const v1::FrameResult& actual, const v1::FrameResult& expected) {
  double sum = 0;
  double box_count = 0;
  for (const v1::TargetResult& target : expected.targets()) {
    for (int view = 0; view < target.views_size(); ++view) {
      if (target.views(view).visibility() != v1::VISIBILITY_VISIBLE) continue;
      double best_iou = 0;
      for (const v1::TargetResult& other : actual.targets()) {
        best_iou = std::max(best_iou, ComputeIoU(conversion::FromProto(target.views(view).box()),
                                                 conversion::FromProto(other.views(view).box())));
      }
      sum += best_iou;
      ++box_count;
    }
  }
  return sum / box_count;
}

absl::Status CheckFormat(const JpegFormat& format, Rig rig, const SceneReader::Images& images,
                         const client::Client& client, bool on_gpu) {
  v1::FrameSet encoded, decoded;
  double pixel_error = 0;
  for (size_t view = 0; view < images.size(); ++view) {
    Camera& camera = rig.cameras[view];
    if (!images[view] || images[view]->pixels.empty())
      return InvalidArgument("camera '", camera.id, "' has no image in frame 0");
    const std::string jpeg = EncodeInFormat(images[view]->pixels, format);
    ASSIGN_OR_RETURN(const cv::Mat pixels, DecodeImage(ImageFormat::kJpeg, jpeg));
    if (on_gpu) {
      ASSIGN_OR_RETURN(const double error, ComputeNvjpegError(jpeg, pixels));
      pixel_error = std::max(pixel_error, error);
    }
    camera.width = pixels.cols;
    camera.height = pixels.rows;
    *decoded.add_frames() = conversion::ToProto(camera.id, pixels, 0);
    v1::Frame& frame = *encoded.add_frames();
    frame.set_camera(camera.id);
    frame.set_jpeg(jpeg);
  }
  v1::OpenSession open;
  open.set_mode(v1::MODE_PEOPLE);
  *open.mutable_rig() = conversion::ToProto(rig);
  ASSIGN_OR_RETURN(const auto jpeg_session, client.Open(open));
  ASSIGN_OR_RETURN(const auto raw_session, client.Open(open));

  v1::FrameSet truncated = encoded;
  truncated.mutable_frames(0)->mutable_jpeg()->resize(encoded.frames(0).jpeg().size() / 2);
  if (!absl::IsInvalidArgument(jpeg_session->Track(truncated).status()))
    return absl::InternalError("the server did not reject a truncated JPEG");

  ASSIGN_OR_RETURN(const auto actual, TrackStillFrames(*jpeg_session, encoded));
  ASSIGN_OR_RETURN(const auto expected, TrackStillFrames(*raw_session, decoded));
  const double iou = ComputeMeanIou(actual, expected);
  const std::string summary = absl::StrFormat("IoU %.2f, pixel error %.2f", iou, pixel_error);
  if (!(iou >= kMinMeanIou && pixel_error <= kMaxMeanPixelError)) {
    return absl::InternalError(absl::StrCat(summary, " with ", expected.targets_size(),
                                            " people; expected an IoU >= ", kMinMeanIou,
                                            " and a pixel error <= ", kMaxMeanPixelError));
  }
  std::cout << format.name << ": " << summary << '\n';
  return absl::OkStatus();
}

absl::Status CheckFormats(bool on_gpu, const std::string& address, const std::string& directory) {
  ASSIGN_OR_RETURN(const Scene scene, FindScene({&directory, 1}, std::nullopt));
  ASSIGN_OR_RETURN(SceneReader reader, SceneReader::Open(scene));
  ASSIGN_OR_RETURN(const auto images, reader.ReadNext());
  if (!images) return InvalidArgument(directory, " has no frames");
  const JpegFormat formats[] = {
      {"4:2:0"},
      {"4:4:4", {cv::IMWRITE_JPEG_SAMPLING_FACTOR, cv::IMWRITE_JPEG_SAMPLING_FACTOR_444}},
      {"progressive", {cv::IMWRITE_JPEG_PROGRESSIVE, 1}},
      {.name = "grey", .is_grey = true},
      {.name = "odd size", .has_odd_size = true}};
  absl::Status status;
  for (const JpegFormat& format : formats) {
    status.Update(AnnotateStatus(
        format.name, CheckFormat(format, reader.rig(), *images, client::Client(address), on_gpu)));
  }
  return status;
}

}  // namespace
}  // namespace epipole::bench

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("usage: epipole_jpeg_parity DEVICE HOST:PORT SCENE");
  const absl::Status status =
      epipole::bench::CheckFormats(std::string_view(argv[1]) == "cuda", argv[2], argv[3]);
  if (!status.ok()) std::cout << "FAILED " << status.message() << '\n';
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
