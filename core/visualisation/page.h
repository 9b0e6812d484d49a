// One self-contained HTML page of metrics, charts, images and tables.
#pragma once

#include <Eigen/Core>
#include <optional>
#include <string>
#include <vector>

namespace epipole {

struct Series {
  enum class Style { kLine, kFaint, kDots, kRings };

  std::string name;                     // For the legend. May be empty.
  std::vector<Eigen::Vector2d> points;  // A non-finite point breaks the line.
  Style style = Style::kLine;
  std::optional<int> colour;  // A palette index, 0 to 7. Defaults to the series index.
};

struct Chart {
  std::string title, x_label, y_label;
  std::vector<Series> series;
  // The minimum and maximum of each axis. By default, they fit the points.
  std::optional<Eigen::Vector2d> x_range, y_range;
  bool log_y = false;
  bool is_map = false;  // If true, both axes have the same scale.
};

struct SummaryMetric {
  std::string name, value;
  std::string unit;
};

struct PageImage {
  std::string title, caption;
  std::string jpeg;  // The file's bytes. May be empty.
};

struct Table {
  std::vector<std::string> header;
  std::vector<std::vector<std::string>> rows;  // A name, and then numbers.
};

// An empty section is omitted.
struct Section {
  std::string title, note;
  std::vector<Chart> charts;
  std::vector<PageImage> images;
  Table table;
  std::vector<SummaryMetric> metrics;
};

struct Page {
  std::string title, subtitle;
  std::vector<SummaryMetric> metrics;
  std::vector<Chart> charts;
  std::vector<Section> sections;
};

// Returns HTML with no scripts or external resources. All text is escaped.
std::string RenderPage(const Page& page);

}  // namespace epipole
