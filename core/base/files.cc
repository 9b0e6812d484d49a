#include "core/base/files.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;

absl::Status MakeWriteError(const fs::path& file) {
  return absl::ErrnoToStatus(errno, absl::StrCat("cannot write to ", file.string()));
}

bool WriteBytes(const fs::path& file, std::string_view bytes, bool sync) {
  std::FILE* stream = std::fopen(file.c_str(), "wbe");
  if (stream == nullptr) return false;
  const bool written = std::fwrite(bytes.data(), 1, bytes.size(), stream) == bytes.size() &&
                       std::fflush(stream) == 0 && (!sync || fsync(fileno(stream)) == 0);
  return std::fclose(stream) == 0 && written;
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const fs::path& file, uintmax_t max_mib) {
  std::error_code error;
  const uintmax_t size = fs::file_size(file, error);
  if (error) return InvalidArgument(error.message());
  if (size > max_mib << 20) return InvalidArgument("the file is larger than ", max_mib, " MiB");
  std::string bytes(size, '\0');
  if (!std::ifstream(file, std::ios::binary).read(bytes.data(), std::ssize(bytes))) {
    return InvalidArgument("the file cannot be read");
  }
  return bytes;
}

absl::StatusOr<std::string> ReadTextFile(const fs::path& file, uintmax_t max_mib) {
  ASSIGN_OR_RETURN(std::string bytes, ReadFile(file, max_mib));
  if (bytes.contains('\0')) return InvalidArgument("it is not text in UTF-8; convert it to UTF-8");
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.erase(0, 3);
  return bytes;
}

absl::StatusOr<std::string> ReadNormalisedText(const fs::path& file, uintmax_t max_mib) {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(file, max_mib));
  return absl::StrReplaceAll(text,
                             {{"\r\r\n", "\n"}, {"\r\n", "\n"}, {"\r", "\n"}, {"\xc2\xa0", " "}});
}

absl::Status WriteFile(const fs::path& file, std::string_view bytes) {
  return WriteBytes(file, bytes, /*sync=*/false) ? absl::OkStatus() : MakeWriteError(file);
}

absl::Status WriteFileAtomically(const fs::path& file, std::string_view bytes) {
  const std::string temporary_path = file.string() + ".part";
  const bool replaced = WriteBytes(temporary_path, bytes, /*sync=*/true) &&
                        std::rename(temporary_path.c_str(), file.c_str()) == 0;
  return replaced ? absl::OkStatus() : MakeWriteError(file);
}

absl::Status ValidateOutputPath(const std::filesystem::path& path,
                                std::initializer_list<std::string_view> extensions) {
  if (!std::ranges::contains(extensions, absl::AsciiStrToLower(path.extension().string()))) {
    return InvalidArgument(path.string(), ": the name must end in ",
                           absl::StrJoin(extensions, " or "));
  }
  const fs::path directory = fs::absolute(path).parent_path();
  if (!fs::is_directory(directory))
    return InvalidArgument(path.string(), ": its directory does not exist");
  if (fs::is_directory(path) || access((fs::exists(path) ? path : directory).c_str(), W_OK) != 0) {
    return InvalidArgument(path.string(), ": it is not a writable file path");
  }
  return absl::OkStatus();
}

}  // namespace epipole
