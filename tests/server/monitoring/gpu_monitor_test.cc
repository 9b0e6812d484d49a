#include "server/monitoring/gpu_monitor.h"

#include <gmock/gmock.h>

#include <map>

#include "server/monitoring/metrics.h"

namespace epipole::server {
namespace {

constexpr char kFakeBusId[] = "0000:3B:00.0";

// A driver with one GPU, and without nvmlDeviceGetJpgUtilization.
void* ResolveFakeNvmlSymbol(const char* name) {
  static int gpu = 0;
  const auto to_symbol = [](auto function) { return reinterpret_cast<void*>(+function); };
  const std::map<std::string_view, void*> symbols = {
      {"nvmlInit_v2", to_symbol([] { return 0; })},
      {"nvmlDeviceGetHandleByPciBusId_v2", to_symbol([](const char* bus_id, void** device) {
         *device = &gpu;
         return std::string_view(bus_id) == kFakeBusId ? 0 : 6;
       })},
      {"nvmlDeviceGetMemoryInfo", to_symbol([](void* device, uint64_t* total_free_used) {
         std::ranges::copy(std::array{800, 500, 300}, total_free_used);
         return device == &gpu ? 0 : 2;
       })},
      {"nvmlDeviceGetUtilizationRates", to_symbol([](void*, unsigned* gpu_and_memory) {
         std::ranges::copy(std::array{75, 10}, gpu_and_memory);
         return 0;
       })},
      {"nvmlDeviceGetDecoderUtilization", to_symbol([](void*, unsigned* percent, unsigned* period) {
         *percent = 25;
         *period = 167'000;
         return 0;
       })}};
  return symbols.contains(name) ? symbols.at(name) : nullptr;
}

TEST(GpuMonitor, MetricsReportTheDriversValues) {
  Metrics metrics;
  EXPECT_THAT(metrics.SerialiseToText(), testing::HasSubstr("epipole_gpu_memory_total_bytes 0\n"));
  metrics.SetGpuMonitor(GpuMonitor::Open(kFakeBusId, ResolveFakeNvmlSymbol).value());
  for (const char* line :
       {"epipole_gpu_memory_total_bytes 800\n", "epipole_gpu_memory_used_bytes 300\n",
        "epipole_gpu_utilisation{engine=\"compute\"} 0.75\n",
        "epipole_gpu_utilisation{engine=\"video_decoder\"} 0.25\n",
        "epipole_gpu_utilisation{engine=\"jpeg_decoder\"} Nan\n"}) {
    EXPECT_THAT(metrics.SerialiseToText(), testing::HasSubstr(line));
  }
}

TEST(GpuMonitor, ErrorNamesMissingLibraryOrGpu) {
  EXPECT_THAT(GpuMonitor::Open(kFakeBusId, [](const char*) { return nullptr; }).status().message(),
              testing::HasSubstr("libnvidia-ml.so.1"));
  EXPECT_THAT(GpuMonitor::Open("0000:01:00.0", ResolveFakeNvmlSymbol).status().message(),
              testing::HasSubstr("0000:01:00.0"));
}

}  // namespace
}  // namespace epipole::server
