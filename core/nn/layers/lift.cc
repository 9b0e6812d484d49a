#include "core/nn/layers/lift.h"

#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/custom_function.h>

#ifdef EPIPOLE_WITH_CUDA
#include <c10/cuda/CUDAStream.h>

#include "cuda/launch.h"
#endif

namespace epipole::nn {
namespace {

using at::Tensor;
using kernels::kFeatureChannels;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

constexpr int64_t kVoxelsPerTask = 6000;

kernels::LiftArgs MakeLiftArgs(const Tensor& cameras, const Tensor& features, int64_t grid_side) {
  const int64_t views = cameras.size(0);
  const int64_t pixels = features.numel() / views / kFeatureChannels;
  const int64_t side = std::lround(std::sqrt(pixels));
  TORCH_CHECK(cameras.is_contiguous() &&
              features.numel() == views * side * side * kFeatureChannels);
  return {static_cast<int>(views), static_cast<int>(grid_side), static_cast<int>(side),
          static_cast<const kernels::VoxelCamera*>(cameras.const_data_ptr()),
          features.const_data_ptr<float>()};
}

struct LiftFunction : torch::autograd::Function<LiftFunction> {
  static Tensor forward(AutogradContext* context, const Tensor& cameras, const Tensor& features,
                        int64_t side, WorkerPool* workers) {
    context->save_for_backward({cameras, features});
    const kernels::LiftArgs args = MakeLiftArgs(cameras, features, side);
    Tensor bev = features.new_empty({1, side, side, kFeatureChannels * kernels::kGridLayers});
    auto* to = bev.data_ptr<float>();
#ifdef EPIPOLE_WITH_CUDA
    if (bev.is_cuda()) {
      LaunchLift(args, to, c10::cuda::getCurrentCUDAStream());
      return bev;
    }
#endif
    workers->RunRanges(CountVoxels(args), kVoxelsPerTask, [&](int64_t first, int64_t count) {
      for (int voxel = static_cast<int>(first); voxel < first + count; ++voxel) {
        kernels::LiftVoxel<kFeatureChannels>(args, voxel, 0, to);
      }
    });
    return bev;
  }

  static variable_list backward(AutogradContext* context, const variable_list& grad_outputs) {
    const variable_list saved = context->get_saved_variables();
    const Tensor grad_bev = grad_outputs[0].contiguous();
    const Tensor grad_features = at::zeros_like(saved[1]);
    const kernels::LiftArgs args = MakeLiftArgs(saved[0], saved[1], grad_bev.size(1));
    const auto* from = grad_bev.const_data_ptr<float>();
    auto* to = grad_features.data_ptr<float>();
#ifdef EPIPOLE_WITH_CUDA
    if (grad_bev.is_cuda()) {
      LaunchLiftBackward(args, from, to, c10::cuda::getCurrentCUDAStream());
      return {{}, grad_features, {}, {}};
    }
#endif
    for (int voxel = 0; voxel < CountVoxels(args); ++voxel) {
      kernels::LiftVoxelBackward<kFeatureChannels>(args, voxel, 0, from, to);
    }
    return {{}, grad_features, {}, {}};
  }
};

}  // namespace

Tensor LiftFeatures(const Tensor& cameras, const Tensor& features, Device& device,
                    int64_t grid_side) {
  return LiftFunction::apply(cameras, features.to(at::kFloat).contiguous(), grid_side,
                             &device.workers());
}

}  // namespace epipole::nn
