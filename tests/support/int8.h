#pragma once

#include "core/nn/runtime/precision.h"

namespace epipole {

// Without VNNI the weights have one bit less; the activations are unchanged.
inline double GetInt8Tolerance(double vnni_tolerance) {
  return nn::DetectInt8Support() == nn::Int8Support::kVnni ? vnni_tolerance : 1.5 * vnni_tolerance;
}

}  // namespace epipole
