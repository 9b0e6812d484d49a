// Predicts measurements from a target's state, and extracts them from a model's candidates. Scores
// here and in association are log-odds: they add, and 0 is a probability of 0.5.
#pragma once

#include <array>
#include <vector>

#include "core/estimation/gaussian.h"
#include "core/tracking/sot/step_context.h"

namespace epipole {

// A target's 3D state, projected into one view.
struct PredictedMeasurement {
  Box box;
  LinearisedProjection projection;
  Eigen::Vector2d skew_displacement_px;  // Motion between the step's time and the frame's.
};

// Empty if the camera is not calibrated or faces away.
std::optional<PredictedMeasurement> PredictMeasurement(const CameraInput& view,
                                                       const ViewTrack& track,
                                                       const Eigen::Vector3d& point,
                                                       const Eigen::Vector3d& velocity);

// The box in `view` of a target at `point`. `target.motion` must be set.
std::optional<Box> PredictBox(const Target& target, const StepContext& context, int view,
                              const Eigen::Vector3d& point);

// The part of `box` within `bounds`, padded to at least half the size of `box`. Empty if less than
// 3% of `box` is within `bounds`.
std::optional<Box> ClipPredictedBox(const Box& box, const Box& bounds);

// Moves the centre of `box` into the image, and limits its size to twice the image's.
Box ClampCentreToImage(const Box& box, const Box& bounds);

// Adds `other` to an exponential moving average.
void UpdateDescriptor(const AppearanceDescriptor& other, AppearanceDescriptor& average);

// A candidate for the target in one view.
struct Measurement {
  const SearchQuery* query;
  const models::Candidate* candidate;
  Box box;  // The visible part, with the user's margins.
  // For each axis, whether the image border truncates the low and the high edge.
  std::array<std::array<bool, 2>, 2> truncated;
  bool touches_region_border;  // The object may extend beyond the search region.
  double appearance_log_odds;
  bool assigned_elsewhere = false;  // Associated with another target.

  int view() const { return query->view; }
};

// Scores the candidates of `queries` against the target's appearance descriptors. It ignores
// prompts. The measurements point into `queries`.
std::vector<Measurement> ExtractMeasurements(const Target& target,
                                             std::span<const SearchQuery> queries);

// The target's full box, estimated from a measurement and the predicted box.
struct AmodalBox {
  Box box;                // Includes occluded and truncated parts.
  Eigen::Vector2d sigma;  // Of its centre, in pixels.
  double log_odds;        // The sum of the appearance and scale terms.
};
// Sides above `max_size` are penalised.
AmodalBox EstimateAmodalBox(const Measurement& measurement, const Box& expected,
                            const Eigen::Vector2d& max_size, const Box& bounds,
                            const MissCounter& misses);

// The fraction of the mask of `measurement` that lies within that of `other`, in the same view.
double ComputeMaskOverlapRatio(const Measurement& measurement, const Measurement& other);

// The measurement's mask without the cells clearly outside `box`, so that a neighbouring object in
// the mask does not enter the target's memory.
models::Mask TrimMask(const Measurement& measurement, const Box& box);

}  // namespace epipole
