// Stops a command from overwriting its inputs, and two writers from sharing an output.
#pragma once

#include <sys/types.h>

#include <cstdio>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/types/scene.h"

namespace epipole::cli {

// An exclusive advisory lock on an output file or directory. If it was created for the lock and is
// still empty, the destructor removes it.
class OutputLock {
 public:
  // Call after writing a file that may be empty.
  void KeepEmptyFile() {
    if (file_) file_.get_deleter().created_path.clear();
  }

 private:
  friend class OutputGuard;

  struct FileCloser {
    std::filesystem::path created_path;
    void operator()(std::FILE* file) const;
  };
  std::unique_ptr<std::FILE, FileCloser> file_;  // Null for a device, a pipe or standard output.
};

// Add every input, then call LockOutput for each output before it is written. Files are compared by
// device and inode, so links and different spellings of a path are recognised.
class OutputGuard {
 public:
  // Adds a file, or the files of a directory: all of them, or those with one of `extensions`.
  // `description` completes "OUTPUT is ...".
  void AddInput(const std::filesystem::path& path, std::string description,
                std::vector<std::string_view> extensions = {});
  // Adds the recordings, the calibration, and the initial boxes and labels beside them.
  void AddScene(const Scene& scene);
  // Adds the initial boxes and labels below a scene, a directory of scenes or a benchmark.
  void AddDataset(const std::filesystem::path& directory);

  // Rejects a `path` that is an input, or that would become an image of a recording. `flag` names
  // the output in errors. The path "-" is standard output.
  absl::Status ValidateOutput(std::string_view flag, const std::filesystem::path& path);
  // ValidateOutput, then locks `path` without truncating it. Fails if it is another output of this
  // guard, or if another process holds its lock.
  absl::StatusOr<OutputLock> LockOutput(std::string_view flag, const std::filesystem::path& path);

  // Creates `directory` if it is missing, and locks it.
  static absl::StatusOr<OutputLock> LockDirectory(const std::filesystem::path& directory);

 private:
  using FileId = std::pair<dev_t, ino_t>;
  using FileFilter = std::function<bool(const std::filesystem::path&)>;
  struct Input {
    std::filesystem::path path;
    std::string description;
    int max_depth;      // The directory levels to search; 1 is the entries of `path`.
    FileFilter filter;  // Applies to the files of a directory.
  };

  static absl::Status AcquireLock(const std::filesystem::path& path, std::string_view name,
                                  bool is_created, OutputLock& lock);
  void IndexPendingInputs();

  std::vector<Input> pending_inputs_;  // Listed only once an output exists, since that is slow.
  std::map<FileId, std::string> input_descriptions_;
  std::vector<std::filesystem::path> recordings_;
  std::map<FileId, std::string> output_names_;
};

}  // namespace epipole::cli
