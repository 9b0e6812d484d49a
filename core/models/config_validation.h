// Decoding and validation of hyperparameters, which a weight file stores as one float32 tensor.
#pragma once

#include <cmath>
#include <sstream>
#include <stdexcept>
#include <string_view>

namespace epipole::models {

// Throws std::invalid_argument unless `value` is in [min, max] and `multiple` is 0 or divides it.
inline void CheckHyperparameter(std::string_view name, double value, double min, double max,
                                double multiple = 0) {
  if (value >= min && value <= max && (multiple == 0 || std::fmod(value, multiple) == 0)) return;
  std::ostringstream message;
  message << name << " is " << value << "; it must be from " << min << " to " << max;
  if (multiple > 1) message << ", and a multiple of " << multiple;
  throw std::invalid_argument(message.str());
}

// Returns -1, which CheckHyperparameter rejects, if `stored` is not an integer.
inline int64_t DecodeCount(float stored) {
  return std::abs(stored) < 1e7F && stored == std::round(stored) ? std::lround(stored) : -1;
}

// Rounds to 1e-6, which removes the float32 representation error.
inline double DecodeLength(float stored) { return std::round(stored * 1e6) / 1e6; }

}  // namespace epipole::models
