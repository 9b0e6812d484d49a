#pragma once

#include <filesystem>
#include <memory>
#include <opencv2/core/mat.hpp>

#include "core/base/status.h"

namespace epipole {

// Writes H.264, in the container that the extension names, at the size of the first frame rounded
// down to even dimensions. The first frame creates the file.
class VideoWriter {
 public:
  VideoWriter(std::filesystem::path path, double fps);
  VideoWriter(VideoWriter&&) noexcept;
  VideoWriter& operator=(VideoWriter&&) noexcept;
  // Finishes the file like Close, but cannot report a failure.
  ~VideoWriter();

  absl::Status Write(const cv::Mat& bgr);
  // Writes the buffered frames and the index. Returns the first failure of any call.
  absl::Status Close();

 private:
  class Encoder;

  absl::Status RecordResult(int av_result);

  std::filesystem::path path_;
  double fps_;
  std::unique_ptr<Encoder> encoder_;
  absl::Status status_;
};

}  // namespace epipole
