#pragma once

#include <optional>
#include <string>

namespace epipole::kernels {

struct DeviceProperties {
  std::string name;
  std::string pci_bus_id;
  int compute_capability;  // 75 for 7.5.
};

// These functions use device 0, and throw if CUDA fails.

// Returns nullopt if the machine has no driver, or no visible GPU.
std::optional<DeviceProperties> QueryDevice();
// Fails unless this build's kernels have code that the GPU and its driver can run.
void RunEmptyKernel();

}  // namespace epipole::kernels
