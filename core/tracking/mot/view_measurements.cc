#include "core/tracking/mot/view_measurements.h"

#include <algorithm>

namespace epipole {
namespace {

constexpr double kMaxOccluderOffsetM = 0.7;        // From the line of sight.
constexpr double kMinOccluderDistanceRatio = 0.4;  // Occluder distance over the person's distance.

}  // namespace

ViewMeasurements::ViewMeasurements(const Camera& camera, const CameraBias& bias,
                                   const Box& searched_region, double skew_s,
                                   std::span<const Detection> detections)
    : camera_(&camera),
      shift_(bias.shift.head<2>()),
      origin_(camera.calibration->Position().head<2>() + shift_),
      lateral_gate_m_(kGateSigmas * std::hypot(kLateralSigmaM, bias.residual_sigma_m)),
      searched_region_(searched_region),
      skew_s_(skew_s) {
  std::vector<BoxMeasurement> unsorted;
  std::vector<std::pair<double, size_t>> order;
  unsorted.reserve(detections.size());
  for (const Detection& detection : detections) {
    const auto measurement =
        BoxMeasurement::Create(detection, *camera.calibration, bias, searched_region, skew_s);
    if (!measurement) continue;
    order.emplace_back(measurement->bearing(), unsorted.size());
    unsorted.push_back(*measurement);
  }
  std::ranges::sort(order);
  measurements_.reserve(unsorted.size());
  for (const auto& [bearing, index] : order) {
    measurements_.push_back(unsorted[index]);
    bearings_.push_back(bearing);
  }

  for (BoxMeasurement& measurement : measurements_) {
    const Box& box = measurement.detection().box;
    const double angle = 1.5 * box.size.minCoeff() / camera.calibration->intrinsics(0, 0);
    ForEachMeasurementWithinAngle(measurement.direction(), angle, [&](int index) {
      measurement.AccountForOverlap(measurements_[index]);
    });
    measurement.ComputeSingleViewEstimate();
  }
}

double ViewMeasurements::ComputeOccludedFraction(const Box& box, const Eigen::Vector2d& point,
                                                 double min_depth_gap_m) const {
  const Eigen::Vector2d offset = point - origin_;
  const double distance = offset.norm();
  double visible_fraction = 1;
  ForEachMeasurementWithinAngle(
      offset, kMaxOccluderOffsetM / (kMinOccluderDistanceRatio * distance), [&](int index) {
        const BoxMeasurement& measurement = measurements_[index];
        if (measurement.detection().score < BoxMeasurement::kMinOccluderScore) return;
        const double depth_gap_m =
            distance - (measurement.single_view_estimate().mean.head<2>() - origin_).norm();
        if (depth_gap_m > min_depth_gap_m)
          visible_fraction *= 1 - ComputeOverlapRatio(box, measurement.detection().box);
      });
  return 1 - visible_fraction;
}

}  // namespace epipole
