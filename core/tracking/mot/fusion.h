#pragma once

#include <span>
#include <vector>

#include "core/tracking/mot/association.h"
#include "core/tracking/mot/view_measurements.h"

namespace epipole {

// Clusters the boxes across views, and associates the clusters with tracks. Each box belongs to one
// cluster, so crossing rays create no ghosts. Adds residuals to each camera's `estimators`.
std::vector<FusedDetection> FuseDetections(std::span<const ViewMeasurements> views,
                                           std::span<const TrackPrediction> predictions,
                                           std::span<BiasEstimator> estimators);

}  // namespace epipole
