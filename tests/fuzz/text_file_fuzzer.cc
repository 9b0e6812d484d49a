// Fuzzes the readers of detections, results and init.json. The first byte, modulo 4, selects the
// reader, and the rest is the file:
//   '0'  detections, with a form feed between the files of up to three cameras
//   '1'  a results CSV
//   '2'  results in JSON Lines
//   '3'  init.json
#include <unistd.h>

#include <cstdlib>
#include <iostream>

#include "absl/strings/str_split.h"
#include "core/base/files.h"
#include "core/datasets/results_json.h"
#include "core/datasets/targets_file.h"
#include "core/media/sources/detections_file.h"

namespace epipole::fuzz {
namespace {

namespace fs = std::filesystem;

void AbortOnError(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << status << '\n';
  std::abort();
}

void CheckOkOrInvalidArgument(const absl::Status& status) {
  if (!absl::IsInvalidArgument(status)) AbortOnError(status);
}

fs::path WriteInputFile(size_t index, std::string_view text) {
  static const struct InputDirectory {
    fs::path path = fs::temp_directory_path() / absl::StrCat("epipole-fuzz-", getpid());
    InputDirectory() { fs::create_directory(path); }
    ~InputDirectory() {
      std::error_code ignored;
      fs::remove_all(path, ignored);
    }
  } directory;
  fs::path file = directory.path / absl::StrCat(index, ".txt");
  AbortOnError(WriteFile(file, text));
  return file;
}

// A horizontal camera 2 m above the ground plane, at x = `index` metres.
Camera MakeFuzzCamera(size_t index) {
  Calibration calibration;
  calibration.intrinsics << 800, 0, 640, 0, 800, 360, 0, 0, 1;
  calibration.rotation << 1, 0, 0, 0, 0, -1, 0, 1, 0;
  calibration.translation << -static_cast<double>(index), 2, 0;
  return {absl::StrCat("cam", index), 1280, 720, calibration};
}

void FuzzDetections(std::string_view text) {
  constexpr int kMaxFramesRead = 1000;
  std::vector<fs::path> files;
  std::vector<Camera> cameras;
  for (const std::string_view part : absl::StrSplit(text, absl::MaxSplits('\f', 2))) {
    cameras.push_back(MakeFuzzCamera(files.size()));
    files.push_back(WriteInputFile(files.size(), part));
  }
  const auto sources = OpenDetections(files, cameras, /*fps=*/10);
  CheckOkOrInvalidArgument(sources.status());
  if (!sources.ok()) return;
  for (const auto& source : *sources) {
    for (int frame = 0; frame < kMaxFramesRead; ++frame) {
      const auto image = source->ReadNext();
      AbortOnError(image.status());
      if (!*image) break;
      for (const Detection& detection : (*image)->detections.value_or(std::vector<Detection>()))
        AbortOnError(ValidateDetection(detection));
    }
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return 0;
  const std::string_view text(reinterpret_cast<const char*>(data) + 1, size - 1);
  switch (data[0] % 4) {
    case 0:
      FuzzDetections(text);
      break;
    case 1:
      CheckOkOrInvalidArgument(ReadResultsCsv(WriteInputFile(0, text)).status());
      break;
    case 2:
      CheckOkOrInvalidArgument(ReadResultsJsonLines(WriteInputFile(0, text)).status());
      break;
    default:
      std::vector<std::string> warnings;
      CheckOkOrInvalidArgument(ReadTargetsFile(WriteInputFile(0, text), &warnings).status());
  }
  return 0;
}

}  // namespace epipole::fuzz
