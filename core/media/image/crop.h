#pragma once

#include "core/types/frame.h"
#include "cuda/crop.h"

namespace epipole {

// Returns the crop of `region` in `frame`. `bounds` is the camera's full image.
inline kernels::Crop MakeCrop(const Frame& frame, const Box& bounds, const Box& region) {
  const auto make_axis = [&, extent = frame.Extent()](int i) {
    return kernels::CropAxis{region.top_left[i], region.size[i],
                             static_cast<int>(extent.top_left[i]), static_cast<int>(extent.size[i]),
                             static_cast<int>(bounds.size[i])};
  };
  const Image& image = frame.image;
  const auto& [first, second, third] = image.planes();
  return {.x = make_axis(0),
          .y = make_axis(1),
          .pixels = first.data,
          .row_bytes = static_cast<int64_t>(first.step[0]),
          .format = image.format,
          .on_gpu = image.on_gpu(),
          .colour_space = image.colour_space,
          .cb = second.data,
          .cr = image.format == PixelFormat::kNv12 ? second.data + 1 : third.data,
          .chroma_row_bytes = static_cast<int64_t>(second.step[0])};
}

}  // namespace epipole
