#pragma once

#include <filesystem>
#include <span>

#include "core/media/video/video_writer.h"
#include "core/visualisation/top_down_plot.h"

namespace epipole {

// An H.264 video of the camera grid with its boxes, beside the top-down plot.
class ResultVideo {
 public:
  // The plot is drawn if the rig can estimate positions; with `is_mot`, one camera suffices.
  static absl::StatusOr<ResultVideo> Create(const std::filesystem::path& path, const Rig& rig,
                                            bool is_mot = false);

  // Takes one image per camera; an empty image repeats the previous one. The first call overwrites
  // any existing file.
  absl::Status Write(std::span<const cv::Mat> images, const StepResult& result);
  // Finishes the file. So does the destructor, which cannot report a failure.
  absl::Status Close() { return writer_.Close(); }

 private:
  ResultVideo(std::filesystem::path path, const Rig& rig, bool is_mot);
  cv::Scalar SelectColour(const std::string& id);
  void DrawView(size_t view, const StepResult& result, cv::Mat& tile) const;

  VideoWriter writer_;
  Rig rig_;
  bool is_mot_;
  TopDownPlot plot_;
  int column_count_;
  cv::Size cell_size_;
  std::vector<cv::Mat> thumbnails_;  // Each camera's latest image, resized to fit its cell.
  TargetColours colours_;            // Of the current result.
  std::map<std::string, size_t> object_indices_;  // In order of first appearance.
};

}  // namespace epipole
