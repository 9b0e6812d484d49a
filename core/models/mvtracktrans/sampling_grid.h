#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <mutex>
#include <vector>

#include "core/models/people_model.h"
#include "core/nn/runtime/device.h"

namespace epipole::models::mvtracktrans {

// Over all levels and slices of a map.
int64_t CountGridVoxels(int rows, int columns);

// Returns voxels x 2: each voxel's position in `view` as fractions of the image, or -1 if outside.
at::Tensor ProjectVoxels(const BevRequest& request, const BevRequest::View& view, double top_m);

// Caches ProjectVoxels on `device` for all sessions, in bounded memory. Thread-safe.
class SamplingGridCache {
 public:
  SamplingGridCache(double top_m, nn::Device& device) : top_m_(top_m), device_(device) {}

  at::Tensor GetOrCompute(const BevRequest& request, const BevRequest::View& view);

 private:
  double top_m_;
  nn::Device& device_;
  std::mutex mutex_;
  std::map<std::vector<double>, at::Tensor> grids_;
  size_t cached_bytes_ = 0;
};

}  // namespace epipole::models::mvtracktrans
