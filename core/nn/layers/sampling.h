// The fused sampling of cuda/sampling.h on tensors, on either device. On the CPU it runs on the
// calling thread.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "cuda/sampling.h"

namespace epipole::nn {

// Returns weighted sums of samples around `references`, as queries x (heads x width) in float32.
// `references` gets no gradient. The tensors are shaped as in kernels::DeformableArgs. With
// `shared`, every head reads all channels, as the taps of a deformable convolution do.
at::Tensor SampleDeformable(const at::Tensor& values, const kernels::Pyramid& pyramid,
                            const at::Tensor& references, const at::Tensor& offsets,
                            const at::Tensor& weights, bool shared = false);

// SampleDeformable with the softmax of each head's `logits` as weights. Not differentiable; the
// result has the type of `values`. See kernels::DeformableAttentionOp.
at::Tensor SampleWithSoftmax(const at::Tensor& values, const kernels::Pyramid& pyramid,
                             const at::Tensor& references, const at::Tensor& offsets,
                             const at::Tensor& logits);

// Returns cells x (taps x channels) for `map`, which is 1 x rows x columns x channels. `parameters`
// has one row for each cell from `first_cell` on. Not differentiable; see
// kernels::DeformableTapsOp.
at::Tensor SampleModulatedTaps(const at::Tensor& map, int64_t first_cell,
                               const at::Tensor& parameters);

// The positions of a range of voxels in each view, as in kernels::ViewPoolingArgs.
class VoxelCoordinates {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): `stacked` is voxels x views x 2.
  VoxelCoordinates(const at::Tensor& stacked) : stacked_(stacked), voxel_count_(stacked.size(0)) {}
  // Reads each view's coordinates in place. `addresses` is from ListAddresses, and on their device.
  VoxelCoordinates(const at::Tensor& addresses, int64_t voxel_count)
      : addresses_(addresses), voxel_count_(voxel_count) {}

  // Returns the addresses of dense voxels x 2 tensors, which must outlive their use.
  static at::Tensor ListAddresses(std::span<const at::Tensor> coordinates_by_view);

  int64_t voxel_count() const { return voxel_count_; }
  at::Device device() const { return (stacked_.defined() ? stacked_ : addresses_).device(); }
  VoxelCoordinates Narrow(int64_t first_voxel, int64_t voxel_count) const;

 private:
  friend at::Tensor PoolViews(const at::Tensor& features, const VoxelCoordinates& coordinates);

  at::Tensor stacked_, addresses_;  // Exactly one is defined.
  int64_t first_voxel_ = 0;
  int64_t voxel_count_;
};

// Returns voxels x (2 x channels), in the type of `features`. Differentiable if `coordinates` are
// stacked.
at::Tensor PoolViews(const at::Tensor& features, const VoxelCoordinates& coordinates);

}  // namespace epipole::nn
