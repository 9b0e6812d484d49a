// The first byte of an input selects a pair of file names in kFileNames. The remaining bytes are
// the first file, optionally followed by kSeparator and the second file.
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_split.h"
#include "core/base/files.h"
#include "core/calibration/checks/calibration_check.h"
#include "core/calibration/formats/import.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;

constexpr char kSeparator[] = "\n--8<--\n";
constexpr std::array<std::pair<std::string_view, std::string_view>, 8> kFileNames = {
    {{"cameras.json", "other.json"},
     {"extri.yml", "intri.yml"},
     {"calibration.toml", "config.toml"},
     {"cameras.txt", "images.txt"},
     {"cameras.bin", "images.bin"},
     {"wand_dltCoefs.csv", "other.csv"},
     {"wand-dlt-coefficients.csv", "wand-clicker-profile.txt"},
     {"hires_cam1_params.mat", "hires_cam2_params.mat"}}};

void ImportAndCheck(const fs::path& path) {
  const auto imported = ImportRig({path, 1, 640, 480});
  if (imported.ok() ? !Validate(imported->rig).ok() : !absl::IsInvalidArgument(imported.status()))
    std::abort();
  if (imported.ok()) CheckCalibration(imported->rig);
}

void FuzzCalibration(uint8_t selector, std::string_view bytes) {
  const fs::path directory =
      fs::temp_directory_path() / absl::StrCat("epipole-calibration-fuzzer-", getpid());
  fs::create_directory(directory);
  const auto& [first_name, second_name] = kFileNames[selector % kFileNames.size()];
  const std::pair<std::string_view, std::string_view> contents =
      absl::StrSplit(bytes, absl::MaxSplits(kSeparator, 1));
  const bool has_second_file = !contents.second.empty();
  if (!WriteFile(directory / first_name, contents.first).ok() ||
      (has_second_file && !WriteFile(directory / second_name, contents.second).ok()))
    std::abort();
  ImportAndCheck(directory / first_name);
  if (has_second_file) ImportAndCheck(directory);
  fs::remove_all(directory);
}

}  // namespace
}  // namespace epipole

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size > 0)
    epipole::FuzzCalibration(data[0], {reinterpret_cast<const char*>(data) + 1, size - 1});
  return 0;
}
