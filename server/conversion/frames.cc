#include "server/conversion/frames.h"

#include <ranges>

#include "core/base/limits.h"
#include "core/calibration/checks/calibration_check.h"
#include "core/media/image/codec.h"
#include "core/media/image/device_image.h"
#include "server/conversion/rig.h"
#include "server/conversion/video.h"

namespace epipole::conversion {
namespace {

// A decode-only video may be for a camera that has left the rig.
constexpr int kMaxFramesWithDecodeOnly = 2 * kMaxCameras;

bool IsTracked(const v1::Frame& frame) { return !frame.video().decode_only(); }

int GetChannelCount(const v1::RawImage& raw) {
  return raw.format() == v1::PIXEL_FORMAT_GREY ? 1 : 3;
}

absl::StatusOr<cv::Size> ReadFrameSize(const v1::Frame& frame) {
  if (frame.has_jpeg()) return ReadImageSize(ImageFormat::kJpeg, frame.jpeg());
  if (frame.has_png()) return ReadImageSize(ImageFormat::kPng, frame.png());
  if (frame.has_detections()) {
    if (frame.has_region()) return InvalidArgument("a frame with detections must not set region");
    if (frame.detections().people_size() <= kMaxPeople) return cv::Size();
    return InvalidArgument("a frame holds at most ", kMaxPeople, " detections");
  }
  if (frame.has_video()) {
    RETURN_IF_ERROR(ValidateVideoPackets(frame.video()));
    RETURN_IF_ERROR(ValidateVideoGeometry(frame.video().geometry()));
    return cv::Size();  // Its decoder accounts for the picture.
  }
  if (!frame.has_raw()) return InvalidArgument("the frame has no image");
  const v1::RawImage& raw = frame.raw();
  if (raw.format() == v1::PIXEL_FORMAT_UNSPECIFIED || !v1::PixelFormat_IsValid(raw.format())) {
    return InvalidArgument("a raw image must state its pixel format");
  }
  RETURN_IF_ERROR(ValidateImageSize(raw.width(), raw.height()));
  const int64_t bytes = int64_t{raw.width()} * raw.height() * GetChannelCount(raw);
  if (std::ssize(raw.data()) != bytes) {
    return InvalidArgument("the raw image has ", raw.data().size(), " bytes, but ", raw.width(),
                           "x", raw.height(), "x", GetChannelCount(raw), " takes ", bytes);
  }
  return cv::Size(raw.width(), raw.height());
}

absl::StatusOr<cv::Mat> DecodePixels(const v1::Frame& frame) {
  if (frame.has_jpeg()) return DecodeImage(ImageFormat::kJpeg, frame.jpeg());
  if (frame.has_png()) return DecodeImage(ImageFormat::kPng, frame.png());
  const v1::RawImage& raw = frame.raw();
  return cv::Mat(raw.height(), raw.width(), CV_8UC(GetChannelCount(raw)),
                 const_cast<char*>(raw.data().data()));
}

EncodedJpeg ToEncodedJpeg(const v1::Frame& frame) {
  return {frame.jpeg(), *ReadFrameSize(frame), frame.camera()};
}

// Returns an entry for each JPEG of `proto`, in order.
std::vector<std::optional<Image>> DecodeJpegBatch(const v1::FrameSet& proto) {
  std::vector<EncodedJpeg> jpegs;
  for (const v1::Frame& frame : proto.frames()) {
    if (frame.has_jpeg()) jpegs.push_back(ToEncodedJpeg(frame));
  }
  return jpegs.empty() ? std::vector<std::optional<Image>>() : DecodeJpegsOnGpu(jpegs);
}

std::vector<Detection> ParseDetections(const v1::Detections& proto) {
  std::vector<Detection> detections;
  detections.reserve(proto.people_size());
  for (const v1::Detection& person : proto.people()) {
    detections.push_back(
        {FromProto(person.box()), person.has_score() ? person.score() : Detection::kDefaultScore});
  }
  return detections;
}

v1::Frame MakeFrameProto(const std::string& camera, double capture_time_s) {
  v1::Frame frame;
  frame.set_camera(camera);
  frame.set_capture_time_us(std::llround(capture_time_s * 1e6));
  return frame;
}

std::string FormatCameraContext(const v1::Frame& frame) {
  return absl::StrCat("camera '", frame.camera(), "'");
}

absl::StatusOr<std::vector<TargetBoxes>> ParseTargetBoxes(
    const google::protobuf::RepeatedPtrField<v1::TargetBoxes>& protos) {
  std::vector<TargetBoxes> targets;
  for (const v1::TargetBoxes& proto : protos) {
    if (proto.boxes_size() > kMaxCameras)
      return InvalidArgument("a target has more boxes than cameras");
    TargetBoxes& target = targets.emplace_back(proto.id());
    for (const auto& [camera, box] : proto.boxes())
      target.boxes.emplace_back(camera, FromProto(box));
    std::ranges::sort(target.boxes, {}, [](const auto& entry) { return entry.first; });
  }
  return targets;
}

}  // namespace

absl::StatusOr<size_t> ComputeDecodedBytes(const v1::FrameSet& proto) {
  if (proto.frames_size() > kMaxFramesWithDecodeOnly ||
      std::ranges::count_if(proto.frames(), IsTracked) > kMaxCameras) {
    return InvalidArgument("a frame set holds at most ", kMaxCameras, " frames");
  }
  int64_t pixels = 0;
  size_t bytes = 0;
  for (const v1::Frame& frame : proto.frames()) {
    RETURN_IF_ERROR(ValidateId("camera", frame.camera()));
    ASSIGN_OR_RETURN(const cv::Size size,
                     AnnotateStatus(FormatCameraContext(frame), ReadFrameSize(frame)));
    pixels += size.area();
    bytes += frame.has_raw() ? 0 : 3 * size.area();
  }
  RETURN_IF_ERROR(ValidateFrameSetPixels(pixels));
  return bytes;
}

absl::Status ValidateFrameSetPixels(int64_t pixel_count) {
  if (pixel_count <= kMaxFrameSetPixels) return absl::OkStatus();
  return InvalidArgument("the frame set has ", pixel_count, " pixels; the limit is ",
                         kMaxFrameSetPixels);
}

std::vector<const v1::Frame*> FindVideoFrames(const v1::FrameSet& proto) {
  std::vector<const v1::Frame*> frames;
  for (const v1::Frame& frame : proto.frames() | std::views::take(kMaxFramesWithDecodeOnly)) {
    if (frame.has_video() && ValidateId("camera", frame.camera()).ok() &&
        !std::ranges::contains(frames, frame.camera(), &v1::Frame::camera)) {
      frames.push_back(&frame);
    }
  }
  return frames;
}

absl::StatusOr<std::vector<CameraFrame>> DecodeFrames(
    const std::shared_ptr<const v1::FrameSet>& proto, JpegDecoding jpeg) {
  RETURN_IF_ERROR(ComputeDecodedBytes(*proto).status());
  std::vector<CameraFrame> frames;
  const auto gpu_images =
      jpeg.on_gpu ? DecodeJpegBatch(*proto) : std::vector<std::optional<Image>>(kMaxCameras);
  size_t jpeg_count = 0;
  for (const v1::Frame& in : proto->frames() | std::views::filter(IsTracked)) {
    CameraFrame& out = frames.emplace_back(in.camera());
    const auto gpu_image = in.has_jpeg() ? gpu_images[jpeg_count++] : std::nullopt;
    if (in.has_detections()) {
      out.detections = ParseDetections(in.detections());
    } else if (gpu_image) {
      out.frame.image = *gpu_image;
    } else if (jpeg.is_deferred && in.has_jpeg() && SupportsRoiDecode(in.jpeg())) {
      out.frame.image = ToEncodedJpeg(in);
      out.frame.image.owner = proto;
    } else if (!in.has_video()) {
      ASSIGN_OR_RETURN(const cv::Mat pixels,
                       AnnotateStatus(FormatCameraContext(in), DecodePixels(in)));
      const bool is_rgb = in.raw().format() == v1::PIXEL_FORMAT_RGB;
      out.frame.image = Image(pixels, is_rgb ? PixelFormat::kRgb : PixelFormat::kBgr);
      out.frame.image.owner = proto;
    }
    if (in.has_region()) out.frame.region_origin = cv::Point(in.region().x(), in.region().y());
    if (in.has_capture_time_us())
      out.capture_time_s = static_cast<double>(in.capture_time_us()) / 1e6;
  }
  return frames;
}

absl::StatusOr<FrameSet> ParseTargetUpdates(const v1::FrameSet& proto, bool needs_floor) {
  if (std::max({proto.remove_size(), proto.add_size(), proto.correct_size()}) > kMaxTargets) {
    return InvalidArgument("a session has at most ", kMaxTargets, " targets at a time");
  }
  // The step finds other duplicates, but never sees a decode-only frame.
  const auto frames = proto.frames() | std::views::take(kMaxFramesWithDecodeOnly);
  for (const v1::Frame& frame : frames) {
    if (!IsTracked(frame) && std::ranges::count(frames, frame.camera(), &v1::Frame::camera) > 1) {
      RETURN_IF_ERROR(ValidateId("camera", frame.camera()));
      return InvalidArgument("camera '", frame.camera(), "' has two frames");
    }
  }
  FrameSet set{.number = proto.number(), .remove = {proto.remove().begin(), proto.remove().end()}};
  if (proto.has_rig()) {
    ASSIGN_OR_RETURN(set.rig, FromProto(proto.rig()));
    RETURN_IF_ERROR(CollectCalibrationWarnings(*set.rig, needs_floor).status());
  }
  ASSIGN_OR_RETURN(set.add, ParseTargetBoxes(proto.add()));
  ASSIGN_OR_RETURN(set.correct, ParseTargetBoxes(proto.correct()));
  return set;
}

v1::Frame ToProto(const std::string& camera, std::span<const Detection> detections,
                  double capture_time_s) {
  v1::Frame frame = MakeFrameProto(camera, capture_time_s);
  v1::Detections& out = *frame.mutable_detections();
  for (const Detection& detection : detections) {
    v1::Detection& person = *out.add_people();
    *person.mutable_box() = ToProto(detection.box);
    person.set_score(detection.score);
  }
  return frame;
}

v1::Frame ToProto(const std::string& camera, const cv::Mat& grey_or_bgr, double capture_time_s,
                  std::optional<int> jpeg_quality) {
  v1::Frame frame = MakeFrameProto(camera, capture_time_s);
  if (jpeg_quality) {
    frame.set_jpeg(EncodeJpeg(grey_or_bgr, *jpeg_quality));
    return frame;
  }
  const cv::Mat pixels = grey_or_bgr.isContinuous() ? grey_or_bgr : grey_or_bgr.clone();
  v1::RawImage& raw = *frame.mutable_raw();
  raw.set_width(pixels.cols);
  raw.set_height(pixels.rows);
  raw.set_format(pixels.channels() == 1 ? v1::PIXEL_FORMAT_GREY : v1::PIXEL_FORMAT_BGR);
  raw.set_data(std::string_view(pixels.ptr<char>(), pixels.total() * pixels.channels()));
  return frame;
}

v1::TargetBoxes ToProto(const TargetBoxes& target) {
  v1::TargetBoxes proto;
  proto.set_id(target.id);
  for (const auto& [camera, box] : target.boxes) (*proto.mutable_boxes())[camera] = ToProto(box);
  return proto;
}

}  // namespace epipole::conversion
