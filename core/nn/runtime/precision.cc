#include "core/nn/runtime/precision.h"

#include <oneapi/dnnl/dnnl.hpp>

namespace epipole::nn {
namespace {

// oneDNN's values are bit sets: a newer instruction set includes the bits of those it extends.
bool HasInstructionSet(dnnl::cpu_isa isa) {
  const int bits = static_cast<int>(isa);
  return (static_cast<int>(dnnl::get_effective_cpu_isa()) & bits) == bits;
}

}  // namespace

bool ExecutionOptions::UsesPackedWeights() const {
  return !on_gpu && !use_reference_ops && precision != Precision::kBfloat16;
}

Int8Support DetectInt8Support() {
  if (HasInstructionSet(dnnl::cpu_isa::avx512_core_vnni) ||
      HasInstructionSet(dnnl::cpu_isa::avx2_vnni)) {
    return Int8Support::kVnni;
  }
  if (HasInstructionSet(dnnl::cpu_isa::avx2)) return Int8Support::kAvx2;
  return Int8Support::kNone;
}

bool CpuSupportsBfloat16() { return HasInstructionSet(dnnl::cpu_isa::avx512_core_bf16); }

Precision GetFastestCpuPrecision() {
  return DetectInt8Support() == Int8Support::kNone ? Precision::kFloat32 : Precision::kInt8;
}

std::string_view GetPrecisionName(Precision precision) {
  if (precision == Precision::kBfloat16) return "bf16";
  return precision == Precision::kInt8 ? "int8" : "fp32";
}

}  // namespace epipole::nn
