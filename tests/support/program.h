// The built program, and a scene for it on disk.
#pragma once

#include <string>
#include <vector>

#include "core/eval/sot_accumulator.h"
#include "core/geometry/rig.h"
#include "tests/support/process.h"

namespace epipole {

struct ProcessResult {
  int status;
  std::string out;
  std::string err;
};
ProcessResult RunEpipole(std::vector<std::string> arguments);

// Writes `rig` to cameras.json in `directory`.
void WriteRig(const TempDirectory& directory, const Rig& rig);

// Writes two cameras' image directories, cameras.json and init.json. Returns the ball's ground
// truth for each frame.
std::vector<TargetLabel> WriteScene(const TempDirectory& directory, int frames);

}  // namespace epipole
