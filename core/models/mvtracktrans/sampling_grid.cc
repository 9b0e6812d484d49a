#include "core/models/mvtracktrans/sampling_grid.h"

#include "core/models/mvtracktrans/config.h"
#include "core/models/tensors.h"

namespace epipole::models::mvtracktrans {
namespace {

constexpr size_t kMaxCachedBytes = 256 << 20;

std::vector<double> MakeCacheKey(const BevRequest& request, const BevRequest::View& view) {
  const auto& [crop, camera] = view;
  std::vector<double> key = {1.0 * request.rows, 1.0 * request.columns, crop.x.length,
                             crop.y.length, static_cast<double>(camera.lens)};
  for (const auto& row : camera.camera_from_voxel) key.append_range(row);
  for (const auto& row : camera.intrinsics) key.append_range(row);
  key.append_range(camera.distortion);
  // NaN would break the map's ordering.
  std::ranges::replace_if(key, [](double number) { return std::isnan(number); }, INFINITY);
  return key;
}

}  // namespace

int64_t CountGridVoxels(int rows, int columns) {
  int64_t cells = 0;
  for (int level = 0; level < kLevels; ++level)
    cells += int64_t{rows >> level} * (columns >> level);
  return cells * kSlices;
}

at::Tensor ProjectVoxels(const BevRequest& request, const BevRequest::View& view, double top_m) {
  std::vector<float> grid;
  grid.reserve(2 * CountGridVoxels(request.rows, request.columns));
  for (int cell = 1; cell < 1 << kLevels; cell *= 2) {
    for (int row = 0; row < request.rows; row += cell) {
      for (int column = 0; column < request.columns; column += cell) {
        for (int slice = 0; slice < kSlices; ++slice) {
          double pixel[2] = {};
          const bool in_front = ProjectVoxel(view.camera, column + cell / 2.0, row + cell / 2.0,
                                             (slice + 0.5) * top_m / kSlices, pixel);
          const double x = (pixel[0] + 0.5) / view.crop.x.length;
          const double y = (pixel[1] + 0.5) / view.crop.y.length;
          const bool in_image = in_front && x >= 0 && x <= 1 && y >= 0 && y <= 1;
          for (const double fraction : {x, y})
            grid.push_back(in_image ? static_cast<float>(fraction) : -1);
        }
      }
    }
  }
  return WrapAsTensor(grid, {-1, 2}).clone();
}

at::Tensor SamplingGridCache::GetOrCompute(const BevRequest& request,
                                           const BevRequest::View& view) {
  const std::vector<double> key = MakeCacheKey(request, view);
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = grids_.find(key); found != grids_.end()) return found->second;
  }
  // Without the lock, so that a new camera does not delay other sessions.
  const at::Tensor grid = device_.Upload(ProjectVoxels(request, view, top_m_));
  const std::lock_guard lock(mutex_);
  if (cached_bytes_ > kMaxCachedBytes) {
    grids_.clear();
    cached_bytes_ = 0;
  }
  const auto [entry, is_new] = grids_.try_emplace(key, grid);
  if (is_new) cached_bytes_ += grid.nbytes() + 1024;  // A small map's entry is mostly its key.
  return entry->second;
}

}  // namespace epipole::models::mvtracktrans
