#pragma once

#include <array>
#include <cstdint>

namespace epipole {

// The mean colours of a person's box in stripes from head to foot. Comparable only within one
// camera, because colour responses differ. kernels::StripeColoursOp computes them.
struct ColourDescriptor {
  static constexpr int kStripes = 8;
  std::array<uint8_t, 3 * kStripes> colours{};  // Square roots of red, green and blue.

  void BlendWith(const ColourDescriptor& other, double rate);

  bool operator==(const ColourDescriptor&) const = default;
};

// Returns the log-odds that `a` and `b` describe the same person.
double ComputeAppearanceLogOdds(const ColourDescriptor& a, const ColourDescriptor& b);

}  // namespace epipole
