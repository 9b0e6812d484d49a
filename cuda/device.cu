#include <cstdlib>

#include "cuda/device.h"
#include "cuda/resources.h"

namespace epipole::kernels {
namespace {

__global__ void EmptyKernel() {}

}  // namespace

std::optional<DeviceProperties> QueryDevice() {
  // CUDA reads this when it starts. With its default of 8 hardware queues, more streams share one.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*replace=*/0);
  int driver_version = 0;
  int device_count = 0;
  ThrowIfFailed(cudaDriverGetVersion(&driver_version));
  if (driver_version == 0 || cudaGetDeviceCount(&device_count) == cudaErrorNoDevice) {
    cudaGetLastError();
    return std::nullopt;
  }
  cudaDeviceProp properties{};
  char pci_bus_id[32] = {};
  ThrowIfFailed(cudaGetDeviceProperties(&properties, /*device=*/0));
  ThrowIfFailed(cudaDeviceGetPCIBusId(pci_bus_id, sizeof(pci_bus_id), /*device=*/0));
  return DeviceProperties{properties.name, pci_bus_id, 10 * properties.major + properties.minor};
}

void RunEmptyKernel() {
  // By default a waiting thread spins, and dozens of them wait for video. A failure costs only CPU.
  if (cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync) != cudaSuccess) cudaGetLastError();
  ThrowIfFailed(cudaLaunchKernel(EmptyKernel, dim3(1), dim3(1), nullptr, 0, cudaStreamPerThread));
  ThrowIfFailed(cudaStreamSynchronize(cudaStreamPerThread));
}

}  // namespace epipole::kernels
