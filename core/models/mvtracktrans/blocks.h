// Layers shared by several stages of MVTrackTrans. Tokens are 1 x count x channels.
#pragma once

#include "core/models/mvtracktrans/config.h"
#include "core/nn/layers/parallel_conv2d.h"
#include "cuda/sampling.h"

namespace epipole::models::mvtracktrans {

inline constexpr int64_t kHeads = 8;
inline constexpr int64_t kPoints = 4;
inline constexpr int64_t kRowsPerTask = 360;

nn::Linear LoadLinearWithoutBias(const nn::Weights& weights, int64_t inputs, int64_t outputs);

// Applies `function` to each token independently, split across the workers.
at::Tensor MapTokens(const at::Tensor& tokens, int64_t outputs, nn::Device& device,
                     const std::function<at::Tensor(const at::Tensor&)>& function);

// An instance norm without weights, then a ReLU. `samples` is channels-last, of any rank.
at::Tensor ApplyInstanceNormRelu(const at::Tensor& samples);

// Returns `fine` plus the bilinear upsampling of `coarse`. Both are channels-last.
at::Tensor MergeLevels(const at::Tensor& fine, const at::Tensor& coarse, bool align_corners);

// Returns (rows x columns) x 2 in float32: x and y as fractions of the map.
at::Tensor ComputeCellCentres(int64_t rows, int64_t columns, at::Device device);

// The best 3 x 3 maxima of each map of logits. Where there are too few, the rest score 0.
struct Peaks {
  Peaks(const at::Tensor& logits, int64_t max_count);

  at::Tensor scores;  // Maps x peaks, from 0 to 1.
  at::Tensor cells;
};

// Returns one float32 logit per cell.
class HeatmapHead {
 public:
  explicit HeatmapHead(const nn::Weights& weights);
  at::Tensor operator()(const at::Tensor& maps, nn::Device& device) const;

 private:
  nn::ParallelConv2d conv_;
  nn::Linear logit_;
};

// Each of the following applies a residual connection, then a layer norm.

class FeedForward {
 public:
  explicit FeedForward(const nn::Weights& weights);
  at::Tensor operator()(const at::Tensor& x) const;

 private:
  nn::Linear expand_, contract_;
  nn::LayerNorm norm_;
};

// Excludes padding tokens from attention.
struct TokenMask {
  // `valid_mask` is 1 for each valid token, and 0 for padding.
  TokenMask(const at::Tensor& valid_mask, at::ScalarType type);

  at::Tensor token_factors, attention_bias;
};

class Attention {
 public:
  explicit Attention(const nn::Weights& weights);
  at::Tensor operator()(const at::Tensor& x, const at::Tensor& source,
                        const TokenMask& source_mask) const;

 private:
  nn::Linear query_, key_, value_, out_;
  nn::LayerNorm norm_;
};

// BEV tokens of all pyramid levels, concatenated.
struct Memory {
  at::Tensor tokens;
  kernels::Pyramid pyramid;
};

class DeformableAttention {
 public:
  explicit DeformableAttention(const nn::Weights& weights);
  // Computes the `values` for operator() once, so that blocks of queries can share them.
  Memory ProjectValues(const Memory& memory, nn::Device& device) const;
  at::Tensor operator()(const at::Tensor& x, const at::Tensor& queries,
                        const at::Tensor& references, const Memory& values) const;

 private:
  nn::Linear offsets_, weights_, value_, out_;
  nn::LayerNorm norm_;
};

}  // namespace epipole::models::mvtracktrans
