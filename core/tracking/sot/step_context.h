// The inputs that the stages of the object tracker share. sot_tracker.cc has the stage sequence.
#pragma once

#include <algorithm>
#include <bitset>
#include <optional>
#include <span>

#include "core/tracking/sot/search_query.h"
#include "core/tracking/step_input.h"
#include "core/tracking/voxel_grid.h"

namespace epipole {

// The inputs that are constant for all targets of one session during one step.
struct StepContext {
  const Rig& rig;  // Unlike `views`, it has the calibrations of excluded cameras.
  std::span<const CameraHealthState> health;
  std::span<const CameraInput> views;
  double step_s;
  bool consensus = true;
  bool return_bev_heatmap = false;
  int views_per_step = 0;  // 0 for all.
  models::ObjectModel::ModelSpec spec{};
  std::optional<VoxelGrid> voxel_grid;
  TrackLifecycle lifecycle;

  int view_count() const { return static_cast<int>(views.size()); }
  Box GetBounds(int view) const { return views[view].camera->Bounds(); }
  // The calibrated cameras that are not excluded.
  int64_t CountActiveCameras() const {
    return std::ranges::count_if(views, [](auto& view) { return !!view.camera->calibration; });
  }
  // Whether the target's box in `view` is predicted from its 3D state.
  bool UsesWorldTrack(const Target& target, int view) const {
    return consensus && target.motion && views[view].camera->calibration;
  }
  bool IsLost(const Target& target) const {
    constexpr int64_t kMinCoastingSteps = 3;
    return target.misses.seconds > lifecycle.GetMaxCoastingSeconds() &&
           target.misses.steps > kMinCoastingSteps;
  }
  SearchQuery MakeQuery(int view, const Box& box, const models::TemplateMemory* memory,
                        bool is_wide = false) const {
    return {view, views[view].frame, GetBounds(view), box, is_wide, memory};
  }
};

// How each view of one target is processed in one step. A view without a frame is in neither set.
struct ViewSchedule {
  InitBoxes init_boxes;  // The user's, and later those from acquisition.
  std::bitset<kMaxCameras> scheduled;
  std::bitset<kMaxCameras> skipped;  // To keep the view budget.
};

}  // namespace epipole
