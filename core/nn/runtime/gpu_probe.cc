#include "core/nn/runtime/gpu_probe.h"

#ifdef EPIPOLE_WITH_CUDA
#include <ATen/core/Tensor.h>
#include <ATen/ops/ones.h>

#include <format>

#include "cuda/device.h"
#endif

namespace epipole::nn {
namespace {

GpuProbe RunGpuProbe() {
#ifdef EPIPOLE_WITH_CUDA
  constexpr int kMinBfloat16Capability = 80;
  std::string context = "CUDA cannot start";
  try {
    const auto device = kernels::QueryDevice();
    if (!device) return {.error = "CUDA finds no GPU"};
    const std::string gpu = std::format("the {} (sm_{})", device->name, device->compute_capability);
    context = "this build's CUDA kernels cannot run on " + gpu;
    kernels::RunEmptyKernel();
    context = "LibTorch's CUDA kernels cannot run on " + gpu;
    at::ones({1}, at::Device(at::kCUDA)).cpu();
    return {.is_present = true,
            .pci_bus_id = device->pci_bus_id,
            .supports_bfloat16 = device->compute_capability >= kMinBfloat16Capability};
  } catch (const std::exception& error) {
    const std::string_view message = error.what();  // LibTorch appends advice and a stack trace.
    return {.is_present = true,
            .error = std::format("{}: {}", context, message.substr(0, message.find('\n')))};
  }
#else
  return {.error = "this build has no CUDA; set EPIPOLE_CUDA=1 for ./run"};
#endif
}

}  // namespace

const GpuProbe& ProbeGpu() {
  static const GpuProbe probe = RunGpuProbe();
  return probe;
}

}  // namespace epipole::nn
