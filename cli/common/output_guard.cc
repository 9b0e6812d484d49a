#include "cli/common/output_guard.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <set>

#include "absl/strings/ascii.h"
#include "core/base/directory.h"
#include "core/datasets/results.h"
#include "core/media/video/source_url.h"

namespace epipole::cli {
namespace {

namespace fs = std::filesystem;

// The deepest input is ROOT/SEQUENCE/VIEW/FILE.
constexpr int kMaxInputDepth = 3;

// Returns nullopt unless `path` resolves to a regular file.
std::optional<std::pair<dev_t, ino_t>> FindFileId(const fs::path& path) {
  struct stat status{};
  const int result = path == "-" ? fstat(STDOUT_FILENO, &status) : stat(path.c_str(), &status);
  if (result != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return std::pair(status.st_dev, status.st_ino);
}

bool HasExtensionIn(const fs::path& path, const std::vector<std::string_view>& extensions) {
  return std::ranges::contains(extensions, absl::AsciiStrToLower(path.extension().string()));
}

// An output may be stored in an input directory, and replaced by the next run.
bool IsResultsFile(const fs::path& path) {
  if (!HasExtensionIn(path, {".csv"})) return HasExtensionIn(path, {".jsonl", ".html", ".htm"});
  std::string start(kCsvHeader.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == kCsvHeader;
}

bool IsImageSequenceFile(const fs::path& path) {
  return !IsResultsFile(path) && !HasExtensionIn(path, {".csv", ".json", ".mp4", ".mkv", ".mov"});
}

bool MayBeCalibrationFile(const fs::path& path) {
  return !IsResultsFile(path) && !HasExtensionIn(path, {".png", ".mp4", ".mkv", ".mov"});
}

// Some formats store a calibration in several files of one directory.
bool MayBeCalibrationCompanion(const fs::path& path) {
  return HasExtensionIn(path, {".yml", ".yaml", ".toml", ".xml", ".bin", ".mat"}) ||
         path.filename() == "cameras.txt" || path.filename() == "images.txt";
}

bool IsAnnotationFile(const fs::path& path) {
  static const std::set<std::string> names = {
      "init.json",     "labels.csv",      "labels3d.csv",   "people.json",   "groundtruth.txt",
      "invisible.txt", "attributes.json", "bbox_list.json", "xyz_index.txt", "list.txt",
      "meta_info.ini", "grid.json",       "calibs.json"};
  const std::string name = absl::AsciiStrToLower(path.filename().string());
  return names.contains(name) || name.ends_with("_split.txt") || name.ends_with(".label") ||
         absl::AsciiStrToLower(path.parent_path().filename().string()) == "annotations_positions";
}

constexpr char kAnnotationDescription[] = "the scene's labels or initial boxes";

}  // namespace

void OutputLock::FileCloser::operator()(std::FILE* file) const {
  std::error_code ignored_error;
  if (!created_path.empty() && fs::is_empty(created_path, ignored_error))
    fs::remove(created_path, ignored_error);
  std::fclose(file);
}

void OutputGuard::AddInput(const fs::path& path, std::string description,
                           std::vector<std::string_view> extensions) {
  const auto filter = [extensions = std::move(extensions)](const fs::path& file) {
    return extensions.empty() || HasExtensionIn(file, extensions);
  };
  pending_inputs_.push_back({path, std::move(description), kMaxInputDepth, filter});
}

void OutputGuard::AddScene(const Scene& scene) {
  std::set<fs::path> directories;
  for (const fs::path& source : scene.sources) {
    if (IsLiveSource(source.string())) continue;
    recordings_.push_back(source);
    pending_inputs_.push_back({source, "one of the recordings", 1, IsImageSequenceFile});
    directories.insert(GetParentDirectory(source));
  }
  if (scene.targets_file) AddInput(*scene.targets_file, "the scene's initial boxes");
  for (const fs::path& file : scene.calibration_files)
    pending_inputs_.push_back({file, "the calibration", 1, MayBeCalibrationFile});
  if (const auto& path = scene.calibration) {
    pending_inputs_.push_back({*path, "the calibration", kMaxInputDepth, MayBeCalibrationFile});
    pending_inputs_.push_back(
        {GetParentDirectory(*path), "the calibration", 1, MayBeCalibrationCompanion});
    directories.insert(GetParentDirectory(*path));
  }
  for (const fs::path& directory : directories)
    pending_inputs_.push_back({directory, kAnnotationDescription, 1, IsAnnotationFile});
}

void OutputGuard::AddDataset(const fs::path& directory) {
  pending_inputs_.push_back({directory, kAnnotationDescription, kMaxInputDepth, IsAnnotationFile});
}

void OutputGuard::IndexPendingInputs() {
  using enum fs::directory_options;
  for (const Input& input : std::exchange(pending_inputs_, {})) {
    const auto add_file = [&](const fs::path& file) {
      if (const auto id = FindFileId(file)) input_descriptions_.try_emplace(*id, input.description);
    };
    add_file(input.path);
    std::error_code error;
    for (fs::recursive_directory_iterator entry(
             input.path, follow_directory_symlink | skip_permission_denied, error);
         !error && entry != std::default_sentinel; entry.increment(error)) {
      if (entry.depth() + 1 == input.max_depth) entry.disable_recursion_pending();
      if (std::error_code ignored; entry->is_regular_file(ignored) && input.filter(entry->path()))
        add_file(entry->path());
    }
  }
}

absl::Status OutputGuard::ValidateOutput(std::string_view flag, const fs::path& path) {
  const std::string name = path == "-" ? "standard output" : absl::StrCat(flag, " ", path.string());
  if (const auto id = FindFileId(path)) {
    IndexPendingInputs();
    if (const auto input = input_descriptions_.find(*id); input != input_descriptions_.end()) {
      return InvalidArgument(name, " is ", input->second,
                             ", and an input is never overwritten; choose another path");
    }
  }
  if (!HasExtensionIn(path, {".png"})) return absl::OkStatus();
  for (const fs::path& recording : recordings_) {
    if (std::error_code ignored; !fs::equivalent(recording, GetParentDirectory(path), ignored))
      continue;
    return InvalidArgument(name, " would become an image of the recording ", recording.string(),
                           "; choose another path");
  }
  return absl::OkStatus();
}

absl::StatusOr<OutputLock> OutputGuard::LockOutput(std::string_view flag, const fs::path& path) {
  RETURN_IF_ERROR(ValidateOutput(flag, path));
  const std::string name = absl::StrCat(flag, " ", path.string());
  OutputLock lock;
  std::error_code ignored_error;
  const bool existed = path == "-" || fs::exists(path, ignored_error);
  if (existed && !FindFileId(path)) return lock;
  if (path != "-") {
    lock.file_.reset(std::fopen(path.c_str(), "ae"));
    if (!lock.file_) return absl::ErrnoToStatus(errno, "cannot write to " + path.string());
  }
  const FileId id = FindFileId(path).value_or(FileId());
  if (const auto [other, is_new] = output_names_.try_emplace(id, name); !is_new)
    return InvalidArgument(name, " is the same file as ", other->second, "; choose another path");
  if (lock.file_) RETURN_IF_ERROR(AcquireLock(path, name, !existed, lock));
  return lock;
}

absl::StatusOr<OutputLock> OutputGuard::LockDirectory(const fs::path& directory) {
  std::error_code error;
  const bool is_created = fs::create_directories(directory, error);
  if (error) {
    return InvalidArgument(directory.string(), " cannot be created: ", error.message());
  }
  OutputLock lock;
  lock.file_.reset(std::fopen(directory.c_str(), "re"));
  if (!lock.file_) return absl::ErrnoToStatus(errno, "cannot open " + directory.string());
  RETURN_IF_ERROR(AcquireLock(directory, directory.string(), is_created, lock));
  return lock;
}

absl::Status OutputGuard::AcquireLock(const fs::path& path, std::string_view name, bool is_created,
                                      OutputLock& lock) {
  // Any other error means that the file system has no locks.
  if (flock(fileno(lock.file_.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    return InvalidArgument(name, " is in use: another process is writing it; choose another path");
  std::error_code ignored_error;
  if (is_created) lock.file_.get_deleter().created_path = fs::canonical(path, ignored_error);
  return absl::OkStatus();
}

}  // namespace epipole::cli
