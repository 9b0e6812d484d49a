// Detects common errors in a calibration whose individual values are all valid.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/calibration/checks/rig_prior.h"
#include "core/geometry/rig.h"

namespace epipole {

enum class Severity {
  kWarning,  // Possible in a correct rig.
  kError,    // Very unlikely in a correct rig, but a crop or an unusual layout explains it.
  kFatal,    // Has no plausible explanation. A session rejects the rig.
};

struct Finding {
  Severity severity;
  std::vector<std::string> cameras;  // Empty if the finding applies to the entire rig.
  std::string message;               // Names the cameras, the symptom and the likely cause.
};

// Returns the findings in descending severity. `rig` must be valid; `correspondences` refer to its
// cameras by index.
std::vector<Finding> CheckCalibration(const Rig& rig,
                                      std::span<const BoxCorrespondence> correspondences = {});

// Returns an error for a kFatal finding; otherwise the messages of the most severe findings.
// With `needs_floor`, z = 0 is taken to be the floor unless the rig says otherwise.
absl::StatusOr<std::vector<std::string>> CollectCalibrationWarnings(Rig rig,
                                                                    bool needs_floor = false);

}  // namespace epipole
