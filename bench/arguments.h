#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "core/nn/runtime/precision.h"

namespace epipole::bench {

// `device` is `cpu` or `cuda`. `precision_name` is `fp32`, `bf16`, `int8`, or `plain` for fp32 on
// LibTorch's operators.
inline nn::ExecutionOptions ParseExecutionOptions(std::string_view device,
                                                  std::string_view precision_name) {
  using enum nn::Precision;
  if (device != "cpu" && device != "cuda")
    throw std::invalid_argument("DEVICE must be cpu or cuda");
  if (precision_name == "plain") return {kFloat32, device == "cuda", true};
  for (const nn::Precision precision : {kFloat32, kBfloat16, kInt8}) {
    if (precision_name == nn::GetPrecisionName(precision)) return {precision, device == "cuda"};
  }
  throw std::invalid_argument("unknown precision " + std::string(precision_name));
}

}  // namespace epipole::bench
