#include "server/dashboard/preview_frame.h"

#include <atomic>
#include <nlohmann/json.hpp>
#include <opencv2/imgproc.hpp>

#include "core/media/image/codec.h"
#include "core/media/image/device_image.h"
#include "server/conversion/rig.h"

namespace epipole::server {
namespace {

using Json = nlohmann::json;

constexpr int kPreviewJpegQuality = 85;

// Rounds to 0.1 px, which keeps the JSON short when there are many boxes.
Json ToJson(const Box& box) {
  Json numbers;
  for (const double number : {box.top_left.x(), box.top_left.y(), box.size.x(), box.size.y()}) {
    numbers.push_back(std::round(10 * number) / 10);
  }
  return numbers;
}

// The camera's position and the rays through its left and right image edges, in the ground plane.
Json PoseToJson(const Camera& camera) {
  const Eigen::Vector3d position = camera.calibration->Position();
  Json pose = {{"position", {position.x(), position.y()}}, {"edges", Json::array()}};
  for (const int column : {0, camera.width - 1}) {
    if (const auto ray = camera.calibration->BackProject({column, camera.height / 2})) {
      pose["edges"].push_back({ray->x(), ray->y()});
    }
  }
  return pose;
}

Json ToJson(const v1::CameraHealth& health) {
  Json out = {{"left_out", health.left_out()}};
  if (health.has_reprojection_error_px()) out["error_px"] = health.reprojection_error_px();
  if (health.has_skew_s()) out["skew_s"] = health.skew_s();
  if (health.has_lag_s()) out["lag_s"] = health.lag_s();
  return out;
}

Json ToJson(const v1::TargetResult& target) {
  Json out = {{"id", target.id()},
              {"status", target.status() == v1::TRACK_STATUS_TRACKED    ? "tracked"
                         : target.status() == v1::TRACK_STATUS_COASTING ? "coasting"
                                                                        : "lost"}};
  if (target.has_world()) {
    const v1::Vector3& position = target.world().position();
    out["position"] = {position.x(), position.y(), position.z()};
  }
  Json& views = out["views"] = Json::array();
  for (const v1::ViewResult& view : target.views()) {
    Json view_json;
    if (view.has_box()) {
      view_json = {{"box", ToJson(conversion::FromProto(view.box()))},
                   {"visible", view.visibility() == v1::VISIBILITY_VISIBLE}};
    }
    views.push_back(std::move(view_json));
  }
  return out;
}

// Returns frames with packed pixels in host memory, or detections. Omits a video without a picture,
// and a JPEG that is corrupt outside the regions that the step decoded.
std::vector<CameraFrame> GetHostFrames(const StepSnapshot& snapshot) {
  std::vector<CameraFrame> frames;
  if (!snapshot.frames) return frames;
  for (CameraFrame input : snapshot.frames->frames) {
    Image& image = input.frame.image;
    if (!input.detections && image.size().empty()) continue;
    if (image.jpeg() != nullptr || image.on_gpu() || kernels::IsYuv(image.format)) {
      const auto pixels = ConvertToBgr(image);
      if (!pixels.ok()) continue;
      image = *pixels;
    }
    frames.push_back(std::move(input));
  }
  return frames;
}

}  // namespace

PreviewImage PreviewImage::Create(const CameraFrame& frame, const Camera& camera, int width) {
  cv::Mat pixels = frame.frame.image.pixels();
  const double scale = std::min(1.0, 1.0 * width / std::max(camera.width, pixels.cols));
  const cv::Size size(std::max(1, cvRound(pixels.cols * scale)),
                      std::max(1, cvRound(pixels.rows * scale)));
  // Halving is several times faster than averaging by any other factor. Each result is a new
  // image, since the frame's own pixels belong to the session.
  while (pixels.size() != size) {
    const bool can_halve = pixels.cols >= 2 * size.width && pixels.rows >= 2 * size.height;
    cv::Mat smaller;
    cv::resize(pixels, smaller, can_halve ? pixels.size() / 2 : size);
    pixels = smaller;
  }
  if (frame.frame.image.format == PixelFormat::kRgb) {
    cv::Mat bgr;
    cv::cvtColor(pixels, bgr, cv::COLOR_RGB2BGR);
    pixels = bgr;
  }
  return {frame.camera, frame.capture_time_s, frame.frame.Extent(),
          EncodeJpeg(pixels, kPreviewJpegQuality)};
}

absl::StatusOr<CameraFrame> PreviewImage::DecodeAtOriginalSize() const {
  ASSIGN_OR_RETURN(const cv::Mat decoded, DecodeImage(ImageFormat::kJpeg, jpeg));
  CameraFrame frame{.camera = camera, .capture_time_s = capture_time_s};
  cv::Mat pixels;
  cv::resize(decoded, pixels, {cvRound(extent.size.x()), cvRound(extent.size.y())});
  frame.frame.image = pixels;
  frame.frame.region_origin = cv::Point(cvRound(extent.top_left.x()), cvRound(extent.top_left.y()));
  return frame;
}

PreviewFrame PreviewFrame::Create(const StepSnapshot& snapshot,
                                  const std::function<int(const std::string&)>& get_width) {
  static std::atomic<int64_t> last_serial = 0;
  const SessionState& state = *snapshot.record.state;
  const v1::FrameResult& result = snapshot.record.latest_result
                                      ? *snapshot.record.latest_result
                                      : v1::FrameResult::default_instance();
  PreviewFrame preview{.serial = ++last_serial,
                       .frame = snapshot.frames ? snapshot.frames->number : result.frame()};
  const std::vector<CameraFrame> frames = GetHostFrames(snapshot);
  Json out = {{"serial", preview.serial},
              {"frame", preview.frame},
              {"time_s", state.clock ? state.clock->time_s : 0},
              {"tracked", snapshot.record.counts.tracked},
              {"people", GetMode(state) == TrackingMode::kPeople},
              {"has_frames", !frames.empty()},
              {"targets", Json::array()}};
  if (const auto tracked_area = state.GetArea()) {
    const v1::GroundArea area = conversion::ToProto(*tracked_area);
    out["area"] = {area.min_x(), area.min_y(), area.max_x(), area.max_y()};
  }
  for (const v1::TargetResult& target : result.targets()) out["targets"].push_back(ToJson(target));
  for (int view = 0; view < std::ssize(state.rig.cameras); ++view) {
    const Camera& camera = state.rig.cameras[view];
    Json entry = {{"id", camera.id}, {"width", camera.width}, {"height", camera.height}};
    if (camera.calibration) entry["pose"] = PoseToJson(camera);
    if (view < result.cameras_size()) entry["health"] = ToJson(result.cameras(view).health());
    const auto frame = std::ranges::find(frames, camera.id, &CameraFrame::camera);
    if (frame != frames.end() && frame->detections) {
      Json& boxes = entry["detections"] = Json::array();
      for (const Detection& detection : *frame->detections) boxes.push_back(ToJson(detection.box));
    } else if (frame != frames.end()) {
      const PreviewImage& image =
          preview.images.emplace_back(PreviewImage::Create(*frame, camera, get_width(camera.id)));
      entry["picture"] = {{"extent", ToJson(image.extent)}, {"bytes", image.jpeg.size()}};
    }
    out["cameras"].push_back(std::move(entry));
  }
  preview.json = out.dump(-1, ' ', false, Json::error_handler_t::replace);
  return preview;
}

const PreviewImage* PreviewFrame::FindImage(const std::string& camera) const {
  const auto found = std::ranges::find(images, camera, &PreviewImage::camera);
  return found == images.end() ? nullptr : &*found;
}

size_t PreviewFrame::GetByteSize() const {
  size_t total = json.size();
  for (const PreviewImage& image : images) total += image.jpeg.size();
  return total;
}

}  // namespace epipole::server
