#include "core/nn/layers/kernel_ops.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <tuple>

#include "cuda/peaks.h"

#ifdef EPIPOLE_WITH_CUDA
#include <c10/cuda/CUDAStream.h>

#include "cuda/launch.h"
#endif

namespace epipole::nn {
namespace {

using kernels::Resampling;

constexpr int64_t kRowsPerTask = 96;
constexpr int64_t kMaxUploadBytesPerCropPixel = 60;

template <typename T>
T* GetDataPointer(const at::Tensor& dense) {
  TORCH_CHECK(dense.is_contiguous());
  return static_cast<T*>(dense.data_ptr());
}

void CropRows(const kernels::Crop& crop, Resampling resampling, int width, int height, int first,
              int end, uint8_t* rgb) {
  std::vector<kernels::Taps> columns(width);
  for (int x = 0; x < width; ++x) columns[x] = ComputeTaps(crop, resampling, width, x, true);
  for (int y = first; y < end; ++y) {
    const kernels::Taps rows = ComputeTaps(crop, resampling, height, y, false);
    for (int x = 0; x < width; ++x) {
      SamplePixel(crop, resampling, columns[x], rows, rgb + 3 * (y * width + x));
    }
  }
}

// Redirects `crops`, which are all of one image, to a copy of it on the device.
Tensors UploadImage(std::span<kernels::Crop* const> crops, Device& device) {
  kernels::Crop image = *crops.front();
  Tensors planes;
  const auto upload = [&](const uint8_t* data, int64_t row_bytes, int rows, int last_row_bytes) {
    planes.push_back(
        device.Upload(AsBytes(std::span(data, row_bytes * (rows - 1) + last_row_bytes))));
    return GetDataPointer<const uint8_t>(planes.back());
  };
  const int width = image.x.valid_length;
  const int height = image.y.valid_length;
  image.pixels =
      upload(image.pixels, image.row_bytes, height, width * GetBytesPerPixel(image.format));
  if (IsYuv(image.format)) {
    const bool is_nv12 = image.format == kernels::PixelFormat::kNv12;
    const int rows = (height + 1) / 2;
    const int last_row_bytes = (width + 1) / 2 * (is_nv12 ? 2 : 1);
    image.cb = upload(image.cb, image.chroma_row_bytes, rows, last_row_bytes);
    image.cr =
        is_nv12 ? image.cb + 1 : upload(image.cr, image.chroma_row_bytes, rows, last_row_bytes);
  }
  for (kernels::Crop* crop : crops) {
    std::tie(crop->pixels, crop->cb, crop->cr) = std::tie(image.pixels, image.cb, image.cr);
    crop->on_gpu = true;
  }
  return planes;
}

Tensors UploadImagesIfFaster(std::span<kernels::Crop> crops, int64_t crop_pixels, Device& device) {
  std::map<std::tuple<const uint8_t*, int, int>, std::vector<kernels::Crop*>> crops_by_image;
  for (kernels::Crop& crop : crops) {
    if (!crop.on_gpu && crop.x.valid_length > 0 && crop.y.valid_length > 0)
      crops_by_image[{crop.pixels, crop.x.valid_length, crop.y.valid_length}].push_back(&crop);
  }
  std::vector<std::span<kernels::Crop* const>> selected;
  for (const auto& [image, image_crops] : crops_by_image) {
    const kernels::Crop& crop = *image_crops.front();
    const int64_t bytes = crop.row_bytes * crop.y.valid_length * (IsYuv(crop.format) ? 3 : 2) / 2;
    if (bytes <= kMaxUploadBytesPerCropPixel * crop_pixels * std::ssize(image_crops))
      selected.emplace_back(image_crops);
  }
  if (selected.empty()) return {};
  std::vector<Tensors> planes(selected.size());
  device.workers().Run(selected.size(),
                       [&](size_t i) { planes[i] = UploadImage(selected[i], device); });
  return {std::from_range, planes | std::views::join};
}

// Crops the images that are in host memory, and redirects their crops to the uploaded results.
void UploadHostCrops(std::span<kernels::Crop> crops, Resampling resampling, int width, int height,
                     Device& device, Tensors& uploads) {
  auto on_host = crops | std::views::filter([](const auto& crop) { return !crop.on_gpu; });
  if (on_host.empty()) return;
  const auto* pixels = GetDataPointer<const uint8_t>(uploads.emplace_back(device.Upload(
      CropOnHost(std::vector(std::from_range, on_host), resampling, width, height, device))));
  for (kernels::Crop& crop : crops) {
    if (crop.on_gpu) continue;
    // Either resampling copies these unchanged. The bilinear one would erase an image's last pixel.
    crop = {.x = {0, 1.0 * width, 0, width, width + 1},
            .y = {0, 1.0 * height, 0, height, height + 1},
            .pixels = pixels,
            .row_bytes = 3 * width,
            .format = kernels::PixelFormat::kRgb,
            .on_gpu = true};
    pixels += 3 * width * height;
  }
}

void CopyRows(const at::Tensor& addresses, bool to_dense, const at::Tensor& dense) {
  const auto* rows = GetDataPointer<float* const>(addresses);
  auto* values = GetDataPointer<float>(dense);
  const int64_t count = addresses.numel();
  const int64_t size = dense.numel() / count;
#ifdef EPIPOLE_WITH_CUDA
  if (dense.is_cuda()) {
    return kernels::LaunchCopyRows(rows, static_cast<int>(count), static_cast<int>(size), to_dense,
                                   values, c10::cuda::getCurrentCUDAStream());
  }
#endif
  for (int64_t i = 0; i < count; ++i, values += size) {
    if (rows[i] != nullptr)
      std::copy_n(to_dense ? rows[i] : values, size, to_dense ? values : rows[i]);
  }
}

}  // namespace

StagedCrops::StagedCrops(std::vector<kernels::Crop> crop_specs, Resampling resampling, int width,
                         int height, Device& device) {
  if (device.is_asynchronous()) {
    // Padding repeats the last crop, which is staged only once.
    const size_t count = crop_specs.size();
    while (crop_specs.size() > 1 && crop_specs.back() == crop_specs.end()[-2])
      crop_specs.pop_back();
    images = UploadImagesIfFaster(crop_specs, int64_t{width} * height, device);
    UploadHostCrops(crop_specs, resampling, width, height, device, images);
    crop_specs.resize(count, kernels::Crop(crop_specs.back()));
    host_crops = at::empty({0, height, width, 3}, at::kByte);
  } else {
    host_crops = CropOnHost(crop_specs, resampling, width, height, device);
  }
  crops = AsBytes<kernels::Crop>(crop_specs).clone();
}

at::Tensor CropOnHost(std::span<const kernels::Crop> crops, Resampling resampling, int width,
                      int height, Device& device) {
  at::Tensor output = at::empty({std::ssize(crops), height, width, 3}, at::kByte);
  const size_t parts = (height + kRowsPerTask - 1) / kRowsPerTask;
  device.workers().Run(crops.size() * parts, [&](size_t task) {
    const size_t i = task / parts;
    const auto row = [&](size_t part) { return static_cast<int>(part * height / parts); };
    CropRows(crops[i], resampling, width, height, row(task % parts), row(task % parts + 1),
             GetDataPointer<uint8_t>(output) + i * height * width * 3);
  });
  return output;
}

at::Tensor CropAndNormalise(const at::Tensor& crops, const at::Tensor& host_crops,
                            Resampling resampling) {
  const bool is_cropped = host_crops.size(0) > 0;
  const int count = static_cast<int>((is_cropped ? host_crops : crops).size(0));
  const int height = static_cast<int>(host_crops.size(1));
  const int width = static_cast<int>(host_crops.size(2));
  at::Tensor out = at::empty({count, height, width, 3}, host_crops.options().dtype(at::kFloat));
  auto* values = GetDataPointer<float>(out);
#ifdef EPIPOLE_WITH_CUDA
  if (out.is_cuda()) {
    TORCH_CHECK(!is_cropped, "expected no host crops on a GPU");
    LaunchCrop(GetDataPointer<const kernels::Crop>(crops), count, resampling, width, height, values,
               c10::cuda::getCurrentCUDAStream());
    return out;
  }
#endif
  const at::Tensor pixels = is_cropped ? host_crops : at::empty(out.sizes(), at::kByte);
  auto* bytes = GetDataPointer<uint8_t>(pixels);
  for (int64_t i = 0; i < count && !is_cropped; ++i) {
    CropRows(GetDataPointer<const kernels::Crop>(crops)[i], resampling, width, height, 0, height,
             bytes + i * height * width * 3);
  }
  for (int64_t i = 0, size = out.numel(); i < size; i += 3) {
    kernels::NormalisePixel(bytes + i, values + i);
  }
  return out;
}

at::Tensor GatherRows(const at::Tensor& addresses, int64_t size) {
  at::Tensor rows = at::empty({addresses.numel(), size}, addresses.options().dtype(at::kFloat));
  CopyRows(addresses, /*to_dense=*/true, rows);
  return rows;
}

void ScatterRows(const at::Tensor& rows, const at::Tensor& addresses) {
  TORCH_CHECK(rows.size(0) == addresses.numel());
  CopyRows(addresses, /*to_dense=*/false, rows.to(at::kFloat).contiguous());
}

at::Tensor ReduceMasks(const at::Tensor& logits, const at::Tensor& crops, const at::Tensor& tokens,
                       const at::Tensor& crop_count) {
  const kernels::CandidateLayout layout{static_cast<int>(logits.size(2)),
                                        tokens.defined() ? static_cast<int>(tokens.size(2)) : 0};
  TORCH_CHECK(layout.side <= kernels::kMaxMaskSide &&
              layout.embedding_size <= kernels::kMaxEmbeddingSize);
  const at::Tensor float_logits = logits.to(at::kFloat).contiguous();
  const at::Tensor float_tokens = tokens.defined() ? tokens.to(at::kFloat).contiguous() : tokens;
  const at::TensorOptions options = logits.options().dtype(at::kInt);
  const at::Tensor scratch = at::empty({2 * logits.numel()}, options);
  at::Tensor rows = at::empty({logits.size(0), logits.size(1), layout.CountRowWords()}, options);
  const kernels::MaskReductionArgs args{
      .layout = layout,
      .masks_per_crop = static_cast<int>(logits.size(1)),
      .crop_side = static_cast<int>(crops.size(1)),
      .crop_count = GetDataPointer<const float>(crop_count),
      .logits = GetDataPointer<const float>(float_logits),
      .crops = GetDataPointer<const float>(crops),
      .tokens = tokens.defined() ? GetDataPointer<const float>(float_tokens) : nullptr,
      .scratch = GetDataPointer<int>(scratch),
      .rows = GetDataPointer<int32_t>(rows)};
  const int mask_count = static_cast<int>(logits.size(0) * logits.size(1));
#ifdef EPIPOLE_WITH_CUDA
  if (rows.is_cuda()) {
    LaunchMaskReduction(args, mask_count, c10::cuda::getCurrentCUDAStream());
    return rows;
  }
#endif
  kernels::MaskAccumulators accumulators;
  for (int i = 0; i < mask_count; ++i) kernels::MaskReducer(args, i, accumulators).Run();
  return rows;
}

at::Tensor ApplyBiasResidualRelu(const at::Tensor& maps, const at::Tensor& bias,
                                 const at::Tensor& residual, bool relu) {
#ifdef EPIPOLE_WITH_CUDA
  if (maps.is_cuda() && bias.numel() % kernels::kChannelUnit == 0) {
    const at::Tensor dense = residual.defined() ? residual.contiguous() : residual;
    TORCH_CHECK(maps.dtype() == bias.dtype() &&
                (!residual.defined() ||
                 (residual.dtype() == maps.dtype() && residual.sizes() == maps.sizes())));
    kernels::LaunchEpilogue(
        {GetDataPointer<void>(maps), GetDataPointer<void>(bias),
         residual.defined() ? dense.data_ptr() : nullptr, maps.numel(),
         static_cast<int>(bias.numel()), maps.scalar_type() == at::kBFloat16, relu},
        c10::cuda::getCurrentCUDAStream());
    return maps;
  }
#endif
  maps.add_(bias);
  if (residual.defined()) maps.add_(residual);
  return relu ? maps.relu_() : maps;
}

at::Tensor FindPeaks(const at::Tensor& maps) {
  const int side = static_cast<int>(maps.size(1));
  const int cells = side * side;
  const int count = static_cast<int>(maps.size(0));
  const at::Tensor dense = maps.to(at::kFloat).contiguous();
  TORCH_CHECK(side <= kernels::kMaxMapSide &&
              dense.nbytes() == count * cells * sizeof(kernels::MapCell));
  at::Tensor peak_tensor =
      at::zeros({count, kernels::kPeaks, sizeof(kernels::Peak) / sizeof(float)}, dense.options());
  const auto* map = GetDataPointer<const kernels::MapCell>(dense);
  auto* peaks = GetDataPointer<kernels::Peak>(peak_tensor);
#ifdef EPIPOLE_WITH_CUDA
  if (peak_tensor.is_cuda()) {
    LaunchPeaks(map, count, side, peaks, c10::cuda::getCurrentCUDAStream());
    return peak_tensor;
  }
#endif
  for (int i = 0; i < count; ++i, map += cells, peaks += kernels::kPeaks) {
    kernels::CellRank ranks[kernels::kMaxMapCells];
    for (int cell = 0; cell < cells; ++cell) ranks[cell] = RankCell(map, side, cell);
    for (int cell = 0; cell < cells; ++cell) WritePeakIfSelected(map, ranks, side, cell, peaks);
  }
  return peak_tensor;
}

}  // namespace epipole::nn
