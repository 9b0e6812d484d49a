// A session's state. It is a plain value of bounded size: a step maps one state to the next, and a
// snapshot is one state, serialised.
#pragma once

#include <Eigen/Core>
#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/estimation/kalman_filter.h"
#include "core/geometry/rig.h"
#include "core/models/object_model.h"
#include "core/tracking/health/health_state.h"
#include "core/tracking/mot/track.h"
#include "core/tracking/track_lifecycle.h"

namespace epipole {

using kernels::kColourBins;
using models::AppearanceDescriptor;

// The pixels of a template, stored so that a model with other weights can encode it again.
struct TemplateImage {
  static constexpr int kMaxSide = 512;

  int side = 0;
  std::shared_ptr<const std::string> rgb;                    // `side` rows of `side` pixels.
  Eigen::Vector2d region_size_px = Eigen::Vector2d::Zero();  // The crop's size in the image.
  models::NormalisedBox target_box{};

  bool operator==(const TemplateImage& other) const {
    return side == other.side && region_size_px == other.region_size_px &&
           target_box == other.target_box &&
           (rgb && other.rgb ? *rgb == *other.rgb : rgb == other.rgb);
  }
};

// The state of one target in one camera.
struct ViewTrack {
  models::TemplateMemory memory;
  TemplateImage template_image;
  AppearanceDescriptor reference_descriptor;
  AppearanceDescriptor recent_descriptor;
  // How far the user's box extends beyond the model's on the left, top, right and bottom, in box
  // sizes. It preserves the user's convention, tight or loose.
  Eigen::Vector4d margins = Eigen::Vector4d::Zero();

  Box box;  // Amodal, so it may extend outside the image.
  Eigen::Vector2d velocity_px_s = Eigen::Vector2d::Zero();
  MissCounter misses;

  // These relate the box to Target::motion, and are meaningless without it.
  Eigen::Vector2d extent_m = Eigen::Vector2d::Zero();       // The box's size at the target's depth.
  Eigen::Vector2d mean_extent_m = Eigen::Vector2d::Zero();  // Its moving average.
  Eigen::Vector2d offset = Eigen::Vector2d::Zero();  // From projection to centre, in box sizes.

  // For a view that was initialised by acquisition: the consensus steps until it is confirmed.
  int confirmation_steps_left = 0;

  int64_t steps_since_inference = 0;  // Counted only under a view budget.
  double score = 1;                   // Of the latest associated measurement.

  bool HasTemplate() const { return memory.reference != nullptr; }
  bool operator==(const ViewTrack&) const = default;
};

struct Target {
  std::string id;
  std::vector<ViewTrack> views;                  // One for each camera of the rig.
  std::optional<ConstantVelocityFilter> motion;  // Set once two calibrated views agree.
  MissCounter misses;                            // Counts steps with no measurement in any view.
  int64_t age_steps = 0;

  bool operator==(const Target&) const = default;
};

// The state of objects mode.
struct SotState {
  bool consensus = true;  // Otherwise each view tracks independently.
  bool return_bev_heatmap = false;
  int views_per_step = 0;  // For each target that is tracked with confidence. 0 for all.
  std::vector<Target> targets;

  bool operator==(const SotState&) const = default;
};

struct SessionState {
  struct Clock {
    static constexpr int kMaxSlowSteps = 6;

    int64_t frame;
    double time_s;
    double step_s;  // Since the previous frame set.
    // A jump of the capture time that the next frame set has yet to confirm; 0 if there is none.
    double pending_jump_s = 0;
    int slow_step_count = 0;  // Saturates at kMaxSlowSteps, where the warning is issued.

    bool operator==(const Clock&) const = default;
  };

  Rig rig;
  std::optional<Clock> clock;                         // Of the latest frame set.
  std::array<CameraHealthState, kMaxCameras> health;  // In the rig's order.
  std::variant<SotState, MotState> tracks;
  TrackLifecycle lifecycle;
  ConsistencyState consistency;

  // These throw if `tracks` holds the other alternative.
  SotState& sot() { return std::get<SotState>(tracks); }
  const SotState& sot() const { return std::get<SotState>(tracks); }
  MotState& mot() { return std::get<MotState>(tracks); }
  const MotState& mot() const { return std::get<MotState>(tracks); }

  // The targets that the client added. People mode has none.
  std::span<const Target> GetTargets() const {
    const auto* sot_state = std::get_if<SotState>(&tracks);
    return sot_state ? sot_state->targets : std::span<const Target>();
  }
  // The tracked area of the ground plane. Objects mode has none.
  std::optional<GroundArea> GetArea() const {
    const auto* mot_state = std::get_if<MotState>(&tracks);
    return mot_state ? std::optional(mot_state->area) : std::nullopt;
  }
  bool operator==(const SessionState&) const = default;
};

// The valid ranges of a state's values. A snapshot outside them is rejected, so a step must stay
// within them for any rig, timestamps and boxes.
inline constexpr double kMaxMagnitude = 1e15;  // Far above real values; far below overflow.
inline constexpr int64_t kMaxCount = 1e15;

bool IsValid(const GroundTrack& track);
bool IsValid(const ConstantVelocityFilter& motion);
// Checks the box, velocity, margins, extents and offset.
bool IsValid(const ViewTrack& track);
// Checks the sizes and magnitudes of the features that a model with `spec` produced.
absl::Status ValidateTemplateMemory(const SessionState& state,
                                    const models::ObjectModel::ModelSpec& spec);

// Resets the values that are out of range. The templates are kept, so the target can be redetected.
void ResetInvalidState(Target& target);

}  // namespace epipole
