#include "core/media/video/frame_rate.h"

#include <algorithm>
#include <cmath>

namespace epipole {
namespace {

constexpr double kRateTolerance = 0.1;  // Timestamps may be rounded to milliseconds.
constexpr size_t kSmoothingFrameCount = 6;
// Dropped frames lower the smoothed rate by less than this factor. Above it, the timestamps are
// the arrival times of bursts.
constexpr double kMaxBurstRatio = 2.2;

// The rate at the median duration of `frame_count` consecutive frames.
double MeasureMedianRate(std::span<const double> sorted_s, size_t frame_count) {
  std::vector<double> durations_s;
  for (size_t i = frame_count; i < sorted_s.size(); ++i)
    durations_s.push_back(sorted_s[i] - sorted_s[i - frame_count]);
  const auto median = durations_s.begin() + (std::ssize(durations_s) - 1) / 2;
  std::ranges::nth_element(durations_s, median);
  return static_cast<double>(frame_count) / *median;
}

bool AreRatesClose(double a, double b) { return std::abs(a - b) <= kRateTolerance * b; }

}  // namespace

std::optional<double> EstimateFrameRate(std::vector<double> timestamps_s,
                                        std::span<const double> stated_rates) {
  std::ranges::sort(timestamps_s);
  timestamps_s.erase(std::ranges::unique(timestamps_s).begin(), timestamps_s.end());
  if (timestamps_s.size() < 2) {
    const auto rate = std::ranges::find_if(stated_rates, [](double fps) { return fps > 0; });
    return rate == stated_rates.end() ? std::nullopt : std::optional(*rate);
  }
  const double nominal = MeasureMedianRate(timestamps_s, 1);
  const double smoothed =
      MeasureMedianRate(timestamps_s, std::min(kSmoothingFrameCount, timestamps_s.size() - 1));
  const double measured =
      AreRatesClose(nominal, smoothed) || nominal > kMaxBurstRatio * smoothed ? smoothed : nominal;
  const auto rate =
      std::ranges::find_if(stated_rates, [&](double fps) { return AreRatesClose(fps, measured); });
  return rate == stated_rates.end() ? measured : *rate;
}

}  // namespace epipole
