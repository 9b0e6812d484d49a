#pragma once

#include <string>

namespace epipole::nn {

struct GpuProbe {
  bool is_present = false;  // The build has CUDA, and the machine a driver and a visible GPU.
  std::string error;        // Why the GPU cannot be used. Empty if it can.
  std::string pci_bus_id;
  bool supports_bfloat16 = false;

  bool is_usable() const { return error.empty(); }
};

// The first call initialises CUDA, and runs one of this project's kernels and one of LibTorch's on
// device 0. Thread-safe.
const GpuProbe& ProbeGpu();

}  // namespace epipole::nn
