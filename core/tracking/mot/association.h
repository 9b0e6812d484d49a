#pragma once

#include <vector>

#include "core/tracking/mot/prediction.h"

namespace epipole {

// One camera's contribution to a FusedDetection.
struct ViewDetection {
  int camera;
  Box box;
  double score;
  std::optional<ColourDescriptor> colour_descriptor;  // Only if the box is mostly unoccluded.
};

// A person detected in this step: a cross-view cluster of boxes, or a BEV heatmap peak.
struct FusedDetection {
  InformationForm information;
  std::vector<ViewDetection> view_detections;
  double log_odds = 0;  // That it is a person, from this step's evidence alone.
  std::optional<models::TrackQuery> query;

  int track_index = -1;  // The associated track, or -1.
  bool manoeuvre = false;
};

// Soft non-maximum suppression: lowers the log-odds of the weaker of two nearby detections.
void SuppressDuplicates(std::span<FusedDetection> detections);

// Sets each `track_index` by optimal assignment on position, height and appearance.
void AssociateTracks(std::span<FusedDetection> detections,
                     std::span<const TrackPrediction> predictions);

}  // namespace epipole
