// Finds why two cameras disagree, by testing which change to one of them makes their boxes agree.
//
// Disagreement alone is no fault: a wall may separate two cameras whose fields of view overlap, and
// a distractor may stand in for an occluded object.
#pragma once

#include <optional>
#include <string>

#include "core/tracking/state.h"

namespace epipole {

struct Diagnosis {
  CameraFault fault = CameraFault::kNone;
  // The faulty cameras, or none if the pair's boxes cannot tell which of the two it is. A symmetric
  // rig fits several swaps, and then has the cameras of all of them.
  std::bitset<kMaxCameras> cameras;
  // For kOutOfSync: how much later the history's second camera shows an event than its first.
  double lag_s = 0;
  std::string_view transform;  // For kRotated: "upside down" or "mirrored".
};

// Empty if the evidence does not yet show a fault. `agreeing_counts` has, for each camera, the
// number of others that it agrees with; a hypothesis is the less likely the more of those it
// contradicts.
std::optional<Diagnosis> DiagnosePair(const PairHistory& history, const SessionState& state,
                                      std::span<const int> agreeing_counts);

}  // namespace epipole
