#include "server/monitoring/gpu_monitor.h"

#include <dlfcn.h>

#include <cmath>

#include "absl/strings/str_cat.h"

namespace epipole::server {
namespace {

// From nvml.h, which a build without CUDA lacks.
constexpr int kNvmlFunctionNotFound = 13;
struct NvmlMemory {
  uint64_t total, free, used;
};
struct NvmlUtilisation {
  unsigned gpu, memory;
};

}  // namespace

void* GpuMonitor::ResolveDriverSymbol(const char* name) {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  return library != nullptr ? dlsym(library, name) : nullptr;
}

template <typename... Arguments>
int GpuMonitor::CallNvml(const char* name, Arguments... arguments) const {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(resolve_symbol_(name));
  return function != nullptr ? function(arguments...) : kNvmlFunctionNotFound;
}

absl::StatusOr<GpuMonitor> GpuMonitor::Open(const std::string& pci_bus_id,
                                            SymbolResolver resolve_symbol) {
  GpuMonitor monitor;
  monitor.resolve_symbol_ = std::move(resolve_symbol);
  int status = monitor.CallNvml("nvmlInit_v2");
  if (status == kNvmlFunctionNotFound) {
    return absl::NotFoundError(
        "cannot load libnvidia-ml.so.1; a container needs the driver's `utility` capability");
  }
  if (status == 0) {
    status =
        monitor.CallNvml("nvmlDeviceGetHandleByPciBusId_v2", pci_bus_id.c_str(), &monitor.device_);
  }
  if (status == 0) return monitor;
  return absl::UnavailableError(
      absl::StrCat("NVML cannot open the GPU at ", pci_bus_id, ": status ", status));
}

GpuUsage GpuMonitor::ReadUsage() const {
  const auto read_engine = [&](const char* name) {
    unsigned percent = 0;
    unsigned period_us = 0;
    return CallNvml(name, device_, &percent, &period_us) == 0 ? percent / 100.0 : NAN;
  };
  GpuUsage usage{NAN, NAN, NAN, read_engine("nvmlDeviceGetDecoderUtilization"),
                 read_engine("nvmlDeviceGetJpgUtilization")};
  if (NvmlMemory memory{}; CallNvml("nvmlDeviceGetMemoryInfo", device_, &memory) == 0) {
    usage.used_bytes = static_cast<double>(memory.used);
    usage.total_bytes = static_cast<double>(memory.total);
  }
  if (NvmlUtilisation rates{}; CallNvml("nvmlDeviceGetUtilizationRates", device_, &rates) == 0) {
    usage.kernel_utilisation = rates.gpu / 100.0;
  }
  return usage;
}

}  // namespace epipole::server
