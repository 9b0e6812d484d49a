#pragma once

// clang-format off: jpeglib.h needs FILE and size_t.
#include <jpeglib.h>
#include <cstdio>
// clang-format on

#include <array>
#include <csetjmp>
#include <opencv2/core/mat.hpp>
#include <string_view>

#include "core/base/status.h"

namespace epipole {

// Decodes one JPEG with libjpeg. A warning is an error unless it leaves the pixels intact.
// (TurboJPEG reports only an image's first warning, so padding would hide a truncation.)
class JpegReader {
 public:
  explicit JpegReader(std::string_view bytes);
  JpegReader(const JpegReader&) = delete;
  ~JpegReader();

  // Call first. Returns the size, checked against the limits.
  absl::StatusOr<cv::Size> ReadHeader();
  bool SupportsRegions() const;
  // Returns `region` of the image downscaled by `reduction`, as 8-bit BGR. Moves the region's left
  // edge to a block boundary.
  absl::StatusOr<cv::Mat> ReadPixels(cv::Rect& region, int reduction);

 private:
  template <typename Function>
  absl::Status CallLibjpeg(const Function& function);
  [[noreturn]] static void Abort(j_common_ptr common);
  bool IsWarningHarmless();
  bool IsPadding(size_t skipped_count);

  std::string_view bytes_;
  jpeg_decompress_struct decoder_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf abort_point_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
  bool is_reading_rows_ = false;  // An image with several scans is read before its rows.
  bool has_passed_end_ = false;
  size_t last_padding_offset_ = 0;
};

}  // namespace epipole
