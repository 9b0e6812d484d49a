#include "core/train/frame_store.h"

#include <unistd.h>

#include "absl/strings/ascii.h"
#include "core/base/files.h"
#include "core/media/image/codec.h"
#include "core/media/sources/scene_reader.h"

namespace epipole::train {
namespace {

namespace fs = std::filesystem;

constexpr int kJpegQuality = 95;

bool IsJpeg(const fs::path& file) {
  const std::string extension = absl::AsciiStrToLower(file.extension().string());
  return extension == ".jpg" || extension == ".jpeg";
}

}  // namespace

absl::StatusOr<std::shared_ptr<TempBlobFile>> TempBlobFile::Create(const fs::path& directory) {
  std::string name = directory / "frames-XXXXXX";
  const int descriptor = mkstemp(name.data());
  if (descriptor < 0) return absl::ErrnoToStatus(errno, name);
  unlink(name.c_str());
  return std::make_shared<TempBlobFile>(descriptor);
}

TempBlobFile::~TempBlobFile() { close(descriptor_); }

absl::StatusOr<int64_t> TempBlobFile::Append(std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  if (pwrite(descriptor_, bytes.data(), bytes.size(), size_) != std::ssize(bytes)) {
    return absl::InternalError("cannot write a decoded frame beside --output: the disk is full");
  }
  return std::exchange(size_, size_ + std::ssize(bytes));
}

absl::StatusOr<std::string> TempBlobFile::Read(int64_t offset, int64_t size) const {
  std::string bytes(size, '\0');
  if (pread(descriptor_, bytes.data(), size, offset) == size) return bytes;
  return absl::InternalError("cannot read a decoded frame from the temporary file beside --output");
}

absl::StatusOr<FrameStore> FrameStore::Open(const Scene& scene, int64_t first, int64_t end,
                                            std::shared_ptr<TempBlobFile> blob_file,
                                            const ProgressCallback& on_frame) {
  FrameStore store;
  store.rig_ = scene.rig;
  store.blob_file_ = std::move(blob_file);
  if (!store.ListJpegs(scene, end))
    RETURN_IF_ERROR(store.TranscodeFrames(scene, first, end, on_frame));
  return store;
}

// Without SceneReader, only directories with identical file names are known to be synchronised.
bool FrameStore::ListJpegs(const Scene& scene, int64_t end) {
  std::vector<std::vector<fs::path>> lists;
  for (const fs::path& source : scene.sources) {
    const std::vector<fs::path>& files = lists.emplace_back(ListImages(source));
    if (files.empty() || !std::ranges::all_of(files, IsJpeg) ||
        rig_.cameras[lists.size() - 1].time_offset_s != 0 ||
        !std::ranges::equal(files, lists[0], {}, &fs::path::filename, &fs::path::filename)) {
      return false;
    }
  }
  locations_.resize(lists.empty() ? 0 : std::min(std::ssize(lists[0]), end));
  for (int64_t frame = 0; frame < frame_count(); ++frame) {
    for (const auto& files : lists)
      locations_[frame].push_back({.file = files[frame], .time_s = frame / rig_.fps});
  }
  return !lists.empty();
}

absl::Status FrameStore::TranscodeFrames(const Scene& scene, int64_t first, int64_t end,
                                         const ProgressCallback& on_frame) {
  ASSIGN_OR_RETURN(SceneReader reader, SceneReader::Open(scene));
  rig_ = reader.rig();
  rig_.fps = reader.fps();
  while (frame_count() < end) {
    ASSIGN_OR_RETURN(const auto images, reader.ReadNext());
    if (!images) break;
    RETURN_IF_ERROR(on_frame(frame_count() + 1));
    std::vector<ImageLocation>& locations = locations_.emplace_back(images->size());
    for (size_t i = 0; i < locations.size() && frame_count() > first; ++i) {
      const std::optional<TimedImage>& image = (*images)[i];
      if (!image) continue;
      if (image->pixels.empty())
        return InvalidArgument(scene.sources[i].string(),
                               ": training needs images, not detections");
      const std::string bytes = EncodeJpeg(image->pixels, kJpegQuality);
      ASSIGN_OR_RETURN(const int64_t offset, blob_file_->Append(bytes));
      locations[i] = {{}, offset, std::ssize(bytes), image->time_s};
    }
  }
  return absl::OkStatus();
}

bool FrameStore::HasImage(int64_t frame, int camera) const {
  return frame >= 0 && frame < frame_count() &&
         (locations_[frame][camera].size > 0 || !locations_[frame][camera].file.empty());
}

absl::StatusOr<TimedImage> FrameStore::Read(int64_t frame, int camera) const {
  const auto& [file, offset, size, time_s] = locations_[frame][camera];
  const std::string name = file.empty() ? absl::StrCat("frame ", frame) : file;
  ASSIGN_OR_RETURN(const std::string bytes, file.empty() ? blob_file_->Read(offset, size)
                                                         : AnnotateStatus(name, ReadFile(file)));
  ASSIGN_OR_RETURN(const cv::Mat pixels,
                   AnnotateStatus(name, DecodeImage(DetectImageFormat(bytes), bytes)));
  if (rig_.cameras[camera].calibration) {
    RETURN_IF_ERROR(
        AnnotateStatus(name, ValidateFrameSize(rig_.cameras[camera], pixels.cols, pixels.rows)));
  }
  return TimedImage{pixels, time_s};
}

}  // namespace epipole::train
