#pragma once

#include <span>
#include <vector>

#include "core/tracking/mot/association.h"
#include "core/tracking/mot/view_measurements.h"
#include "core/tracking/step_input.h"

namespace epipole {

// Maps the cells of a BEV model onto a ground area.
class BevGrid {
 public:
  // The model's time and memory are proportional to the cell count.
  static constexpr double kMaxCells = 250'000;
  // The peak score at which a person has probability 0.5: focal loss keeps true peaks well below 1.
  static constexpr double kEvenOddsScore = 0.35;

  // For a session without an explicit area.
  static GroundArea ComputeDefaultArea(const Rig& rig, const models::BevModel::ModelSpec& model);
  static absl::Status Validate(const GroundArea& area, double cell_m);
  BevGrid(const GroundArea& area, double cell_m);

  // Includes the views that have a frame, and the tracks that have a query.
  models::BevRequest MakeRequest(std::span<const CameraInput> views,
                                 std::span<const GroundTrack> tracks) const;

  // Converts the result of that request to fused detections. Applies the predicted offsets to
  // `predictions`, and updates the queries of `tracks`.
  std::vector<FusedDetection> DecodeResult(const models::BevResult& result,
                                           std::span<const ViewMeasurements> views,
                                           std::span<GroundTrack> tracks,
                                           std::span<TrackPrediction> predictions) const;

 private:
  Eigen::Vector2d ToWorld(const models::MapPoint& point) const;

  Eigen::Vector2d origin_;
  double cell_m_;
  Eigen::Array2d cells_;  // Columns and rows.
};

}  // namespace epipole
