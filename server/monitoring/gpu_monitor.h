#pragma once

#include <functional>
#include <string>

#include "absl/status/statusor.h"

namespace epipole::server {

// Of the whole GPU, including other processes. NaN where the driver has no value, as under MIG.
struct GpuUsage {
  double used_bytes;
  double total_bytes;
  // Busy fractions of the driver's latest sampling period.
  double kernel_utilisation;
  double video_decoder_utilisation;
  double jpeg_decoder_utilisation;
};

// Reads a GPU's usage from NVML, which is a part of the driver. Thread-safe.
class GpuMonitor {
 public:
  // Returns the address of an NVML function, or null.
  using SymbolResolver = std::function<void*(const char* name)>;
  // Loads the library at its first call.
  static void* ResolveDriverSymbol(const char* name);

  static absl::StatusOr<GpuMonitor> Open(const std::string& pci_bus_id,
                                         SymbolResolver resolve_symbol = ResolveDriverSymbol);

  GpuUsage ReadUsage() const;

 private:
  // Returns NVML's status, which is 0 for success.
  template <typename... Arguments>
  int CallNvml(const char* name, Arguments... arguments) const;

  SymbolResolver resolve_symbol_;
  void* device_ = nullptr;
};

}  // namespace epipole::server
