#pragma once

#include <span>

#include "core/tracking/mot/association.h"
#include "core/tracking/mot/view_measurements.h"
#include "core/tracking/track_lifecycle.h"
#include "core/types/step_result.h"

namespace epipole {

struct MotAssociationResult {
  std::span<const ViewMeasurements> views;
  std::span<const TrackPrediction> predictions;      // One per track, in order.
  std::span<const FusedDetection> fused_detections;  // After AssociateTracks.
  double step_s;
  // True if the fused detections come from per-camera boxes, so that a camera without a box is
  // evidence against a track.
  bool from_detections;
};

// Deletes tracks with no detection for more than the maximum track age. Call before association, so
// that a new detection cannot match an expired track.
void DeleteStaleTracks(double step_s, const TrackLifecycle& lifecycle, MotState& mot);

// Stops reporting the tracks that only the faulty `camera` detects. They keep their ids if another
// camera detects them within the maximum track age.
void WithdrawCamera(int camera, MotState& mot);

// Updates, initiates, confirms and deletes tracks. Appends the reportable tracks to `result`.
void UpdateTracks(const MotAssociationResult& association, const TrackLifecycle& lifecycle,
                  MotState& mot, StepResult& result);

}  // namespace epipole
