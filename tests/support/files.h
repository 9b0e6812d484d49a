#pragma once

#include <filesystem>
#include <string>

namespace epipole {

class TempDirectory {
 public:
  TempDirectory();
  TempDirectory(const TempDirectory&) = delete;
  ~TempDirectory();

  std::string operator/(const std::string& name) const { return path_ / name; }
  std::string path() const { return path_; }
  // Creates any parent directories, and returns the file's path.
  std::string Write(const std::string& name, std::string_view content) const;

 private:
  std::filesystem::path path_;
};

std::string ReadFile(const std::filesystem::path& path);

}  // namespace epipole
