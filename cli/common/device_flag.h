// --device auto|cpu|cuda|cuda:N
#pragma once

#include <CLI/CLI.hpp>
#include <string>

#include "core/base/status.h"

namespace epipole::cli {

// Parsing `cuda:N` hides the other GPUs from this process, so all other code uses device 0. N is an
// index into $CUDA_VISIBLE_DEVICES, if that is set.
CLI::Option* AddDeviceFlag(CLI::App& command, std::string& device, const std::string& description);

// Whether `device` names a GPU, or is `auto` and a GPU is usable.
bool IsGpuSelected(std::string_view device);

// Rejects a named GPU that is unusable. For `auto`, prints why a GPU that is present is not used.
absl::Status ValidateDevice(std::string_view device);

}  // namespace epipole::cli
