// cameras.json, as docs/files.md describes it.
#pragma once

#include <filesystem>
#include <string>

#include "core/base/status.h"
#include "core/geometry/rig.h"

namespace epipole {

absl::StatusOr<Rig> ReadRigFile(const std::filesystem::path& file);

// All cameras of `rig` must be calibrated.
std::string FormatRigFile(const Rig& rig, bool calibrated_as_stored = false);

}  // namespace epipole
