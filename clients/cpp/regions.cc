#include "clients/cpp/regions.h"

#include <algorithm>
#include <utility>

namespace epipole::client {
namespace {

constexpr int kHintSteps = 4;   // The number of steps for which a hint is valid.
constexpr int kBlockSize = 16;  // Aligns a region's JPEG blocks with those of the full image.

// Returns the start and length of the blocks that cover a range. An empty range gets one block, so
// that an unneeded camera still reports its capture time and does not count as missing.
std::pair<int, int> AlignToBlocks(double start, double length, int size) {
  const auto clamp_pixel = [&](double pixel) {
    return static_cast<int>(pixel > 0 ? std::min(pixel, size - 1.0) : 0);
  };
  const int first = clamp_pixel(start) / kBlockSize * kBlockSize;
  const int last = std::max(first, clamp_pixel(start + length - 1));
  return {first, std::min(size, (last / kBlockSize + 1) * kBlockSize) - first};
}

bool MovesTargets(const v1::FrameSet& frames) {
  return frames.has_rig() || frames.add_size() + frames.correct_size() > 0;
}

}  // namespace

void SetImage(const Picture& image, const Region& region, const JpegEncoder& encode,
              v1::Frame& frame) {
  if (region != Region{0, 0, image.width, image.height}) {
    frame.mutable_region()->set_x(region.x);
    frame.mutable_region()->set_y(region.y);
  }
  const Picture roi{image.pixels + region.y * image.stride() + region.x * image.channels(),
                    region.width, region.height, image.format, image.stride()};
  if (encode) return frame.set_jpeg(encode(roi));

  v1::RawImage& raw = *frame.mutable_raw();
  raw.set_width(roi.width);
  raw.set_height(roi.height);
  raw.set_format(roi.format);
  const size_t row_bytes = roi.width * roi.channels();
  std::string data;
  data.reserve(row_bytes * roi.height);
  for (int row = 0; row < roi.height; ++row) {
    data.append(reinterpret_cast<const char*>(roi.pixels + row * roi.stride()), row_bytes);
  }
  raw.set_data(std::move(data));
}

void RegionPlanner::RecordRequest(const v1::TrackRequest& request) {
  if (MovesTargets(request.frames())) last_change_ = response_count_ + std::ssize(pending_);
  pending_.push_back({std::exchange(planned_, {}), request.frames().has_rig()});
}

void RegionPlanner::RecordResponse(const v1::TrackResponse& response) {
  Request request = std::move(pending_.front());
  pending_.pop_front();
  const int64_t index = response_count_++;
  if (!response.has_result()) return;

  // A live session's step spans the frame sets that it skipped.
  const int64_t step = live_ && !hints_.empty() ? index - hints_.front().request : 1;
  Hints hints{index, index + kHintSteps * step, {}, std::move(request.sizes)};
  if (!hints_.empty() && !request.replaces_rig) {
    hints.sizes.insert(hints_.front().sizes.begin(), hints_.front().sizes.end());
  }
  for (const v1::CameraResult& camera : response.result().cameras()) {
    hints.boxes[camera.camera()] = camera.region_hint();
  }
  hints_.push_front(std::move(hints));
  if (hints_.size() > kHintLag) hints_.pop_back();
}

const RegionPlanner::Hints* RegionPlanner::FindCurrentHints() const {
  const int64_t next = response_count_ + std::ssize(pending_);
  for (const Hints& hints : hints_) {
    if (!live_ && hints.request > next - kHintLag) continue;
    return hints.request >= last_change_ && next <= hints.last_valid_request ? &hints : nullptr;
  }
  return nullptr;
}

std::map<std::string, Region> RegionPlanner::PlanRegions(const Pictures& images,
                                                         const v1::FrameSet& frames) {
  const Hints* hints = MovesTargets(frames) ? nullptr : FindCurrentHints();
  std::map<std::string, Region> regions;
  planned_.clear();
  for (const auto& [camera, image] : images) {
    const auto size = planned_[camera] = {image.width, image.height};
    Region& region = regions[camera] = {0, 0, image.width, image.height};
    // After a size change the full image is sent, since a region would hide it from the server.
    if (hints == nullptr || !hints->boxes.contains(camera) || !hints->sizes.contains(camera) ||
        hints->sizes.at(camera) != size) {
      continue;
    }
    const v1::Box& box = hints->boxes.at(camera);
    std::tie(region.x, region.width) = AlignToBlocks(box.x(), box.width(), image.width);
    std::tie(region.y, region.height) = AlignToBlocks(box.y(), box.height(), image.height);
  }
  return regions;
}

}  // namespace epipole::client
