#include "core/media/sources/detections_file.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

#include "absl/strings/ascii.h"
#include "core/media/detections/conventions.h"
#include "core/media/detections/resolution_check.h"

namespace epipole {
namespace {

constexpr size_t kMinFramesToInferStride = 8;

// The detector ran on `anchor_frame`, and on every `stride`-th frame before and after it.
struct DetectorSchedule {
  int64_t stride = 1;
  int64_t anchor_frame = 0;
};

// `frames` are in increasing order. Returns nullopt if they are too few.
std::optional<DetectorSchedule> InferDetectorSchedule(const std::vector<int64_t>& frames) {
  if (frames.size() < kMinFramesToInferStride) return std::nullopt;
  std::vector<int64_t> gaps(frames.size() - 1);
  std::transform(frames.begin() + 1, frames.end(), frames.begin(), gaps.begin(), std::minus());
  std::ranges::sort(gaps);
  const int64_t divisor =
      std::ranges::fold_left(gaps, int64_t{0}, [](int64_t a, int64_t b) { return std::gcd(a, b); });
  // A rate that does not divide the frame rate alternates between two gaps, such as 2 and 3.
  const bool is_regular = gaps[gaps.size() / 2] <= gaps.front() + 1;
  return DetectorSchedule{is_regular ? gaps.front() : divisor, frames.front()};
}

class DetectionSource final : public FrameSource {
 public:
  DetectionSource(CameraDetections content, DetectorSchedule schedule, int64_t frame_count,
                  double fps)
      : content_(std::move(content)), schedule_(schedule), frame_count_(frame_count), fps_(fps) {}

  double fps() const override { return fps_; }
  int64_t reported_frame_count() const override { return frame_count_; }
  std::vector<std::string> TakeWarnings() override { return std::exchange(content_.warnings, {}); }

  absl::StatusOr<std::optional<TimedImage>> ReadNext() override {
    if (next_ == frame_count_) return std::nullopt;
    TimedImage image{.time_s = static_cast<double>(next_) / fps_};
    DetectionsByFrame& frames = content_.frames;
    if (auto rows = frames.extract(next_)) {
      image.detections = std::move(rows.mapped());
      schedule_.anchor_frame = next_;
    } else if ((next_ - schedule_.anchor_frame) % schedule_.stride == 0 &&
               (frames.empty() || frames.begin()->first - next_ >= schedule_.stride)) {
      image.detections.emplace();
    }
    ++next_;
    return image;
  }

 private:
  CameraDetections content_;  // Frames are removed as they are read.
  DetectorSchedule schedule_;
  int64_t frame_count_;
  double fps_;
  int64_t next_ = 0;
};

}  // namespace

bool IsDetectionsFile(const std::filesystem::path& path) {
  const std::string extension = absl::AsciiStrToLower(path.extension().string());
  return (extension == ".txt" || extension == ".csv") && std::filesystem::is_regular_file(path);
}

absl::StatusOr<std::vector<std::unique_ptr<FrameSource>>> OpenDetections(
    std::span<const std::filesystem::path> files, std::span<const Camera> cameras, double fps) {
  std::vector<std::unique_ptr<FrameSource>> sources;
  if (files.empty()) return sources;
  ASSIGN_OR_RETURN(std::vector<CameraDetections> contents, ReadDetections(files, cameras));
  std::set<int64_t> all_frames;
  for (const CameraDetections& content : contents)
    all_frames.insert_range(content.frames | std::views::keys);
  if (all_frames.empty())
    return InvalidArgument(files.front().string(), ": no camera's file has a detection");
  RETURN_IF_ERROR(CheckBoxResolution(files, cameras, fps, contents));

  const DetectorSchedule common_schedule =
      InferDetectorSchedule({std::from_range, all_frames}).value_or(DetectorSchedule());
  for (CameraDetections& content : contents) {
    const DetectorSchedule schedule =
        InferDetectorSchedule({std::from_range, content.frames | std::views::keys})
            .value_or(common_schedule);
    sources.push_back(std::make_unique<DetectionSource>(std::move(content), schedule,
                                                        *all_frames.rbegin() + 1, fps));
  }
  return sources;
}

}  // namespace epipole
