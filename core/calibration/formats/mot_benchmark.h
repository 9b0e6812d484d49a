// Tells the crowd benchmarks' own rigs from others that share their directory layout.
#pragma once

#include "core/calibration/formats/import.h"

namespace epipole {

// Whether the cameras are those of the benchmark in `benchmark.spec`, which
// ReadMotBenchmarkCalibration selects by their count alone.
bool HasBenchmarkCameras(const MotBenchmarkRig& benchmark);

// Reinterprets the calibration's lengths in another unit.
void SetMetresPerUnit(double metres_per_unit, MotBenchmarkRig& benchmark);

}  // namespace epipole
