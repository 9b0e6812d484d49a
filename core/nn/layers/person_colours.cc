#include "core/nn/layers/person_colours.h"

#include <ATen/ops/empty.h>

#include "core/nn/layers/parallel_for.h"
#include "cuda/person_colours.h"

namespace epipole::nn {

at::Tensor ComputeStripeColours(const at::Tensor& images, const at::Tensor& source_sizes,
                                const at::Tensor& boxes) {
  constexpr int64_t kStripes = kernels::StripeColoursOp::kStripes;
  const int64_t count = images.size(0);
  TORCH_CHECK(images.size(3) == 3 && source_sizes.sizes().equals({count, 2}) &&
                  boxes.sizes().equals({count, boxes.size(1), 4}),
              "images ", images.sizes(), ", source_sizes ", source_sizes.sizes(), " and boxes ",
              boxes.sizes(), " do not match");
  const at::Tensor pixels = images.to(at::kFloat).contiguous();
  const at::Tensor dense_boxes = boxes.contiguous();
  at::Tensor out =
      at::empty({count, boxes.size(1), 3 * kStripes}, boxes.options().dtype(at::kByte));
  RunParallelFor(
      out, out.numel() / 3,
      kernels::StripeColoursOp{GetIntSize(images, 2), GetIntSize(images, 1), GetIntSize(boxes, 1),
                               GetElements<float>(pixels), GetElements<float>(source_sizes),
                               GetElements<float>(dense_boxes), GetElements<uint8_t>(out)});
  return out;
}

at::Tensor ProjectPersonBoxes(const at::Tensor& points, const BevLayout& layout,
                              const at::Tensor& cameras, const at::Tensor& image_sizes) {
  const int64_t views = cameras.size(0);
  TORCH_CHECK(points.size(1) == 2 && cameras.size(1) == sizeof(kernels::VoxelCamera) &&
                  image_sizes.sizes().equals({views, 2}),
              "points ", points.sizes(), ", cameras ", cameras.sizes(), " and image_sizes ",
              image_sizes.sizes(), " do not match");
  at::Tensor out = at::empty({views, points.size(0), 4}, points.options());
  RunParallelFor(out, views * points.size(0),
                 kernels::PersonBoxesOp{
                     layout.rows, layout.columns, layout.cell_m, GetIntSize(points, 0),
                     GetElements<float>(points),
                     reinterpret_cast<const kernels::VoxelCamera*>(GetElements<uint8_t>(cameras)),
                     GetElements<float>(image_sizes), GetElements<float>(out)});
  return out;
}

}  // namespace epipole::nn
