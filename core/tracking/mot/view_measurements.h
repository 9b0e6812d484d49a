#pragma once

#include <numbers>
#include <vector>

#include "core/tracking/mot/box_measurement.h"

namespace epipole {

// One camera's box measurements in one step.
class ViewMeasurements {
 public:
  // `searched_region` is the part of the image given to the detector; empty without a frame.
  ViewMeasurements(const Camera& camera, const CameraBias& bias, const Box& searched_region,
                   double skew_s, std::span<const Detection> detections);

  const Camera& camera() const { return *camera_; }
  const Box& searched_region() const { return searched_region_; }
  const Eigen::Vector2d& shift() const { return shift_; }
  double skew_s() const { return skew_s_; }
  const std::vector<BoxMeasurement>& measurements() const { return measurements_; }

  // Visits the index of each measurement whose bearing is within the gate around `point`.
  template <typename Visit>
  void ForEachMeasurementNear(const Eigen::Vector2d& point, const Eigen::Matrix2d& covariance,
                              const Visit& visit) const {
    const Eigen::Vector2d offset = point - origin_;
    const Eigen::Vector2d lateral(-offset.y(), offset.x());
    const double squared_distance = offset.squaredNorm() + 1e-9;
    const double sigma = std::sqrt(lateral.dot(covariance * lateral)) / squared_distance;
    ForEachMeasurementWithinAngle(
        offset, kGateSigmas * sigma + lateral_gate_m_ / std::sqrt(squared_distance), visit);
  }

  // Returns the fraction of `box`, of a person at `point`, that is covered by detections more than
  // `min_depth_gap_m` nearer to the camera.
  double ComputeOccludedFraction(const Box& box, const Eigen::Vector2d& point,
                                 double min_depth_gap_m) const;

 private:
  static constexpr double kGateSigmas = 3.5;
  static constexpr double kLateralSigmaM = 0.15;
  // In each direction. Bounds the work on densely overlapping boxes.
  static constexpr int kMaxNeighbours = 40;

  template <typename Visit>
  void ForEachMeasurementWithinAngle(const Eigen::Vector2d& offset, double angle,
                                     const Visit& visit) const {
    const auto count = static_cast<int>(measurements_.size());
    if (count == 0) return;
    const double bearing = std::atan2(offset.y(), offset.x());
    const auto first_after =
        static_cast<int>(std::ranges::lower_bound(bearings_, bearing) - bearings_.begin());
    constexpr double kTwoPi = 2 * std::numbers::pi;
    const double max_angle = std::min(angle, kTwoPi / 2);
    int visited = 0;
    for (int i = first_after; visited < std::min(count, kMaxNeighbours); ++i, ++visited) {
      const bool wraps = i >= count;
      if (!(bearings_[wraps ? i - count : i] + (wraps ? kTwoPi : 0) - bearing <= max_angle)) break;
      visit(wraps ? i - count : i);
    }
    for (int i = first_after - 1; visited < count && first_after - i <= kMaxNeighbours;
         --i, ++visited) {
      const bool wraps = i < 0;
      if (!(bearing - bearings_[wraps ? i + count : i] + (wraps ? kTwoPi : 0) <= max_angle)) break;
      visit(wraps ? i + count : i);
    }
  }

  const Camera* camera_;
  Eigen::Vector2d shift_;
  Eigen::Vector2d origin_;
  double lateral_gate_m_;  // Maximum distance between a measurement's ray and a person.
  Box searched_region_;
  double skew_s_;
  std::vector<BoxMeasurement> measurements_;  // Sorted by bearing.
  std::vector<double> bearings_;
};

}  // namespace epipole
