// Writes a rig in each supported calibration format.
#pragma once

#include <string>
#include <vector>

#include "core/geometry/rig.h"
#include "tests/support/files.h"

namespace epipole {

struct FormatWriter {
  std::string name;
  // Takes cameras named cam1, cam2, ... with lengths in the format's unit. Returns the path to
  // import.
  std::string (*write)(const Rig&, const TempDirectory&);
  double metres_per_unit;
  bool specifies_unit = false;
  bool specifies_size = false;
  bool has_fisheyes = false;
  bool has_distortion = true;
  bool is_pair = false;
  bool preserves_world_frame = true;  // If false, the format defines its own world frame.
};

const std::vector<FormatWriter>& GetFormatWriters();
const FormatWriter& FindFormatWriter(std::string_view name);

// Also converts lengths to the format's unit.
std::string WriteInFormat(const FormatWriter& writer, Rig rig, const TempDirectory& directory);

}  // namespace epipole
