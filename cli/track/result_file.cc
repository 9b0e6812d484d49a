#include "cli/track/result_file.h"

#include <iostream>

#include "absl/strings/ascii.h"
#include "cli/common/console.h"
#include "core/base/files.h"
#include "core/datasets/results.h"
#include "server/conversion/result.h"

namespace epipole::cli {
namespace {

constexpr int kJsonFormatVersion = 1;

absl::StatusOr<std::string> FormatJsonLine(const v1::FrameResult& result) {
  ASSIGN_OR_RETURN(const std::string object, ToJson(result));
  return absl::StrCat("{\"format_version\":", kJsonFormatVersion, ",", object.substr(1), "\n");
}

}  // namespace

absl::StatusOr<ResultFile> ResultFile::Create(const std::filesystem::path& path) {
  if (std::error_code ignored; path != "-" && !std::filesystem::is_other(path, ignored))
    RETURN_IF_ERROR(ValidateOutputPath(path, {".csv", ".jsonl"}));
  ResultFile file;
  file.path_ = path;
  file.is_json_ = absl::AsciiStrToLower(path.extension().string()) == ".jsonl";
  return file;
}

absl::Status ResultFile::Write(const v1::FrameResult& result) {
  ASSIGN_OR_RETURN(const std::string text, is_json_ ? FormatJsonLine(result)
                                                    : FormatCsvRows(conversion::FromProto(result)));
  std::ostream& out = path_ == "-" ? std::cout : file_;
  if (!std::exchange(started_, true)) {
    if (path_ != "-") file_.open(path_, std::ios::binary);
    if (!is_json_) out << kCsvHeader;
  }
  if (out << text << std::flush) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, absl::StrCat("cannot write to ", path_.string()));
}

absl::Status ResultFile::Close() {
  if (!file_.is_open()) return absl::OkStatus();
  file_.close();
  return file_ ? absl::OkStatus() : absl::DataLossError("cannot write to " + path_.string());
}

}  // namespace epipole::cli
