#pragma once

#include <string_view>

namespace epipole::nn {

enum class Precision { kFloat32, kInt8, kBfloat16 };

// The device, precision and back end of a network's layers.
struct ExecutionOptions {
  Precision precision = Precision::kFloat32;
  bool on_gpu = false;
  bool use_reference_ops = false;  // Uses LibTorch's operators on the CPU too, as the GPU does.

  // Whether weights are packed for oneDNN.
  bool UsesPackedWeights() const;
};

// What this CPU and build offer for 8-bit matrix products.
enum class Int8Support {
  kNone,
  kAvx2,  // Sums pairs of products in 16 bits, so weights are limited to 7 bits.
  kVnni,
};

Int8Support DetectInt8Support();
bool CpuSupportsBfloat16();
Precision GetFastestCpuPrecision();
std::string_view GetPrecisionName(Precision precision);

}  // namespace epipole::nn
