#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "core/datasets/labels.h"
#include "core/datasets/targets_file.h"
#include "core/media/video/video_writer.h"

namespace epipole {

// Writes a labelled scene, as docs/files.md describes it. No file is visible until Finish succeeds.
// Camera and target ids are written without escaping.
class SceneWriter {
 public:
  // The cameras must be calibrated. Writes videos, or image directories if `write_images`.
  static absl::StatusOr<std::unique_ptr<SceneWriter>> Create(const std::filesystem::path& directory,
                                                             const Rig& rig, bool write_images);
  ~SceneWriter();

  absl::Status AddFrames(std::span<const cv::Mat> frames);
  absl::Status Finish(const Labels& labels, std::span<const TargetSpec> targets);

 private:
  SceneWriter() = default;

  std::filesystem::path directory_, staging_path_;
  Rig rig_;
  std::vector<VideoWriter> videos_;
  int64_t frame_count_ = 0;
};

}  // namespace epipole
