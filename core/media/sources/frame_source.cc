#include "core/media/sources/frame_source.h"

#include <algorithm>
#include <opencv2/imgcodecs.hpp>
#include <set>

#include "absl/strings/ascii.h"
#include "core/base/directory.h"
#include "core/base/files.h"
#include "core/media/image/bit_depth.h"
#include "core/media/image/codec.h"
#include "core/media/sources/detections_file.h"
#include "core/media/sources/video_source.h"

namespace epipole {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxDecoderThreads = 16;
constexpr size_t kBitDepthSampleCount = 8;

bool HasExtension(const fs::path& path, const std::set<std::string>& extensions) {
  return !path.filename().string().starts_with('.') &&
         extensions.contains(absl::AsciiStrToLower(path.extension().string()));
}

// Returns 8 or 16 bits per channel.
absl::StatusOr<cv::Mat> DecodeImageFile(const fs::path& file) {
  ASSIGN_OR_RETURN(std::string bytes, ReadFile(file));
  if (bytes.empty()) return InvalidArgument("the image is empty");
  // OpenCV would accept a truncated JPEG.
  if (bytes.starts_with("\xff\xd8")) return DecodeImage(ImageFormat::kJpeg, bytes);
  cv::Mat pixels =
      cv::imdecode(cv::Mat(1, static_cast<int>(bytes.size()), CV_8U, bytes.data()),
                   cv::IMREAD_ANYDEPTH | cv::IMREAD_ANYCOLOR | cv::IMREAD_IGNORE_ORIENTATION);
  if (pixels.empty()) return InvalidArgument("the image is corrupt");
  if (pixels.depth() == CV_8U || pixels.depth() == CV_16U) return pixels;
  return InvalidArgument("the image must have 8 or 16 bits per channel");
}

struct ImageList {
  std::vector<fs::path> files;
  std::vector<int64_t> ticks;  // Each file's index on the common timeline.
};

class ImageDirectorySource final : public FrameSource {
 public:
  ImageDirectorySource(ImageList images, double fps) : images_(std::move(images)), fps_(fps) {}

  double fps() const override { return fps_; }
  int64_t reported_frame_count() const override { return std::ssize(images_.files); }

  int64_t DropBefore(double time_s) override {
    const size_t first = next_;
    while (next_ < images_.ticks.size() && images_.ticks[next_] < time_s * fps_) ++next_;
    return static_cast<int64_t>(next_ - first);
  }

  absl::StatusOr<std::optional<TimedImage>> ReadNext() override {
    if (next_ == images_.files.size()) return std::nullopt;
    const fs::path& file = images_.files[next_];
    ASSIGN_OR_RETURN(cv::Mat pixels, AnnotateStatus(file.string(), DecodeImageFile(file)));
    if (pixels.depth() == CV_16U) pixels = ScaleImage(pixels, file);
    return TimedImage{pixels, static_cast<double>(images_.ticks[next_++]) / fps_};
  }

  std::vector<std::string> TakeWarnings() override { return std::exchange(warnings_, {}); }

 private:
  // Returns nullopt if no sampled image has 16 bits.
  std::optional<int> SampleBitDepth() const {
    const size_t file_count = images_.files.size();
    const size_t sample_count = std::min(file_count, kBitDepthSampleCount);
    std::optional<int> bit_depth;
    for (size_t i = 0; i < sample_count && bit_depth != 16; ++i) {
      const auto pixels =
          DecodeImageFile(images_.files[i * (file_count - 1) / std::max(sample_count - 1, 1uz)]);
      if (pixels.ok() && pixels->depth() == CV_16U)
        bit_depth = std::max(bit_depth.value_or(0), MeasureBitDepth(*pixels));
    }
    return bit_depth;
  }

  // 10-, 12- and 14-bit sensors use only part of the range, and would otherwise appear black. The
  // scale is constant, because a change would alter every target's appearance.
  cv::Mat ScaleImage(const cv::Mat& pixels, const fs::path& file) {
    if (!bit_depth_) bit_depth_ = SampleBitDepth();
    if (!bit_depth_) bit_depth_ = MeasureBitDepth(pixels);
    if (!has_saturated_ && cv::norm(pixels, cv::NORM_INF) >= 1 << *bit_depth_ &&
        MeasureBitDepth(pixels) > *bit_depth_) {
      has_saturated_ = true;
      warnings_.push_back(
          absl::StrCat(file.string(), " exceeds the ", *bit_depth_,
                       " bits that the sequence uses elsewhere; larger values are white"));
    }
    return ScaleToEightBits(pixels, *bit_depth_);
  }

  ImageList images_;
  double fps_;
  size_t next_ = 0;
  std::optional<int> bit_depth_;
  bool has_saturated_ = false;
  std::vector<std::string> warnings_;
};

// Returns the last number in each name; empty unless all have one and they strictly increase.
std::vector<int64_t> ParseFrameNumbers(const std::vector<fs::path>& files) {
  std::vector<int64_t> numbers;
  for (const fs::path& file : files) {
    const auto number = ParseLastNumberInName(file);
    if (!number || (!numbers.empty() && *number <= numbers.back())) return {};
    numbers.push_back(*number);
  }
  return numbers;
}

void AssignTicks(const std::vector<ImageList*>& lists) {
  std::vector<std::vector<int64_t>> numbers;
  std::set<int64_t> all_numbers;
  size_t max_file_count = 0;
  bool numbered = true;
  for (const ImageList* list : lists) {
    numbers.push_back(ParseFrameNumbers(list->files));
    all_numbers.insert_range(numbers.back());
    numbered &= !numbers.back().empty();
    max_file_count = std::max(max_file_count, list->files.size());
  }
  // Sequences that differ only by an offset, such as 0-based and 1-based, share no numbering.
  const auto is_shifted_copy = [&](const std::vector<int64_t>& sequence) {
    return sequence.size() == max_file_count &&
           sequence.back() - sequence.front() == numbers[0].back() - numbers[0].front();
  };
  const bool shared = numbered && 2 * all_numbers.size() <= 3 * max_file_count &&
                      !(std::ranges::all_of(numbers, is_shifted_copy) &&
                        std::ranges::any_of(numbers, [&](const auto& sequence) {
                          return sequence.front() != numbers[0].front();
                        }));
  const std::vector<int64_t> timeline(all_numbers.begin(), all_numbers.end());
  for (size_t f = 0; f < lists.size(); ++f) {
    for (int64_t i = 0; i < std::ssize(lists[f]->files); ++i) {
      lists[f]->ticks.push_back(
          shared ? std::ranges::lower_bound(timeline, numbers[f][i]) - timeline.begin() : i);
    }
  }
}

}  // namespace

bool IsVideoFile(const fs::path& path) {
  return HasExtension(path, {".mp4", ".m4v",  ".mov",  ".avi", ".mkv", ".webm", ".mpg",   ".mpeg",
                             ".ts",  ".mts",  ".m2ts", ".wmv", ".flv", ".mjpg", ".mjpeg", ".h264",
                             ".264", ".h265", ".hevc", ".ogv", ".3gp", ".y4m",  ".mxf"}) &&
         fs::is_regular_file(path);
}

std::vector<fs::path> ListImages(const fs::path& directory) {
  const std::set<std::string> extensions = {".jpg",  ".jpeg", ".png", ".bmp", ".tif",
                                            ".tiff", ".webp", ".pgm", ".ppm"};
  std::vector<fs::path> files = ListEntries(directory);
  std::erase_if(files, [&](const fs::path& file) { return !HasExtension(file, extensions); });
  return files;
}

absl::StatusOr<std::vector<std::unique_ptr<FrameSource>>> OpenSources(
    std::span<const fs::path> paths, double fps, std::span<const Camera> cameras,
    bool calibrated_as_stored, VideoOutput output) {
  std::vector<std::unique_ptr<FrameSource>> sources(paths.size());
  std::vector<ImageList> lists(paths.size());
  std::vector<ImageList*> directory_lists;
  std::vector<fs::path> detection_files;
  std::vector<Camera> detection_cameras;
  for (size_t i = 0; i < paths.size(); ++i) {
    if (IsDetectionsFile(paths[i])) {
      detection_files.push_back(paths[i]);
      detection_cameras.push_back(cameras.empty() ? Camera() : cameras[i]);
      continue;
    }
    if (fs::is_directory(paths[i])) {
      lists[i].files = ListImages(paths[i]);
      if (lists[i].files.empty())
        return InvalidArgument(paths[i].string(), ": the directory holds no images");
      directory_lists.push_back(&lists[i]);
      continue;
    }
    if (!fs::exists(paths[i]))
      return InvalidArgument(paths[i].string(), ": no such file or directory");
    FrameGeometry geometry{.ignores_rotation = calibrated_as_stored};
    if (!cameras.empty()) geometry.camera_size = cv::Size(cameras[i].width, cameras[i].height);
    ASSIGN_OR_RETURN(sources[i],
                     OpenVideo(paths[i], fps, geometry,
                               std::min(cv::getNumberOfCPUs(), kMaxDecoderThreads), output));
  }
  AssignTicks(directory_lists);
  // Detection files take the frame rate of the first video, if any.
  const auto video = std::ranges::find_if(sources, [](const auto& source) { return !!source; });
  ASSIGN_OR_RETURN(auto detections, OpenDetections(detection_files, detection_cameras,
                                                   video == sources.end() ? fps : (*video)->fps()));
  for (size_t i = 0, detection_index = 0; i < paths.size(); ++i) {
    if (sources[i]) continue;
    sources[i] = lists[i].files.empty()
                     ? std::move(detections[detection_index++])
                     : std::make_unique<ImageDirectorySource>(std::move(lists[i]), fps);
  }
  return sources;
}

absl::StatusOr<cv::Mat> ReadFirstFrame(const std::filesystem::path& recording,
                                       bool calibrated_as_stored, cv::Size calibrated_size) {
  const Camera camera{.width = calibrated_size.width, .height = calibrated_size.height};
  const std::span cameras(&camera, calibrated_size.empty() ? 0 : 1);
  ASSIGN_OR_RETURN(const auto sources,
                   OpenSources({&recording, 1}, /*fps=*/1, cameras, calibrated_as_stored));
  ASSIGN_OR_RETURN(const auto frame, sources.front()->ReadNext());
  if (!frame || frame->pixels.empty())
    return InvalidArgument(recording.string(), ": no frame can be read");
  return frame->pixels;
}

}  // namespace epipole
