#pragma once

#include <filesystem>
#include <vector>

#include "core/calibration/formats/import.h"

namespace epipole {

// Third-party files outside the repository. Tests that need them are skipped if they are absent.
inline const std::filesystem::path kShared = EPIPOLE_SOURCE "/../shared";
inline const std::filesystem::path kSamples = kShared / "calibrations";
inline constexpr char kNoSamples[] =
    "the real rigs are not in ../shared/{calibrations,crowd,footage}";

inline bool HasSamples() {
  return exists(kSamples) && exists(kShared / "crowd") && exists(kShared / "footage");
}

// The dome's HD cameras.
inline std::vector<RequestedCamera> ListPanopticCameras() {
  std::vector<RequestedCamera> cameras(31);
  for (size_t i = 0; i < cameras.size(); ++i)
    cameras[i].name = absl::StrCat("hd_00_", absl::Dec(i, absl::kZeroPad2));
  return cameras;
}

}  // namespace epipole
