#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "core/nn/cpu/conv_kernel.h"
#include "core/nn/cpu/int8_matrix.h"
#include "core/nn/cpu/scratch.h"
#include "core/nn/cpu/vectorised.h"

namespace epipole::nn {
namespace {

constexpr int64_t kValuesPerTask = 1 << 17;

EPIPOLE_VECTORISED void ApplyEpilogue(const float* __restrict values, int64_t size,
                                      const ConvArgs& args, float* __restrict out) {
  const float min_value = args.relu ? 0 : -3e38F;
  if (args.add_to_out) {
    for (int64_t i = 0; i < size; ++i) out[i] = std::max(out[i] + values[i], min_value);
  } else {
    for (int64_t i = 0; i < size; ++i) out[i] = std::max(values[i], min_value);
  }
}

template <typename T>
const T* ExtractPatches(const T* map, T padding, const ConvArgs& args, const ConvShape& shape,
                        int64_t first, int64_t count) {
  const auto& [outputs, inputs, kernel, stride] = shape;
  if (kernel == 1 && stride == 1) return map + first * inputs;
  thread_local ScratchBuffer<T> scratch;
  T* const patches = scratch.Reserve(count * shape.GetPatchSize());
  T* to = patches;
  const int64_t output_width = shape.GetOutputLength(args.width);
  for (int64_t pixel = first; pixel < first + count; ++pixel) {
    const int64_t top = pixel / output_width * stride - kernel / 2;
    const int64_t left = pixel % output_width * stride - kernel / 2;
    const int64_t begin = std::max<int64_t>(left, 0);
    const int64_t valid_width = std::min(left + kernel, args.width) - begin;
    if (valid_width < kernel || top < 0 || top + kernel > args.height) {
      std::fill_n(to, shape.GetPatchSize(), padding);
    }
    for (int64_t y = top; y < top + kernel; ++y, to += kernel * inputs) {
      if (y < 0 || y >= args.height) continue;
      std::copy_n(map + (y * args.width + begin) * inputs, valid_width * inputs,
                  to + (begin - left) * inputs);
    }
  }
  return patches;
}

// `multiply` computes the products of a block of pixels. The epilogue runs while they are in cache.
template <typename Multiply>
void RunPixelBlocks(const ConvArgs& args, const ConvShape& shape, WorkerPool& workers,
                    const Multiply& multiply) {
  const int64_t pixels = shape.GetOutputLength(args.height) * shape.GetOutputLength(args.width);
  const int64_t max_block_size = std::clamp<int64_t>((1 << 15) / shape.outputs, 108, 240);
  const int64_t blocks = (pixels + max_block_size - 1) / max_block_size;
  workers.RunRanges(blocks, 16, [&](int64_t first_block, int64_t block_count) {
    thread_local ScratchBuffer<float> scratch;
    float* values = scratch.Reserve(max_block_size * shape.outputs);
    for (int64_t block = first_block; block < first_block + block_count; ++block) {
      const int64_t first = block * pixels / blocks;
      const int64_t count = (block + 1) * pixels / blocks - first;
      multiply(first, count, values);
      ApplyEpilogue(values, count * shape.outputs, args, args.out + first * shape.outputs);
    }
  });
}

class Im2ColConv final : public ConvKernel {
 public:
  Im2ColConv(const ConvWeights& weights, bool int8) : shape_(weights.shape) {
    if (int8) {
      int8_.emplace(weights.weights, weights.bias, shape_.outputs, shape_.GetPatchSize());
    } else {
      float_.emplace(weights.weights, weights.bias, shape_.outputs, shape_.GetPatchSize());
    }
  }

  void Run(const ConvArgs& args, WorkerPool& workers) const override {
    RunPixelBlocks(args, shape_, workers, [&](int64_t first, int64_t count, float* values) {
      const float* patches = ExtractPatches(args.in, 0.0F, args, shape_, first, count);
      if (int8_) return int8_->Multiply(patches, count, Activation::kNone, nullptr, values);
      float_->Multiply(patches, count, values);
    });
  }

 private:
  ConvShape shape_;
  std::optional<Int8Matrix> int8_;
  std::optional<PackedMatrix> float_;
};

class Int8Im2ColConv final : public ConvKernel {
 public:
  explicit Int8Im2ColConv(const ConvWeights& weights)
      : shape_(weights.shape),
        matrix_(weights.weights, weights.bias, shape_.outputs, shape_.GetPatchSize()) {}

  void Run(const ConvArgs& args, WorkerPool& workers) const override {
    const int64_t size = args.height * args.width * shape_.inputs;
    const std::vector<WorkerPool::Range> parts = workers.PartitionRange(size, kValuesPerTask);
    std::vector<ValueRange> ranges(parts.size());
    workers.Run(parts.size(), [&](size_t i) {
      ranges[i] = ComputeValueRange(args.in + parts[i].first, parts[i].count);
    });
    ValueRange range{0, 0};  // The range must include the zero padding.
    for (const auto& [min_value, max_value] : ranges) {
      range = {std::min(range.min_value, min_value), std::max(range.max_value, max_value)};
    }
    RowScale row_scale = ComputeRowScale(range);
    if (range.min_value < 0) {  // One spare level makes zero exactly representable.
      row_scale.scale *= 255.0F / 254;
      row_scale.offset = std::floor(range.min_value / row_scale.scale) * row_scale.scale;
    }

    const auto map = std::make_unique_for_overwrite<uint8_t[]>(size);
    workers.Run(parts.size(), [&](size_t i) {
      QuantiseRow(args.in + parts[i].first, parts[i].count, row_scale, &map[parts[i].first]);
    });
    const float zero = 0;
    uint8_t padding = 0;
    QuantiseRow(&zero, 1, row_scale, &padding);

    RunPixelBlocks(args, shape_, workers, [&](int64_t first, int64_t count, float* values) {
      matrix_.Multiply(ExtractPatches<uint8_t>(map.get(), padding, args, shape_, first, count),
                       std::vector(count, row_scale), Activation::kNone, nullptr, values);
    });
  }

 private:
  ConvShape shape_;
  Int8Matrix matrix_;
};

}  // namespace

std::unique_ptr<ConvKernel> MakeIm2ColKernel(const ConvWeights& weights, bool int8) {
  return std::make_unique<Im2ColConv>(weights, int8);
}

std::unique_ptr<ConvKernel> MakeInt8Kernel(const ConvWeights& weights) {
  return std::make_unique<Int8Im2ColConv>(weights);
}

}  // namespace epipole::nn
