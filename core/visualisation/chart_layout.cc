#include "core/visualisation/chart_layout.h"

#include <Eigen/Geometry>
#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/visualisation/draw.h"

namespace epipole {
namespace {

using Eigen::Vector2d;
using nlohmann::json;

constexpr double kViewBoxSize = 1000;
constexpr int kPaletteSize = 8;
constexpr double kMaxTicks = 6;
constexpr double kPlotAspect = 1.7;
constexpr double kMaxPlotMagnitude = 1e100;  // Above this, a span could overflow.

double ComputeTickStep(double span) { return ComputeTickSpacing(span / kMaxTicks); }

// Widens a range of zero length. An invalid range becomes [0, 1].
Vector2d WidenDegenerateRange(const Vector2d& range) {
  if (!(range[0] <= range[1])) return {0, 1};
  const double size = std::max(range.cwiseAbs().maxCoeff(), 1 / kMaxPlotMagnitude);
  if (range[1] - range[0] > 1e-6 * size) return range;
  return range + Vector2d(-1, 1) * std::max(0.1 * size, range[0] == 0 ? 1.0 : 0.0);
}

Vector2d ExpandToTicks(const Vector2d& range, double step) {
  return step * Vector2d(std::floor(range[0] / step), std::ceil(range[1] / step));
}

json MakeTicks(const Vector2d& range, double step, bool logarithmic) {
  json ticks = json::array();
  const auto add_tick = [&](double position, double value) {
    const double percent = 100 * (position - range[0]) / (range[1] - range[0]);
    if (percent < -1e-6 || percent > 100 + 1e-6) return;
    ticks.push_back({{"at", absl::StrFormat("%.2f", std::abs(percent))},
                     {"text", absl::StrFormat("%.*g", logarithmic ? 5 : 7, value + 0.0)}});
  };
  const double first = std::floor(range[0] / step);
  for (int i = 0; (first + i) * step <= range[1] + step / 2; ++i) {
    const double position = (first + i) * step;
    add_tick(position, logarithmic ? std::pow(10, position) : position);
    if (!logarithmic || range[1] - range[0] > 2) continue;
    for (const double factor : {2, 5})
      add_tick(position + std::log10(factor), factor * std::pow(10, position));
  }
  return ticks;
}

// Keeps the first, last and extreme points of each run with equal x, which bounds the path's size.
std::string MakeLinePath(const std::vector<Vector2d>& points) {
  std::string path;
  bool drawing = false;
  for (size_t first = 0, end = 0; first < points.size(); first = end) {
    end = first + 1;
    if (!points[first].allFinite()) {
      drawing = false;
      continue;
    }
    size_t top = first, bottom = first;
    for (; end < points.size() && points[end].allFinite() && points[end].x() == points[first].x();
         ++end) {
      if (points[end].y() < points[top].y()) top = end;
      if (points[end].y() > points[bottom].y()) bottom = end;
    }
    for (const size_t i : std::set{first, top, bottom, end - 1}) {
      // "h0" renders an isolated point as a dot.
      absl::StrAppend(&path, drawing ? "L" : "M", points[i].x(), " ", points[i].y(),
                      drawing ? "" : "h0");
      drawing = true;
    }
  }
  return path;
}

std::string MakeDotPath(const std::vector<Vector2d>& points) {
  std::string path;
  for (const Vector2d& point : points) {
    if (point.allFinite()) absl::StrAppend(&path, "M", point.x(), " ", point.y(), "h0");
  }
  return path;
}

}  // namespace

json ComputeChartLayout(const Chart& chart) {
  const auto transform_point = [&](Vector2d point) -> Vector2d {
    if (!(point.array().abs() < kMaxPlotMagnitude).all()) return Vector2d::Constant(NAN);
    if (chart.log_y) point.y() = point.y() > 0 ? std::log10(point.y()) : NAN;
    return point;
  };
  Eigen::AlignedBox2d extent;
  for (const Series& series : chart.series) {
    for (const Vector2d& point : series.points) {
      if (transform_point(point).allFinite()) extent.extend(transform_point(point));
    }
  }
  Vector2d x =
      WidenDegenerateRange(chart.x_range.value_or(Vector2d(extent.min().x(), extent.max().x())));
  Vector2d y(extent.min().y(), extent.max().y());
  if (chart.y_range)
    y << transform_point({0, chart.y_range->x()}).y(), transform_point({0, chart.y_range->y()}).y();
  y = WidenDegenerateRange(y);

  double aspect = kPlotAspect;
  if (chart.is_map) {
    const double width = x[1] - x[0], height = y[1] - y[0];
    aspect = std::clamp(width / height, 1.0, kPlotAspect);
    const double half = 0.53 * std::max(height, width / aspect);
    x = Vector2d(-half, half).array() * aspect + x.mean();
    y = Vector2d(-half, half).array() + y.mean();
  }
  double x_step = ComputeTickStep(x[1] - x[0]), y_step = ComputeTickStep(y[1] - y[0]);
  if (chart.log_y) y_step = std::max(1.0, y_step);
  if (chart.is_map) x_step = y_step = std::max(x_step, y_step);
  if (!chart.is_map && !chart.y_range) y = ExpandToTicks(y, y_step);

  constexpr const char* kStyles[] = {"line", "faint", "dots", "rings"};
  json series_list = json::array();
  for (const Series& series : chart.series) {
    std::vector<Vector2d> points;
    points.reserve(series.points.size());
    for (const Vector2d& point : series.points) {
      const Vector2d position = transform_point(point);
      const Vector2d fraction((position.x() - x[0]) / (x[1] - x[0]),
                              (y[1] - position.y()) / (y[1] - y[0]));
      const bool is_visible =
          (fraction.array() - 0.5).abs().maxCoeff() < 0.505 && fraction.allFinite();
      points.push_back(is_visible ? Vector2d((fraction * kViewBoxSize).array().round())
                                  : Vector2d(NAN, NAN));
    }
    series_list.push_back(
        {{"name", series.name},
         {"style", kStyles[static_cast<int>(series.style)]},
         {"colour", series.colour.value_or(static_cast<int>(series_list.size())) % kPaletteSize},
         {"path",
          series.style >= Series::Style::kDots ? MakeDotPath(points) : MakeLinePath(points)}});
  }
  return {{"title", chart.title},
          {"kind", chart.is_map ? "map" : "graph"},
          {"x_label", chart.x_label},
          {"y_label", chart.y_label},
          {"aspect", absl::StrFormat("%.3f", aspect)},
          {"x_ticks", MakeTicks(x, x_step, false)},
          {"y_ticks", MakeTicks(y, y_step, chart.log_y)},
          {"series", std::move(series_list)}};
}

}  // namespace epipole
