// Converts a calibration in any supported format to a rig.
#pragma once

#include <filesystem>
#include <optional>
#include <span>

#include "core/calibration/up_axis.h"
#include "core/geometry/rig.h"
#include "core/types/mot_benchmarks.h"
#include "core/types/scene.h"

namespace epipole {

enum class PixelOrigin { kTopLeft, kBottomLeft };

// The path of a calibration in any format of docs/calibration.md, with the user's overrides.
struct CalibrationSource {
  std::filesystem::path path;
  std::optional<double> metres_per_unit;  // Overrides the format's unit.
  int width = 0;                          // Used if the format has no image size.
  int height = 0;
  UpAxis up = kUpAxes[0];                   // The world is rotated so that this axis becomes z.
  std::optional<PixelOrigin> pixel_origin;  // For DLT coefficients, which do not state it.
};

struct RequestedCamera {
  std::string name;
  // The recording, which supplies the image size if the calibration has none. May be empty.
  std::filesystem::path path;
};

// A scene without sources, whose cameras have their requested names.
struct ImportedRig : Scene {
  std::string format;
};

enum class CameraSelection {
  kExplicit,       // Every requested camera must be in the calibration.
  kFromDirectory,  // Extra recordings are ignored if every calibrated camera is matched.
};

// Imports the `requested` cameras in calibration order, or all cameras if it is empty.
absl::StatusOr<ImportedRig> ImportRig(const CalibrationSource& source,
                                      std::span<const RequestedCamera> requested = {},
                                      CameraSelection selection = CameraSelection::kExplicit);

struct MotBenchmarkRig {
  MotBenchmarkSpec spec;  // The benchmark that the files belong to.
  Rig rig;                // In metres, with z up and proper rotations.
};

// Reads the `calibrations` directory of a MOT benchmark.
absl::StatusOr<MotBenchmarkRig> ReadMotBenchmarkCalibration(const std::filesystem::path& directory);

}  // namespace epipole
