// Writes small datasets in the benchmarks' layouts, and locates the real files.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>

#include "core/types/mot_benchmarks.h"
#include "tests/support/files.h"

namespace epipole {

// Third-party data, which is not in the repository. Tests that need it are skipped without it.
inline const std::filesystem::path kMotBenchmarkDirectory = EPIPOLE_SOURCE "/../shared/crowd";
inline constexpr char kMotBenchmarkSkipMessage[] =
    "the crowd benchmarks' files are not in ../shared/crowd";

nlohmann::json ReadJson(const std::filesystem::path& file);

// Writes the labels of an MVTrack view, such as "ball1-2".
void WriteView(const TempDirectory& root, const std::string& view, std::string_view boxes,
               std::string_view hidden);

// Writes the calibration files of `z_up_rig` in a z-down world, in units of `metres_per_unit`.
void WriteZDownCalibration(const TempDirectory& root, const Rig& z_up_rig, double metres_per_unit);

// Writes a rendered ball in MVTrack's layout. The second view is labelled hidden before frame
// `hidden_until`, and at a wrong position from frame `moved_from`.
void WriteSequence(const TempDirectory& root, const std::string& name, int frames, int hidden_until,
                   int moved_from);

// Six frames in CityTrack's layout, of which the last four are its test split.
void WriteMotBenchmark(const TempDirectory& root);

}  // namespace epipole
