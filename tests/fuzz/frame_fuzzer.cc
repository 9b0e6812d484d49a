// Fuzzes the decoder with JPEG, PNG and raw images.
#include <opencv2/core.hpp>
#include <opencv2/imgcodecs.hpp>

#include "absl/log/absl_check.h"
#include "core/base/limits.h"
#include "core/media/image/codec.h"
#include "server/conversion/frames.h"
#include "server/conversion/parse.h"
#include "tests/fuzz/mutator.h"

namespace epipole::fuzz {
namespace {

v1::FrameSet MakeSeedFrameSet(unsigned kind) {
  const int type =
      std::array{CV_8UC3, CV_8UC1, CV_8UC4, CV_16UC3}[kind / 4 % (kind % 4 == 3 ? 4 : 2)];
  cv::Mat image(16, 24, type);
  cv::RNG(kind).fill(image, cv::RNG::UNIFORM, 0, 255);
  v1::FrameSet set;
  v1::Frame& frame = *set.add_frames() =
      conversion::ToProto("cam1", image.depth() == CV_8U ? image : cv::Mat(1, 1, CV_8U), 0);
  std::vector<uint8_t> file;
  if (kind % 4 == 3) {
    cv::imencode(".png", image, file);
    frame.mutable_png()->assign(file.begin(), file.end());
  } else if (kind % 4 != 0) {
    cv::imencode(".jpg", image, file, {cv::IMWRITE_JPEG_PROGRESSIVE, kind % 4 == 2 ? 1 : 0});
    frame.mutable_jpeg()->assign(file.begin(), file.end());
  }
  return set;
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned random_seed) {
  return MutateMessage(data, size, max_size, random_seed, MakeSeedFrameSet(random_seed % 16));
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto set = std::make_shared<v1::FrameSet>();
  if (!conversion::Parse({reinterpret_cast<const char*>(data), size}, *set).ok()) return 0;
  for (const v1::Frame& frame : set->frames()) {
    if (!SupportsRoiDecode(frame.jpeg())) continue;
    const cv::Size full_size = *ReadImageSize(ImageFormat::kJpeg, frame.jpeg());
    const cv::Rect requested(cv::Point(full_size / 2), cv::Size(1, 1));
    const auto roi = DecodeJpegRoi(frame.jpeg(), requested, 1 << size % 4);
    ABSL_CHECK(roi.ok() ? roi->GetFullImageRect().contains(requested.tl())
                        : absl::IsInvalidArgument(roi.status()));
  }
  const auto frames = conversion::DecodeFrames(set);
  ABSL_CHECK(frames.ok() || absl::IsInvalidArgument(frames.status())) << frames.status();
  if (!frames.ok()) return 0;
  for (const CameraFrame& decoded : *frames) {
    const cv::Mat& pixels = decoded.frame.image.pixels();
    if (pixels.empty()) continue;  // Detections or video.
    ABSL_CHECK_OK(ValidateImageSize(pixels.cols, pixels.rows));
    const std::string copy(pixels.ptr<char>(), pixels.total() * pixels.elemSize());
    ABSL_CHECK(pixels.depth() == CV_8U && copy.size() % pixels.total() == 0);
  }
  return 0;
}

}  // namespace epipole::fuzz
