#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>

#include "core/base/status.h"

namespace epipole::calibration {

// The key, next to the variables, that is present if the file has MATLAB objects. Only MATLAB can
// decode those. It is not a valid variable name.
inline constexpr char kMatObjectMarker[] = "<object>";

// Returns the variables of a MAT-file by name. A matrix is a list of rows, a struct is an object,
// and a cell or struct array is a list. Empty arrays, objects, and arrays too large to be part of
// a calibration are null.
absl::StatusOr<nlohmann::json> ReadMatFile(const std::filesystem::path& file);

}  // namespace epipole::calibration
