// Reads the input as a video file, whose format FFmpeg detects from its content.
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>

#include "core/base/files.h"
#include "core/base/limits.h"
#include "core/media/sources/video_source.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  // A few bytes can describe many large frames.
  constexpr int64_t kMaxPixelsPerInput = 20'000'000;
  static const std::string file = absl::StrCat("/proc/self/fd/", memfd_create("recording", 0));
  if (!epipole::WriteFile(file, {reinterpret_cast<const char*>(data), size}).ok()) std::abort();

  const auto output =
      size % 2 == 0 ? epipole::VideoOutput::kPixels : epipole::VideoOutput::kPackets;
  const auto source = epipole::OpenVideo(file, /*default_fps=*/30, {.camera_size = cv::Size()},
                                         /*thread_count=*/1, output);
  if (!source.ok()) return 0;
  const double fps = (*source)->fps();
  if (!std::isfinite(fps) || fps <= 0 || (*source)->reported_frame_count() < 0) std::abort();
  double last_time_s = -1;
  for (int64_t pixel_count = 0; pixel_count < kMaxPixelsPerInput;) {
    const auto image = (*source)->ReadNext().value_or(std::nullopt);
    if (!image) break;
    const cv::Mat& pixels = image->pixels;
    if ((!image->encoded && (pixels.type() != CV_8UC3 || !pixels.isContinuous())) ||
        !epipole::ValidateImageSize(image->size().width, image->size().height).ok() ||
        !std::isfinite(image->time_s) || image->time_s <= last_time_s ||
        image->lost_frame_count < 0) {
      std::abort();
    }
    last_time_s = image->time_s;
    pixel_count += image->size().area();
  }
  (*source)->TakeWarnings();
  return 0;
}
