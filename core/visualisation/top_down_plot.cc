#include "core/visualisation/top_down_plot.h"

#include <algorithm>
#include <opencv2/imgproc.hpp>

#include "core/visualisation/draw.h"

namespace epipole {
namespace {

constexpr size_t kTrailSteps = 90;
constexpr double kFillFraction = 0.8;
constexpr double kHeatmapGain = 0.8;
const cv::Scalar kBackgroundColour(34, 29, 26);
const cv::Scalar kGridColour(58, 52, 48);
const cv::Scalar kCameraColour(190, 180, 170);

struct PlotTransform {
  Eigen::Vector2d centre;
  double pixels_per_metre;
  cv::Size size;

  cv::Point2d operator()(const Eigen::Vector2d& point) const {
    const Eigen::Vector2d offset =
        ((point - centre) * pixels_per_metre).cwiseMax(-1e5).cwiseMin(1e5);
    return {size.width / 2.0 + offset.x(), size.height / 2.0 - offset.y()};
  }
};

PlotTransform FitPlotTransform(const Eigen::AlignedBox2d& area, const cv::Mat& canvas) {
  const Eigen::Vector2d metres_per_pixel =
      area.sizes().cwiseMax(1e-3).cwiseQuotient(Eigen::Vector2d(canvas.cols, canvas.rows));
  return {area.center(), kFillFraction / metres_per_pixel.maxCoeff(), canvas.size()};
}

void DrawGrid(const PlotTransform& to_plot, cv::Mat& canvas) {
  const double extent_m = std::max(canvas.cols, canvas.rows) / to_plot.pixels_per_metre;
  const double spacing = ComputeTickSpacing(extent_m / 20);
  const Eigen::Vector2d origin = (to_plot.centre / spacing).array().round() * spacing;
  for (int line = -12; line <= 12; ++line) {
    const cv::Point pixel = to_plot(origin.array() + line * spacing);
    cv::line(canvas, {pixel.x, 0}, {pixel.x, canvas.rows}, kGridColour);
    cv::line(canvas, {0, pixel.y}, {canvas.cols, pixel.y}, kGridColour);
  }
  DrawLabel(canvas, absl::StrCat("from above; grid ", spacing, " m"), {0, 0}, kGridColour);
}

void DrawHeatmap(const BevHeatmap& heatmap, const cv::Scalar& colour, const PlotTransform& to_plot,
                 cv::Mat& canvas) {
  const cv::Point2d origin = to_plot(heatmap.first_cell.head<2>());
  const cv::Point2d column = to_plot((heatmap.first_cell + heatmap.column_step).head<2>()) - origin;
  const cv::Point2d row = to_plot((heatmap.first_cell + heatmap.row_step).head<2>()) - origin;
  cv::Mat overlay;
  cv::warpAffine(cv::Mat(heatmap.scores).reshape(1, heatmap.side), overlay,
                 cv::Matx23d(column.x, row.x, origin.x, column.y, row.y, origin.y), canvas.size());
  cv::cvtColor(overlay, overlay, cv::COLOR_GRAY2BGR);
  cv::multiply(overlay, colour, overlay, kHeatmapGain / 255);
  cv::add(canvas, overlay, canvas);
}

// The camera's position and the rays through its left and right edges, at most `radius_px` long.
std::vector<cv::Point> ComputeFieldOfViewWedge(const Camera& camera, double radius_px,
                                               const PlotTransform& to_plot) {
  const Eigen::Vector2d position = camera.calibration->Position().head<2>();
  std::vector<cv::Point> wedge = {to_plot(position)};
  for (const int column : {0, camera.width - 1}) {
    const auto ray = camera.calibration->BackProject({column, camera.height / 2});
    if (ray)
      wedge.emplace_back(to_plot(position + ray->head<2>() * radius_px / to_plot.pixels_per_metre));
  }
  return wedge;
}

void DrawCamera(const Camera& camera, const PlotTransform& to_plot, cv::Mat& canvas) {
  const std::vector<cv::Point> wedge = ComputeFieldOfViewWedge(camera, 26, to_plot);
  cv::polylines(canvas, wedge, true, kCameraColour, 1, cv::LINE_AA);
  cv::circle(canvas, wedge[0], 3, kCameraColour, cv::FILLED, cv::LINE_AA);
  const bool in_upper_half = wedge[0].y < canvas.rows / 2;
  DrawLabel(canvas, camera.id, wedge[0] + cv::Point(-18, in_upper_half ? -8 : 25), kGridColour);
}

}  // namespace

cv::Scalar GetAxisColour(int axis) {
  const cv::Scalar colours[] = {{90, 90, 255}, {110, 240, 110}, {255, 150, 110}};
  return colours[axis];
}

TopDownPlot::TopDownPlot(const Rig& rig) {
  for (const Camera& camera : rig.cameras) {
    if (!camera.calibration) continue;
    cameras_.push_back(camera);
    area_.extend(camera.calibration->Position().head<2>());
  }
}

void TopDownPlot::DrawRig(const Eigen::Vector2d& axes_origin, cv::Mat& canvas) {
  constexpr int kAxisLengthPx = 40;
  const PlotTransform to_plot = FitPlotTransform(area_.extend(axes_origin), canvas);
  canvas = kBackgroundColour;
  const double gain = std::min(0.12, 0.45 / static_cast<double>(cameras_.size()));
  for (size_t i = 0; i < cameras_.size(); ++i) {
    const double distance_m = (cameras_[i].calibration->Position().head<2>() - axes_origin).norm();
    const double radius_px =
        std::max(1.6 * distance_m * to_plot.pixels_per_metre, 0.2 * canvas.rows);
    cv::Mat overlay = cv::Mat::zeros(canvas.size(), canvas.type());
    cv::fillConvexPoly(overlay, ComputeFieldOfViewWedge(cameras_[i], radius_px, to_plot),
                       GetPaletteColour(i) * gain, cv::LINE_AA);
    canvas += overlay;
  }
  DrawGrid(to_plot, canvas);
  const cv::Point pixel = to_plot(axes_origin);
  for (const int axis : {0, 1}) {
    const cv::Point tip =
        pixel + (axis == 0 ? cv::Point(kAxisLengthPx, 0) : cv::Point(0, -kAxisLengthPx));
    cv::line(canvas, pixel, tip, GetAxisColour(axis), 2, cv::LINE_AA);
    DrawLabel(canvas, {"xy"[axis]}, tip + cv::Point(4, 4), GetAxisColour(axis));
  }
  for (const Camera& camera : cameras_) DrawCamera(camera, to_plot, canvas);
}

void TopDownPlot::UpdateTrails(const StepResult& result) {
  auto previous_trails = std::exchange(trails_, {});
  for (const TargetResult& target : result.targets) {
    if (!target.world) continue;
    auto& trail = trails_[target.id] = std::move(previous_trails[target.id]);
    trail.emplace_back(target.world->position.head<2>());
    if (trail.size() > kTrailSteps) trail.pop_front();
    if (target.status == TrackStatus::kTracked) area_.extend(trail.back());
  }
}

void TopDownPlot::Draw(const StepResult& result, const TargetColours& colours, cv::Mat& canvas) {
  UpdateTrails(result);
  const PlotTransform to_plot = FitPlotTransform(area_, canvas);
  canvas = kBackgroundColour;
  for (const TargetResult& target : result.targets) {
    if (target.bev_heatmap)
      DrawHeatmap(*target.bev_heatmap, colours.at(target.id), to_plot, canvas);
  }
  DrawGrid(to_plot, canvas);
  for (const Camera& camera : cameras_) DrawCamera(camera, to_plot, canvas);
  for (const TargetResult& target : result.targets) {
    if (!target.world) continue;
    const auto& trail = trails_.at(target.id);
    const cv::Scalar& colour = colours.at(target.id);
    for (size_t i = 1; i < trail.size(); ++i) {
      const double age = static_cast<double>(trail.size() - i) / kTrailSteps;
      cv::line(canvas, to_plot(trail[i - 1]), to_plot(trail[i]),
               colour * (1 - age) + kBackgroundColour * age, 2, cv::LINE_AA);
    }
    const cv::Point pixel = to_plot(trail.back());
    cv::circle(canvas, pixel, 6, colour, target.status == TrackStatus::kTracked ? cv::FILLED : 1,
               cv::LINE_AA);
    DrawLabel(canvas, target.id, pixel + cv::Point(9, -6), colour);
  }
}

}  // namespace epipole
