#include "core/visualisation/calibration_plot.h"

#include <algorithm>
#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>

#include "absl/strings/str_format.h"
#include "core/base/files.h"
#include "core/visualisation/draw.h"
#include "core/visualisation/top_down_plot.h"

namespace epipole {
namespace {

using Eigen::Vector2d;
using Eigen::Vector3d;

constexpr int kTileSide = 640;
constexpr int kGap = 6;
constexpr int kGridRadiusCells = 12;
constexpr int kSegmentsPerLine = 240;
constexpr int kFractionBits = 4;
const cv::Scalar kCanvasColour(18, 16, 14);
const cv::Scalar kMissingFrameColour(34, 29, 26);
const cv::Scalar kTagColour(58, 52, 48);
const cv::Scalar kLineColour(255, 225, 90);
const cv::Scalar kErrorColour(70, 70, 255);
const cv::Scalar kWarningColour(40, 190, 255);

struct Grid {
  Vector3d centre;  // A grid vertex near the point that the cameras face.
  double cell_m;
};

Grid ComputeGrid(const Rig& rig) {
  std::vector<Calibration> cameras;
  cameras.reserve(rig.cameras.size());
  for (const Camera& camera : rig.cameras) cameras.push_back(*camera.calibration);
  const auto count = static_cast<double>(cameras.size());
  Vector3d centre = Vector3d::Zero();
  if (const auto axes = IntersectOpticalAxes(cameras); axes && axes->log_likelihood > 0) {
    centre = axes->point;
  } else {
    for (const Calibration& camera : cameras) {
      // Intersects the optical axis with the ground plane; the range is capped near the horizon.
      const Vector3d optical_axis = camera.rotation.row(2);
      const double range =
          std::abs(camera.Position().z()) / std::max(std::abs(optical_axis.z()), 0.2);
      centre += (camera.Position() + range * optical_axis) / count;
    }
  }
  centre.z() = 0;
  std::vector<double> ranges;
  ranges.reserve(cameras.size());
  for (const Calibration& camera : cameras) ranges.push_back((camera.Position() - centre).norm());
  std::ranges::sort(ranges);
  const double range = ranges[ranges.size() / 2];
  const double min_cell_m = (std::isnormal(range) ? range : 1) / (1.5 * kGridRadiusCells);
  const double cell = ComputeTickSpacing(min_cell_m);
  return {(centre / cell).array().round() * cell, cell};
}

// A camera's image, resized to a tile.
class CameraTile {
 public:
  CameraTile(const Camera& camera, cv::Mat& image)
      : camera_(camera), image_(image), scale_(static_cast<double>(image.cols) / camera.width) {}

  // Returns nullopt far outside the image.
  std::optional<cv::Point2d> ProjectToTile(const Vector3d& point) const {
    const auto pixel = camera_.calibration->Project(point);
    if (!pixel) return std::nullopt;
    const Vector2d tile_pixel = (pixel->array() + 0.5) * scale_ - 0.5;
    if (!(tile_pixel.array().abs() < 4 * kTileSide).all()) return std::nullopt;
    return cv::Point2d(tile_pixel.x(), tile_pixel.y());
  }

  // Draws a polyline, since lens distortion curves the line.
  void DrawLine(const Vector3d& from, const Vector3d& to, const cv::Scalar& colour, int thickness) {
    std::vector<std::vector<cv::Point>> polylines(1);
    for (int segment = 0; segment <= kSegmentsPerLine; ++segment) {
      if (const auto tile_pixel = ProjectToTile(from + (to - from) * segment / kSegmentsPerLine)) {
        polylines.back().emplace_back(*tile_pixel * (1 << kFractionBits));
      } else if (!polylines.back().empty()) {
        polylines.emplace_back();
      }
    }
    if (polylines.back().empty()) polylines.pop_back();
    if (!polylines.empty())
      cv::polylines(image_, polylines, false, colour, thickness, cv::LINE_AA, kFractionBits);
  }

  void DrawMarker(const Vector3d& point, const std::string& text, const cv::Scalar& colour) {
    const auto tile_pixel = ProjectToTile(point);
    if (!tile_pixel || !cv::Rect2d(0, 0, image_.cols, image_.rows).contains(*tile_pixel)) return;
    cv::circle(image_, *tile_pixel, 4, colour, 2, cv::LINE_AA);
    DrawLabel(image_, text, *tile_pixel + cv::Point2d(7, -4), colour);
  }

 private:
  const Camera& camera_;
  cv::Mat& image_;
  double scale_;
};

void DrawWorld(const Rig& rig, const Camera& camera, const Grid& grid, cv::Mat& image) {
  const cv::Mat original = image.clone();
  CameraTile view(camera, image);
  for (int line = -kGridRadiusCells; line <= kGridRadiusCells; ++line) {
    for (const int axis : {0, 1}) {
      const Vector3d line_centre = grid.centre + line * grid.cell_m * Vector3d::Unit(1 - axis);
      const Vector3d half_line = kGridRadiusCells * grid.cell_m * Vector3d::Unit(axis);
      view.DrawLine(line_centre - half_line, line_centre + half_line, kLineColour, 1);
    }
  }
  cv::addWeighted(image, 0.6, original, 0.4, 0, image);
  // The axes start at the same vertex in every image, so that the images can be compared.
  for (const int axis : {0, 1, 2}) {
    const Vector3d tip = grid.centre + 2 * grid.cell_m * Vector3d::Unit(axis);
    view.DrawLine(grid.centre, tip, GetAxisColour(axis), 2);
    view.DrawMarker(tip, {"xyz"[axis]}, GetAxisColour(axis));
  }
  for (const Camera& other : rig.cameras) {
    if (&other != &camera)
      view.DrawMarker(other.calibration->Position(), other.id, cv::Scalar::all(225));
  }
}

void DrawSeverity(const Camera& camera, std::span<const Finding> findings, cv::Mat& image) {
  std::optional<Severity> max_severity;
  for (const Finding& finding : findings) {
    if (!finding.cameras.empty() && !std::ranges::contains(finding.cameras, camera.id)) continue;
    max_severity = std::max(max_severity.value_or(finding.severity), finding.severity);
  }
  const bool is_warning = max_severity == Severity::kWarning;
  const cv::Scalar& colour = is_warning ? kWarningColour : kErrorColour;
  std::string text =
      absl::StrFormat("%s, at z = %.3g m", camera.id, camera.calibration->Position().z());
  if (max_severity) {
    cv::rectangle(image, cv::Rect({}, image.size()), colour, 4);
    text += is_warning ? ": doubt" : ": fault";
  }
  DrawLabel(image, text, {0, 0}, max_severity ? colour : kTagColour);
}

// Returns the largest size with the camera's aspect ratio that fits in `max_size`.
cv::Size ComputeFittedSize(const Camera& camera, const cv::Size& max_size) {
  const double scale = std::min(static_cast<double>(max_size.width) / camera.width,
                                static_cast<double>(max_size.height) / camera.height);
  return {std::max(1, cvRound(camera.width * scale)), std::max(1, cvRound(camera.height * scale))};
}

}  // namespace

absl::Status WriteCalibrationPlot(const Rig& rig, std::span<const cv::Mat> frames,
                                  std::span<const Finding> findings,
                                  const std::filesystem::path& file) {
  cv::Size tile(kTileSide / 2, kTileSide / 2);
  for (const Camera& camera : rig.cameras) {
    const cv::Size fitted_size = ComputeFittedSize(camera, {kTileSide, kTileSide});
    tile = {std::max(tile.width, fitted_size.width), std::max(tile.height, fitted_size.height)};
  }
  // The top-down plot fills the first column.
  const int count = static_cast<int>(rig.cameras.size());
  const int rows = std::max(
      static_cast<int>(std::lround(std::sqrt(count * 1.0 * tile.width / tile.height / 1.5))), 1);
  const int columns = (count + rows - 1) / rows;
  const cv::Size step = tile + cv::Size(kGap, kGap);
  const int used_rows = (count + columns - 1) / columns;
  const int height = std::max(used_rows * step.height - kGap, kTileSide / 2);
  const int plot_width = std::clamp(height, kTileSide, 3 * kTileSide / 2);
  cv::Mat canvas(height + 2 * kGap, plot_width + 2 * kGap + columns * step.width, CV_8UC3,
                 kCanvasColour);

  const Grid grid = ComputeGrid(rig);
  cv::Mat plot = canvas(cv::Rect(kGap, kGap, plot_width, height));
  TopDownPlot(rig).DrawRig(grid.centre.head<2>(), plot);
  DrawLabel(plot,
            absl::StrFormat("in the images: z = 0 in cells of %g m, with axes at (%g, %g)",
                            grid.cell_m, grid.centre.x() + 0.0, grid.centre.y() + 0.0),
            {0, height}, kTagColour);
  for (int i = 0; i < count; ++i) {
    const Camera& camera = rig.cameras[i];
    const cv::Size size = ComputeFittedSize(camera, tile);
    cv::Mat image(size, CV_8UC3, kMissingFrameColour);
    if (!frames[i].empty()) cv::resize(frames[i], image, size, 0, 0, cv::INTER_AREA);
    if (image.channels() == 1) cv::cvtColor(image, image, cv::COLOR_GRAY2BGR);
    DrawWorld(rig, camera, grid, image);
    DrawSeverity(camera, findings, image);
    const cv::Point top_left(plot_width + 2 * kGap + i % columns * step.width,
                             kGap + i / columns * step.height);
    image.copyTo(canvas(cv::Rect(top_left, size)));
  }
  std::vector<uchar> bytes;
  cv::imencode(".png", canvas, bytes);
  return WriteFile(file, {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

}  // namespace epipole
