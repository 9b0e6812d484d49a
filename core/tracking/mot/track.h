// The session state in people mode.
#pragma once

#include <Eigen/Core>
#include <array>
#include <bitset>
#include <optional>
#include <vector>

#include "core/base/limits.h"
#include "core/estimation/kalman_filter.h"
#include "core/geometry/ground_plane.h"
#include "core/models/people_model.h"
#include "core/tracking/mot/camera_bias.h"
#include "core/types/colour_descriptor.h"

namespace epipole {

using CameraMask = std::bitset<kMaxCameras>;  // In the rig's order.

struct GroundTrack {
  int64_t id = 0;                                   // 0 until the track is confirmed.
  Eigen::Vector4d state = Eigen::Vector4d::Zero();  // Ground position and velocity.
  Eigen::Matrix4d covariance = Eigen::Matrix4d::Identity();
  double process_noise = 0;  // Variance added to each velocity component per second.
  double height_m = 0;
  double height_variance = 0;
  double existence = 0;            // Log-odds.
  MissCounter misses;              // Steps in which its cameras sent no frame are not counted.
  CameraMask visible_camera_mask;  // Cameras whose latest frame had it, when it was last detected.
  std::array<std::optional<ColourDescriptor>, kMaxCameras> colour_descriptors;
  std::optional<models::TrackQuery> query;  // Only with a BEV model.

  Eigen::Vector2d Position() const { return state.head<2>(); }
  Eigen::Vector2d Velocity() const { return state.tail<2>(); }
  bool operator==(const GroundTrack&) const = default;
};

struct CameraState {
  static constexpr int kMaxImplausibleHeightCount = 100;

  CameraBias bias;
  // +1 for each box of implausible height, -2 for each plausible one. Stays at the maximum once the
  // warning has been issued.
  int implausible_height_count = 0;

  bool operator==(const CameraState&) const = default;
};

struct MotState {
  GroundArea area;
  bool has_explicit_area = false;
  std::vector<GroundTrack> tracks;  // Oldest first.
  int64_t last_id = 0;
  int64_t step_count = 0;
  std::array<CameraState, kMaxCameras> cameras;

  bool operator==(const MotState&) const = default;
};

}  // namespace epipole
