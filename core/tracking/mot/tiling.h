// Splits an image into detector tiles, and merges their detections.
#pragma once

#include <span>
#include <vector>

#include "core/tracking/mot/track.h"
#include "core/types/frame_set.h"

namespace epipole {

struct TilePlan {
  Box region;
  double scale;  // Detector pixels per image pixel.
  int quarter_turns;
};

// The first tile is all of `bounds`, scaled for the detector. Higher-resolution tiles
// follow where the rig predicts small people: always around existing tracks, and elsewhere in
// round-robin order.
std::vector<TilePlan> PlanTiles(const Camera& camera, const Box& bounds, const MotState& mot,
                                double step_s);

// Returns one box per person, from the highest-resolution tile that fully contains them.
std::vector<Detection> MergeTiles(std::span<const TilePlan> tiles,
                                  std::span<const models::TileDetections> results);

}  // namespace epipole
