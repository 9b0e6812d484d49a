#pragma once

#include <Eigen/Core>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/geometry/box.h"

namespace epipole {

enum class Visibility { kVisible, kOccluded, kOutOfView, kNoFrame };
enum class TrackStatus { kTracked, kCoasting, kLost };

struct ViewResult {
  std::string camera;
  Visibility visibility = Visibility::kNoFrame;
  std::optional<Box> box;  // Within the image.
  double score = 0;
  bool inferred = false;  // The view was skipped, so the visibility and score are the last known.
};

struct WorldResult {
  Eigen::Vector3d position;
  Eigen::Vector3d velocity;
  Eigen::Matrix3d covariance;
};

// A multi-view model's scores for the target's position, as a square map on the ground plane.
struct BevHeatmap {
  Eigen::Vector3d first_cell;  // The cell's centre.
  Eigen::Vector3d column_step;
  Eigen::Vector3d row_step;
  int side;
  std::vector<uint8_t> scores;  // Row-major; 255 is probability 1.
};

struct TargetResult {
  std::string id;
  TrackStatus status = TrackStatus::kLost;
  std::vector<ViewResult> views;  // One for each camera of the rig.
  std::optional<WorldResult> world;
  std::optional<BevHeatmap> bev_heatmap;
};

// Averages over the last few seconds.
struct CameraHealth {
  std::optional<double> reprojection_error_px;
  std::optional<double> skew_s;
  std::optional<double> lag_s;  // Delay in addition to the skew, estimated from target motion.
  bool excluded = false;
};

struct CameraResult {
  std::string camera;
  std::optional<double> skew_s;  // Capture time minus step time, if it sent a frame.
  // The integer pixel region that the next few frames need. Empty if they need none.
  Box region_hint;
  CameraHealth health;
};

struct StepResult {
  int64_t frame = 0;
  double time_s = 0;
  std::vector<TargetResult> targets;
  std::vector<CameraResult> cameras;
  std::vector<std::string> warnings;
  int views_per_step = 0;  // The view budget that was applied; 0 if none.
};

}  // namespace epipole
