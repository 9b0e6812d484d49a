#include "core/eval/metrics.h"

#include "absl/strings/str_format.h"

namespace epipole {

std::string MetricSpec::Format(double value) const {
  const int decimals = unit == Unit::kCount     ? 0
                       : unit == Unit::kMetres  ? 3
                       : unit == Unit::kPercent ? 2
                                                : 1;
  return absl::StrFormat("%.*f", decimals, value);
}

std::string MetricSpec::GetUnitName() const {
  constexpr const char* kNames[] = {"%", "frames", "per view", "cm", "m", ""};
  return kNames[static_cast<int>(unit)];
}

std::span<const MetricSpec> GetMetricSpecs() {
  using enum MetricSpec::Unit;
  static constexpr MetricSpec kMetricSpecs[] = {
      {"auc", "AUC", kPercent, true},
      {"precision", "P", kPercent, true},
      {"norm_precision", "Pnorm", kPercent, true},
      {"ao", "AO", kPercent, true},
      {"sr50", "SR 0.5", kPercent, true},
      {"sr75", "SR 0.75", kPercent, true},
      {"visibility", "Visibility", kPercent, true},
      {"recovery", "Recovery", kPercent, true},
      {"paper_recovery", "Recovery (paper)", kPercent, false},
      {"longest_run", "Longest run", kFrames, true},
      {"restarts", "Restarts", kPerView, true},
      {"bev_cm", "Ground error", kCentimetres, true},
      {"reappearances", "Reappearances", kCount, false},
      {"views", "Views", kCount, false},
      {"mota", "MOTA", kPercent, true},
      {"motp", "MOTP", kPercent, true},
      {"idf1", "IDF1", kPercent, true},
      {"mt", "MT", kPercent, true},
      {"ml", "ML", kPercent, true},
      {"hota", "HOTA", kPercent, true},
      {"deta", "DetA", kPercent, false},
      {"assa", "AssA", kPercent, false},
      {"loca", "LocA", kPercent, false},
      {"moda", "MODA", kPercent, true},
      {"modp", "MODP", kPercent, true},
      {"detection_precision", "Detection precision", kPercent, false},
      {"detection_recall", "Detection recall", kPercent, false},
      {"mean_distance_m", "Mean distance", kMetres, false},
      {"frames", "Frames", kCount, false},
      {"gt_ids", "People", kCount, false},
      {"gt_points", "Ground-truth points", kCount, false},
      {"output_points", "Predicted points", kCount, false},
      {"matched", "Matches", kCount, false},
      {"fp", "False positives", kCount, false},
      {"fn", "Misses", kCount, false},
      {"id_switches", "Switches", kCount, false},
      {"fragmentations", "Fragmentations", kCount, false},
      {"idtp", "Identity matches", kCount, false},
      {"detection_fp", "False detections", kCount, false},
      {"detection_fn", "Missed detections", kCount, false}};
  return kMetricSpecs;
}

std::optional<double> MetricValues::Find(std::string_view key) const {
  const auto it = values.find(key);
  return it == values.end() ? std::nullopt : std::optional(it->second);
}

MetricValues AverageMetrics(std::span<const MetricValues> scores) {
  MetricValues mean;
  std::map<std::string_view, double> value_counts, curve_counts;
  for (const MetricValues& score : scores) {
    for (const auto& [key, value] : score.values) {
      mean.values[key] += value;
      ++value_counts[key];
    }
    for (const auto& [key, curve] : score.curves) {
      std::vector<double>& sum = mean.curves[key];
      sum.resize(curve.size());
      for (size_t i = 0; i < curve.size(); ++i) sum[i] += curve[i];
      ++curve_counts[key];
    }
  }
  for (const MetricSpec& metric : GetMetricSpecs()) {
    if (metric.unit == MetricSpec::Unit::kCount || !value_counts.contains(metric.key)) continue;
    mean.values[metric.key] /= value_counts[metric.key];
  }
  for (auto& [key, curve] : mean.curves) {
    for (double& value : curve) value /= curve_counts[key];
  }
  return mean;
}

}  // namespace epipole
