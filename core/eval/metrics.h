// Metric definitions, values and formatting.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace epipole {

struct MetricSpec {
  enum class Unit { kPercent, kFrames, kPerView, kCentimetres, kMetres, kCount };

  std::string_view key;  // The JSON key.
  std::string_view title;
  Unit unit;
  bool is_headline;

  std::string Format(double value) const;  // Without the unit.
  std::string GetUnitName() const;
};

// Returns all metrics in display order. docs/evaluation.md defines them.
std::span<const MetricSpec> GetMetricSpecs();

struct MetricValues {
  std::map<std::string_view, double> values;  // By key. Those that do not apply are absent.
  std::map<std::string_view, std::vector<double>> curves;

  std::optional<double> Find(std::string_view key) const;
};

// Averages each metric and curve over the `scores` that have it. Counts are summed.
MetricValues AverageMetrics(std::span<const MetricValues> scores);

inline double ComputePercent(double part, double total) {
  return total > 0 ? 100 * part / total : 0;
}

}  // namespace epipole
