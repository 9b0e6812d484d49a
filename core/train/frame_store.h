#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/datasets/scene.h"
#include "core/media/sources/frame_source.h"

namespace epipole::train {

// Receives the number of completed items. Returning an error cancels the work.
using ProgressCallback = std::function<absl::Status(int64_t done)>;

// An unlinked, append-only temporary file. Thread-safe.
class TempBlobFile {
 public:
  static absl::StatusOr<std::shared_ptr<TempBlobFile>> Create(
      const std::filesystem::path& directory);
  explicit TempBlobFile(int descriptor) : descriptor_(descriptor) {}
  ~TempBlobFile();

  // Returns the offset of `bytes` in the file.
  absl::StatusOr<int64_t> Append(std::string_view bytes);
  absl::StatusOr<std::string> Read(int64_t offset, int64_t size) const;

 private:
  int descriptor_;
  std::mutex mutex_;
  int64_t size_ = 0;
};

// Random access to a scene's images, numbered as by SceneReader. JPEG directories are read in
// place; other sources are decoded once and stored as JPEG in `blob_file`. Thread-safe.
class FrameStore {
 public:
  // Stores only the frames in [first, end).
  static absl::StatusOr<FrameStore> Open(const Scene& scene, int64_t first, int64_t end,
                                         std::shared_ptr<TempBlobFile> blob_file,
                                         const ProgressCallback& on_frame);

  const Rig& rig() const { return rig_; }
  int64_t frame_count() const { return std::ssize(locations_); }
  bool HasImage(int64_t frame, int camera) const;
  // 8-bit BGR.
  absl::StatusOr<TimedImage> Read(int64_t frame, int camera) const;

 private:
  struct ImageLocation {
    std::string file;  // If empty, `offset` and `size` refer to `blob_file_`.
    int64_t offset = 0, size = 0;
    double time_s = 0;
  };

  bool ListJpegs(const Scene& scene, int64_t end);
  absl::Status TranscodeFrames(const Scene& scene, int64_t first, int64_t end,
                               const ProgressCallback& on_frame);

  Rig rig_;
  std::shared_ptr<TempBlobFile> blob_file_;
  std::vector<std::vector<ImageLocation>> locations_;  // By frame and camera.
};

}  // namespace epipole::train
