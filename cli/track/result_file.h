#pragma once

#include <filesystem>
#include <fstream>

#include "core/base/status.h"
#include "epipole/v1/result.pb.h"

namespace epipole::cli {

// Results as CSV or JSON Lines, flushed frame by frame.
class ResultFile {
 public:
  // The extension chooses the format. The path "-" is CSV on standard output, and a device or a
  // pipe needs no extension.
  static absl::StatusOr<ResultFile> Create(const std::filesystem::path& path);

  // The first call truncates the file, so a run that fails to start keeps earlier results.
  absl::Status Write(const v1::FrameResult& result);
  // Some file systems report a write error only here.
  absl::Status Close();

 private:
  std::filesystem::path path_;
  bool is_json_ = false;
  bool started_ = false;
  std::ofstream file_;
};

}  // namespace epipole::cli
