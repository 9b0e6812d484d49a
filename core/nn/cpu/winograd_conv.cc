#include <algorithm>
#include <vector>

#include "core/nn/cpu/conv_kernel.h"
#include "core/nn/cpu/packed_matrix.h"
#include "core/nn/cpu/scratch.h"
#include "core/nn/cpu/vectorised.h"

namespace epipole::nn {
namespace {

constexpr int kOutputTileSide = 4;
constexpr int kInputTileSide = 6;
constexpr int kTileElementCount = kInputTileSide * kInputTileSide;
constexpr int kLanes = 16;
// Large enough to amortise reading the weights, which do not fit in cache.
constexpr int64_t kBlockTiles = 128;

using Lanes = float __attribute__((vector_size(kLanes * sizeof(float)), aligned(4), may_alias));

// Interpolation at 0, 1, -1, 2, -2 and infinity.
constexpr double kWeightTransform[kInputTileSide][3] = {{1. / 4, 0, 0},
                                                        {-1. / 6, -1. / 6, -1. / 6},
                                                        {-1. / 6, 1. / 6, -1. / 6},
                                                        {1. / 24, 1. / 12, 1. / 6},
                                                        {1. / 24, -1. / 12, 1. / 6},
                                                        {0, 0, 1}};

// These two transform, in place, six values that are `stride` apart.
[[gnu::always_inline]] inline void TransformInput(Lanes* v, int stride) {
  const Lanes a = v[0], b = v[stride], c = v[2 * stride], d = v[3 * stride], e = v[4 * stride];
  v[0] = 4 * a - 5 * c + e;
  v[stride] = (e - 4 * c) + (d - 4 * b);
  v[2 * stride] = (e - 4 * c) - (d - 4 * b);
  v[3 * stride] = (e - c) + 2 * (d - b);
  v[4 * stride] = (e - c) - 2 * (d - b);
  v[5 * stride] += 4 * b - 5 * d;
}

[[gnu::always_inline]] inline void TransformOutput(Lanes* v, int stride) {
  const Lanes near_sum = v[stride] + v[2 * stride], near_difference = v[stride] - v[2 * stride];
  const Lanes far_sum = v[3 * stride] + v[4 * stride],
              far_difference = v[3 * stride] - v[4 * stride];
  v[0] += near_sum + far_sum;
  v[stride] = near_difference + 2 * far_difference;
  v[2 * stride] = near_sum + 4 * far_sum;
  v[3 * stride] = near_difference + 8 * far_difference + v[5 * stride];
}

int64_t CountTiles(int64_t length) { return (length + kOutputTileSide - 1) / kOutputTileSide; }

struct Tile {
  int64_t top, left;
  float* planes;  // Its row in the first of 36 planes.
  int64_t plane_stride;
};

EPIPOLE_VECTORISED void ReadTile(const ConvArgs& args, int64_t channels, const Tile& tile) {
  const float* pixels[kTileElementCount];
  for (int index = 0; index < kTileElementCount; ++index) {
    const int64_t y = tile.top + index / kInputTileSide - 1;
    const int64_t x = tile.left + index % kInputTileSide - 1;
    const bool inside = y >= 0 && x >= 0 && y < args.height && x < args.width;
    pixels[index] = inside ? args.in + (y * args.width + x) * channels : nullptr;
  }
  for (int64_t c = 0; c < channels; c += kLanes) {
    Lanes v[kTileElementCount];
    for (int index = 0; index < kTileElementCount; ++index) {
      v[index] = pixels[index] ? *reinterpret_cast<const Lanes*>(pixels[index] + c) : Lanes{};
    }
    for (int i = 0; i < kInputTileSide; ++i) TransformInput(v + i, kInputTileSide);
    for (int i = 0; i < kInputTileSide; ++i) TransformInput(v + i * kInputTileSide, 1);
    for (int index = 0; index < kTileElementCount; ++index) {
      *reinterpret_cast<Lanes*>(tile.planes + index * tile.plane_stride + c) = v[index];
    }
  }
}

EPIPOLE_VECTORISED void WriteTile(const ConvArgs& args, int64_t channels, const float* bias,
                                  const Tile& tile) {
  for (int64_t c = 0; c < channels; c += kLanes) {
    Lanes v[kTileElementCount];
    for (int index = 0; index < kTileElementCount; ++index) {
      v[index] = *reinterpret_cast<const Lanes*>(tile.planes + index * tile.plane_stride + c);
    }
    for (int i = 0; i < kInputTileSide; ++i) TransformOutput(v + i, kInputTileSide);
    for (int y = 0; y < kOutputTileSide && tile.top + y < args.height; ++y) {
      TransformOutput(v + y * kInputTileSide, 1);
      for (int x = 0; x < kOutputTileSide && tile.left + x < args.width; ++x) {
        Lanes& out = *reinterpret_cast<Lanes*>(
            args.out + ((tile.top + y) * args.width + tile.left + x) * channels + c);
        Lanes value = v[y * kInputTileSide + x] + *reinterpret_cast<const Lanes*>(bias + c);
        if (args.add_to_out) value += out;
        out = args.relu ? (value > 0 ? value : Lanes{}) : value;
      }
    }
  }
}

EPIPOLE_VECTORISED void TransformWeights(const ConvWeights& from, int index, float* to) {
  std::fill_n(to, from.shape.outputs * from.shape.inputs, 0.0F);
  for (int64_t output = 0; output < from.shape.outputs; ++output) {
    for (int tap = 0; tap < 9; ++tap) {
      const auto factor = static_cast<float>(kWeightTransform[index / kInputTileSide][tap / 3] *
                                             kWeightTransform[index % kInputTileSide][tap % 3]);
      const float* row = from.weights + (output * 9 + tap) * from.shape.inputs;
      for (int64_t i = 0; i < from.shape.inputs; ++i)
        to[output * from.shape.inputs + i] += factor * row[i];
    }
  }
}

class WinogradConv final : public ConvKernel {
 public:
  explicit WinogradConv(const ConvWeights& weights)
      : outputs_(weights.shape.outputs),
        inputs_(weights.shape.inputs),
        bias_(weights.bias, weights.bias + outputs_) {
    std::vector<float> plane(outputs_ * inputs_);
    for (int index = 0; index < kTileElementCount; ++index) {
      TransformWeights(weights, index, plane.data());
      planes_.emplace_back(plane.data(), nullptr, outputs_, inputs_);
    }
  }

  void Run(const ConvArgs& args, WorkerPool& workers) const override {
    workers.RunRanges(CountTiles(args.height) * CountTiles(args.width), kBlockTiles,
                      [&](int64_t first, int64_t count) { RunTiles(args, first, count); });
  }

 private:
  void RunTiles(const ConvArgs& args, int64_t first, int64_t count) const {
    // The extra vector of padding maps the planes to different cache sets.
    const int64_t stride = count * std::max(inputs_, outputs_) + kLanes;
    thread_local ScratchBuffer<float> scratch;
    // Each product overwrites the plane before its input, which has been consumed by then.
    float* products = scratch.Reserve((kTileElementCount + 1) * stride);
    float* inputs = products + stride;
    const auto tile = [&, tiles_per_row = CountTiles(args.width)](int64_t i, float* row) {
      return Tile{(first + i) / tiles_per_row * kOutputTileSide,
                  (first + i) % tiles_per_row * kOutputTileSide, row, stride};
    };
    for (int64_t i = 0; i < count; ++i) ReadTile(args, inputs_, tile(i, inputs + i * inputs_));
    for (int index = 0; index < kTileElementCount; ++index) {
      planes_[index].Multiply(inputs + index * stride, count, products + index * stride);
    }
    for (int64_t i = 0; i < count; ++i) {
      WriteTile(args, outputs_, bias_.data(), tile(i, products + i * outputs_));
    }
  }

  int64_t outputs_;
  int64_t inputs_;
  std::vector<float> bias_;
  std::vector<PackedMatrix> planes_;
};

}  // namespace

std::unique_ptr<ConvKernel> MakeWinogradKernel(const ConvWeights& weights) {
  return std::make_unique<WinogradConv>(weights);
}

}  // namespace epipole::nn
