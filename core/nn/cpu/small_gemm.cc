#include "core/nn/cpu/small_gemm.h"

namespace epipole::nn {
namespace {

constexpr int kPanelRows = 6;

using Floats16 = float __attribute__((vector_size(64), aligned(4), may_alias));
using Floats8 = float __attribute__((vector_size(32), aligned(4), may_alias));

struct GemmArgs {
  StridedRows left, right;
  int64_t columns;
  float* out;
  int64_t out_stride;
};

struct WideRegisters {
  using Vector = Floats16;
};
struct NarrowRegisters {
  using Vector = Floats8;
};

// Computes the columns from `column` on, in panels of kVectors vectors whose sums stay in
// registers. Returns the first column that was not computed.
template <typename Registers, int kVectors>
[[gnu::always_inline]] inline int64_t MultiplyPanels(const GemmArgs& p, int64_t column) {
  using Vector = Registers::Vector;
  constexpr int64_t kPanel = kVectors * sizeof(Vector) / sizeof(float);
  for (; column + kPanel <= p.columns; column += kPanel) {
    for (int64_t first = 0; first < p.left.count; first += kPanelRows) {
      int64_t rows[kPanelRows];  // Indices past the end repeat the last row.
      for (int r = 0; r < kPanelRows; ++r) {
        rows[r] = first + r < p.left.count ? first + r : p.left.count - 1;
      }
      Vector sums[kPanelRows][kVectors] = {};
      for (int64_t k = 0; k < p.right.count; ++k) {
        const auto* right =
            reinterpret_cast<const Vector*>(p.right.data + k * p.right.stride + column);
#pragma GCC unroll 6
        for (int r = 0; r < kPanelRows; ++r) {
          const float left = p.left.data[rows[r] * p.left.stride + k];
#pragma GCC unroll 4
          for (int v = 0; v < kVectors; ++v) sums[r][v] += left * right[v];
        }
      }
#pragma GCC unroll 6
      for (int r = 0; r < kPanelRows; ++r) {
        auto* out = reinterpret_cast<Vector*>(p.out + rows[r] * p.out_stride + column);
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) out[v] = sums[r][v];
      }
    }
  }
  return column;
}

#ifdef __x86_64__
[[gnu::target("avx512f,fma")]] void MultiplyWithAvx512(const GemmArgs& p) {
  MultiplyPanels<WideRegisters, 1>(
      p, MultiplyPanels<WideRegisters, 2>(
             p, MultiplyPanels<WideRegisters, 3>(p, MultiplyPanels<WideRegisters, 4>(p, 0))));
}
[[gnu::target("avx2,fma")]] void MultiplyWithAvx2(const GemmArgs& p) {
  MultiplyPanels<NarrowRegisters, 2>(p, 0);
}
#endif

}  // namespace

void RunSmallGemm(StridedRows left, StridedRows right, int64_t columns, float* out,
                  int64_t out_stride) {
  const GemmArgs args{left, right, columns, out, out_stride};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return MultiplyWithAvx512(args);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return MultiplyWithAvx2(args);
#endif
  MultiplyPanels<NarrowRegisters, 1>(args, 0);
}

}  // namespace epipole::nn
