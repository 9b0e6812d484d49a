#include "cli/common/device_flag.h"

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "cli/common/console.h"
#include "core/nn/runtime/gpu_probe.h"

namespace epipole::cli {
namespace {

constexpr char kVisibleDevicesVariable[] = "CUDA_VISIBLE_DEVICES";

// Returns an error message, or an empty string.
std::string ApplyDeviceFlag(const std::string& device) {
  if (device == "auto" || device == "cpu" || device == "cuda") return "";
  std::string_view digits = device;
  uint32_t index = 0;
  if (!absl::ConsumePrefix(&digits, "cuda:") || !std::ranges::all_of(digits, absl::ascii_isdigit) ||
      !absl::SimpleAtoi(digits, &index)) {
    return absl::StrCat("'", device, "' is not auto, cpu, cuda or cuda:N, with N from 0");
  }
  std::string selected = absl::StrCat(index);
  if (const char* visible = std::getenv(kVisibleDevicesVariable)) {
    const std::vector<std::string> entries = absl::StrSplit(visible, ',', absl::SkipWhitespace());
    if (index >= entries.size()) {
      return absl::StrCat(device, " is out of range: ", kVisibleDevicesVariable, "='", visible,
                          "' lists ", entries.size(), " GPUs, which are numbered from 0");
    }
    selected = absl::StripAsciiWhitespace(entries[index]);
  }
  setenv(kVisibleDevicesVariable, selected.c_str(), /*replace=*/1);
  return "";
}

}  // namespace

CLI::Option* AddDeviceFlag(CLI::App& command, std::string& device, const std::string& description) {
  return command
      .add_option("--device", device, description + "; cuda:N selects a GPU by its index")
      ->check(CLI::Validator(ApplyDeviceFlag, "{auto,cpu,cuda}"));
}

bool IsGpuSelected(std::string_view device) {
  return device == "auto" ? nn::ProbeGpu().is_usable() : device != "cpu";
}

absl::Status ValidateDevice(std::string_view device) {
  if (device == "cpu" || nn::ProbeGpu().is_usable()) return absl::OkStatus();
  const nn::GpuProbe& probe = nn::ProbeGpu();
  if (device != "auto") return InvalidArgument("--device ", device, ": ", probe.error);
  if (probe.is_present) PrintNotes({{"the CPU is used, because " + probe.error}});
  return absl::OkStatus();
}

}  // namespace epipole::cli
